const fs = require("node:fs");
const path = require("node:path");
const { repairPool } = require("../../../dist/lifecycle/pool/operations.js");
const { PartialFailure } = require("../../../dist/resources/handler.js");
const { nodePoolInputs } = require("../../../dist/resources/pool/inputs.js");
const { poolHandler } = require("../../../dist/resources/pool/poolHandler.js");
const { poolRequest, withCluster } = require("../../../dist/resources/pool/session.js");
const { Run } = require("./run.js");

const authority = fs.readFileSync(path.join(__dirname, "authority.pem"), "base64");
const kubeconfig = JSON.stringify({
  "current-context": "c",
  contexts: [{ name: "c", context: { cluster: "c" } }],
  clusters: [{ name: "c", cluster: { server: "https://simulated.invalid", "certificate-authority-data": authority } }],
});

/** A pool's inputs, from the flat form in which the simulation varies them. */
function inputsOf({ size, version, image, region, credentials, maxUnhealthy, joinTimeout = "1m", drain, ...rollout }) {
  return {
    ...{ kubeconfig, size, version },
    machine: { custom: { module: "simulated", config: { image, region, credentials } } },
    labels: { "node-role.kubernetes.io/worker": "" },
    rollout: { ...rollout, joinTimeout },
    drain: { timeout: "90s", ...drain },
    health: { unhealthyAfter: "15s", maxUnhealthy, conditions: ["Ready", "DiskPressure"] },
  };
}

/** What Pulumi's engine does with one pool. Its state changes on a success or a partial failure, never on a kill. */
class Stack {
  state;
  /** Resources that have been replaced and are still to be deleted. */
  replaced = [];
  runs = [];

  /** `tamper` changes the inputs behind the referee's back. */
  constructor(world, tamper = (spec) => spec) {
    this.world = world;
    this.tamper = tamper;
  }

  up(spec, { replace, ...faults } = {}) {
    const inputs = inputsOf(this.tamper(spec));
    return this.#run(replace ? "up --replace" : "up", { purpose: "update", spec, ...faults }, async (handler, run) => {
      const { operation } = run;
      const old = this.state;
      const store = (id, outputs, unfinished) => {
        if (!run.alive) return;
        if (old && id !== old.id) this.replaced.push(old);
        this.state = { id, inputs, spec, outputs: JSON.parse(JSON.stringify(outputs)), unfinished };
      };
      try {
        if (!old || replace) {
          const { id, outputs } = await handler.create(inputs, operation);
          store(id, outputs);
        } else if (old.unfinished || (await handler.diff(old, inputs, operation)).changes) {
          store(old.id, await handler.update(old, inputs, operation));
        } else run.unchanged = true;
      } catch (error) {
        if (error instanceof PartialFailure) store(error.id, error.outputs, true);
        throw error;
      }
      await this.#deleteReplaced(handler, run);
    });
  }

  destroy(faults) {
    return this.#run("destroy", { purpose: "delete", spec: this.state.spec, ...faults }, async (handler, run) => {
      await this.#deleteReplaced(handler, run);
      await handler.delete(this.state, run.operation);
      if (run.alive) this.state = undefined;
    });
  }

  /** One round of a supervisor. */
  repair(faults) {
    const { inputs, outputs, spec } = this.state;
    return this.#run("repair", { purpose: "repair", spec, ...faults }, (_, { surroundings, operation }) =>
      withCluster(surroundings, inputs, { ...operation, patienceMs: 2000 }, async (cluster) => {
        const pool = { ...outputs, purpose: "repair", settingsAsApplied: true };
        await repairPool(await poolRequest(surroundings, operation, cluster, inputs, pool), outputs.applied);
      }),
    );
  }

  async #deleteReplaced(handler, run) {
    while (this.replaced.length > 0) {
      await handler.delete(this.replaced[0], run.operation);
      if (run.alive) this.replaced.shift();
    }
  }

  async #run(title, options, work) {
    const { world } = this;
    world.trace?.(`${title} ${JSON.stringify(options.spec)}`);
    const run = new Run(world, options);
    this.runs.push(run);
    world.referee.onStart(run);
    await run.perform(() => work(poolHandler(nodePoolInputs, run.surroundings), run));
    const outcome = run.killed ? "killed" : run.error ? "failed" : "succeeded";
    world.note(`${title} ${outcome}`, run.error?.message);
    world.referee.onEnd(run);
    return run;
  }
}

module.exports = { Stack };
