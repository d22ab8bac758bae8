const fs = require("node:fs");
const path = require("node:path");
const { nodePoolInputs, PartialFailure, poolHandler, supervisePool } = require("../product.js");
const { Run } = require("./run.js");

const authority = fs.readFileSync(path.join(__dirname, "authority.pem"), "base64");
const kubeconfig = JSON.stringify({
  "current-context": "c",
  contexts: [{ name: "c", context: { cluster: "c" } }],
  clusters: [{ name: "c", cluster: { server: "https://simulated.invalid", "certificate-authority-data": authority } }],
});

/**
 * A pool's inputs, from the flat form in which the simulation varies them.
 * @returns {import("../product.js").PoolInputs}
 */
function inputsOf(spec) {
  const { size, version, image, region, subnet, credentials, taints, startupTaints, maxUnhealthy } = spec;
  const { strategy, maxSurge, maxUnavailable, minReady, holdBack, allowReplace, budget, joinTimeout = "1m" } = spec;
  return {
    kubeconfig,
    size,
    version,
    machine: { custom: { module: "simulated", config: { image, region, subnet, credentials } } },
    labels: { "node-role.kubernetes.io/worker": "" },
    taints,
    startupTaints,
    rollout: {
      strategy,
      maxSurge,
      maxUnavailable,
      minReady,
      holdBack,
      allowReplace,
      budget,
      joinTimeout,
      ...spec.rollout,
    },
    autoscaling: spec.autoscaling,
    ...spec.inputs,
    drain: { timeout: "90s", ...spec.drain },
    health: spec.health ?? { unhealthyAfter: "15s", maxUnhealthy, conditions: ["Ready", "DiskPressure"] },
  };
}

const asStored = (value) => JSON.parse(JSON.stringify(value));

/** What Pulumi's engine does with one pool. Its state changes on a success or a partial failure, never on a kill. */
class Stack {
  state;
  /** Resources that have been replaced or renamed, and are still to be deleted. */
  replaced = [];
  /** The regions that the state has named, or that an update from it has used. */
  regions = new Set();
  /** @type {Run[]} */
  runs = [];

  /** @param {import("./index.js").World} world */
  constructor(world) {
    this.world = world;
  }

  /**
   * A spec with another `name` is another resource: the engine creates it, and then deletes the old one.
   * @param {any} spec
   * @param {{ replace?: boolean } & import("./run.js").Faults} options
   */
  up(spec, { replace = false, ...faults } = {}) {
    const inputs = asStored(inputsOf(this.world.sabotage.inputs?.(spec) ?? spec));
    const old = this.state;
    const isRename = old && old.spec.name !== spec.name;
    const title = isRename ? "rename" : replace ? "up --replace" : "up";
    return this.#run(title, { purpose: "update", spec, ...faults }, async (handler, run) => {
      const operation = run.operationOn(spec);
      if (old && !replace && !isRename) this.regions.add(spec.region);
      const store = (id, outputs, unfinished = false) => {
        if (!run.alive) return;
        if (old && id !== old.id) this.replaced.push(old);
        if (id !== old?.id && !isRename) this.regions.clear();
        this.regions.add(spec.region);
        this.state = { id, inputs, spec, outputs: asStored(outputs), unfinished };
      };
      const isNew = !old || replace || isRename;
      const [failure] = await handler.check(inputs, operation, isNew ? undefined : old.inputs);
      if (failure) throw new Error(`${failure.property}: ${failure.reason}`);
      try {
        if (isNew) {
          const { id, outputs } = await handler.create(inputs, operation);
          store(id, outputs);
        } else if ((await handler.diff(old, inputs, operation)).changes || old.unfinished) {
          store(old.id, await handler.update(old, inputs, operation));
        } else run.unchanged = true;
      } catch (error) {
        if (error instanceof PartialFailure) store(error.id, error.outputs, true);
        throw error;
      }
      for (const stored of this.replaced.toReversed()) {
        if (stored.spec.name !== spec.name) this.world.referee.onPoolDelete(run, stored.spec);
        await this.#delete(handler, run, stored);
      }
    });
  }

  /** The engine deletes what was replaced first, and pools of different names side by side. */
  destroy(faults = {}) {
    return this.#run("destroy", { purpose: "delete", spec: this.state.spec, ...faults }, async (handler, run) => {
      const pools = Map.groupBy([...this.replaced, this.state], ({ spec }) => spec.name);
      const deleteInTurn = async (resources) => {
        for (const stored of resources) await this.#delete(handler, run, stored);
      };
      const results = await Promise.allSettled([...pools.values()].map(deleteInTurn));
      for (const result of results) if (result.status === "rejected") throw result.reason;
    });
  }

  refresh() {
    const stored = this.state;
    return this.#run("refresh", { purpose: "repair", spec: stored.spec }, async (handler, run) => {
      stored.outputs = asStored(await handler.read(stored, run.operationOn(stored.spec)));
    });
  }

  /** One round of a supervisor. */
  repair(faults = {}) {
    const stored = this.state;
    return this.#run("repair", { purpose: "repair", spec: stored.spec, ...faults }, async (_, run) => {
      const { type } = await supervisePool(run.surroundings, stored, run.operationOn(stored.spec), () => {});
      if (run.alive) this.world.note(`supervisor ${type}`);
    });
  }

  /** @param {import("../product.js").ResourceHandler} handler */
  async #delete(handler, run, stored) {
    await handler.delete(stored, run.operationOn(stored.spec));
    if (!run.alive) return;
    this.replaced = this.replaced.filter((other) => other !== stored);
    if (this.state === stored) this.state = this.replaced.pop();
  }

  /** @param {(handler: import("../product.js").ResourceHandler, run: Run) => Promise<void>} work */
  async #run(title, options, work) {
    const { world } = this;
    world.trace?.(`${title} ${JSON.stringify(options.spec)}`);
    const run = new Run(world, options);
    this.runs.push(run);
    world.referee.onStart(run);
    await run.perform(() => work(poolHandler(nodePoolInputs, run.surroundings), run));
    const outcome = run.killed ? "killed" : run.error ? "failed" : "succeeded";
    world.note(`${title} ${outcome}`, run.error?.message);
    world.transcript?.add(world.clock.elapsed, `${title} ${outcome}`);
    world.referee.onEnd(run);
    return run;
  }
}

module.exports = { kubeconfig, Stack };
