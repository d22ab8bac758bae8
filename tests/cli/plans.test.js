const assert = require("node:assert/strict");
const { pause } = require("../../dist/cli/pause.js");
const { UNKNOWN } = require("../../dist/inputs/parse.js");
const { addOldGroup } = require("../hosts/simulated.js");
const { assertSucceeded } = require("../simulation/outcome.js");
const { withPool } = require("../simulation/pools.js");
const { nodePoolInputs, poolHandler } = require("../simulation/product.js");
const { when } = require("../simulation/story/faults.js");
const { GRANTS } = require("../simulation/world/rbac.js");
const { Run } = require("../simulation/world/run.js");
const { connectTo, until, usePlanDirectory } = require("./simulated.js");

const machine = (config) => ({
  custom: { module: "simulated", config: { image: "first", region: "north", ...config } },
});
const namesOf = ({ cloud }) => [...cloud.machines.keys()].sort();

describe("a pool's plan", () => {
  const takePlans = usePlanDirectory();

  /** Previews a change of the stack's pool, or with `as`, the create of a pool of that name. */
  async function preview(world, change, { as } = {}) {
    const { state } = world.stack;
    const run = new Run(world, { purpose: "update", spec: state.spec });
    const handler = poolHandler(nodePoolInputs, run.surroundings);
    const operation = run.operationOn({ name: as });
    const inputs = { ...state.inputs, ...change };
    takePlans();
    assert.deepEqual(await handler.check(inputs, operation, as ? undefined : state.inputs), []);
    const { changes } = as ? {} : await handler.diff(state, inputs, operation);
    const [plan, ...others] = takePlans();
    assert.deepEqual(others, []);
    return { plan, changes, text: run.messages.join("\n") };
  }
  const withRoom = (room, options, story) => withPool({ alone: true, traits: { room }, ...options }, story);

  it("is written for a create, which suggests an alias only beside a like pool", () =>
    withPool({}, async (world) => {
      const { plan, text } = await preview(world, {}, { as: "general" });
      assert.deepEqual([plan.format, plan.operation, plan.pool, plan.create], [1, "create", "general", 3]);
      assert.match(text, /^Plan for pool general: 3 to create\n {2}create 3 machines\n/);
      assert.match(text, /aliases: \[\{ name: "workers" \}\]/);
      assert.match((await preview(world, { machine: machine({ image: UNKNOWN }) }, { as: "general" })).text, /aliases/);
      const unlike = { size: 1, machine: machine({ image: "other" }) };
      assert.doesNotMatch((await preview(world, unlike, { as: "gpu" })).text, /aliases/);
    }));

  it("warns in a create of another pool whose first up was killed", () =>
    withPool({ apps: {} }, async (world, spec) => {
      const hasMachine = () => world.cloud.all().some(({ pool }) => pool === "gpu");
      assert.doesNotMatch((await preview(world, {}, { as: "general" })).text, /did not end/);
      await world.stack.up(
        { ...spec, name: "gpu", size: 1 },
        when(hasMachine, (run) => run.kill()),
      );
      const { text } = await preview(world, {}, { as: "general" });
      assert.match(text, /no longer has pool gpu, put it back .* did not end, .* would delete gpu-\w+\./);
    }));

  it("says that a create adopts machines, and what it then does to them", () =>
    withPool({}, async (world) => {
      const { plan, text } = await preview(world, { version: "1.34.3" }, { as: "workers" });
      assert.deepEqual([plan.operation, plan.steps.map(({ action }) => action)], ["adopt", Array(3).fill("replace")]);
      assert.match(text, /adopt 3 machines that this pool already has[^]*replace workers-\w+: version 1.33.4 → 1.34.3/);
      const doubtful = (await preview(world, { machine: machine({ image: UNKNOWN }) }, { as: "workers" })).plan;
      assert.deepEqual([doubtful.operation, doubtful.unknown], ["adopt", ["machine"]]);
    }));

  it("names the changed fields, and none of their values", () =>
    withPool({}, async (world) => {
      const change = { machine: machine({ image: "a-secret" }), kubelet: { config: { maxPods: 60 } } };
      const { plan, text } = await preview(world, change);
      assert.deepEqual(plan.steps[0].fields, ["machine.custom.config.image", "kubelet.config.maxPods"]);
      assert.match(text, /\(changed: machine.custom.config.image, kubelet.config.maxPods\)/);
      assert.doesNotMatch(text + JSON.stringify(plan), /a-secret/);
    }));

  it("has the steps, fields and harms of a rollout that was deferred", () =>
    withPool({ apps: { db: { kind: "StatefulSet", replicas: 1 } } }, async (world, spec) => {
      await pause(connectTo(world), "workers");
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
      const { plan, text } = await preview(world, {});
      const steps = plan.steps.map(({ action, deferred, fields }) => ({ action, deferred, fields }));
      assert.deepEqual(
        steps,
        Array(3).fill({ action: "replace", deferred: true, fields: ["machine.custom.config.image"] }),
      );
      assert.deepEqual(plan.harms, { singleReplica: ["default/db-0"] });
      assert.match(text, /3 to replace later, 1 pod to move\n {2}later, replace workers-/);
    }));

  it("gives the size as the reason for a removal, even of an outdated machine", () =>
    withPool({}, async (world) => {
      const { plan, text } = await preview(world, { size: 2, version: "1.34.3" });
      assert.deepEqual(plan.steps.map(({ action, cause }) => `${action} ${cause}`).sort(), [
        "remove surplus",
        "replace version",
        "replace version",
      ]);
      assert.match(text, /remove workers-\w+: the pool is larger than its size of 2/);
    }));

  it("sees no gap and no blocker where replacements start first", () =>
    withPool({ apps: { web: { replicas: 1, maxUnavailable: 0 } } }, async (world) => {
      const harmsWith = async (drain) => Object.keys((await preview(world, { version: "1.34.3", drain })).plan.harms);
      assert.deepEqual(await harmsWith({}), ["singleReplica", "blockedDrain"]);
      assert.deepEqual(await harmsWith({ podSurge: 1 }), []);
    }));

  it("has a deferred take-over, whose pods lack room only where the pool's Nodes show it", () =>
    withRoom(1, { apps: {}, spec: { size: 1 } }, async (world) => {
      addOldGroup(world, ["old-1"]);
      world.cluster.workloads.deploy("web", { replicas: 2 });
      await world.clock.sleep(5000);
      await pause(connectTo(world), "workers");
      const takeOver = { labels: { group: "old" } };
      const { steps, harms } = (await preview(world, { takeOver })).plan;
      assert.deepEqual(
        steps.map(({ machine, deferred }) => [machine, deferred]),
        [["node/old-1", true]],
      );
      assert.deepEqual(Object.keys(harms), ["noRoom"]);
      const created = (await preview(world, { takeOver }, { as: "new" })).plan;
      assert.deepEqual([created.operation, created.steps.length, created.harms], ["create", 1, {}]);
      const early = await preview(world, { takeOver, machine: machine({ image: UNKNOWN }) }, { as: "new" });
      assert.match(early.text, /create 1 machine\n {2}take over node\/old-1: .*\n {2}the rest .* depends on machine/);
    }));

  it("counts no finished pod as moving", () =>
    withPool({ apps: { once: { kind: "Job", replicas: 1, runsForMs: 100 } } }, async (world) => {
      await until(world, () => world.cluster.pods.store.all()[0].status.phase === "Succeeded");
      assert.doesNotMatch((await preview(world, { version: "1.34.3" })).text, /move/);
    }));

  it("names the pods that a shrink leaves no room for, and none where they just fit", () =>
    withRoom(2, { apps: { web: { replicas: 4, maxUnavailable: 1 } } }, async (world) => {
      assert.deepEqual((await preview(world, { version: "1.34.3" })).plan.harms, {});
      assert.deepEqual((await preview(world, { size: 2 })).plan.harms, {});
      for (const change of [{ size: 1 }, { size: 1, version: "1.34.3" }]) {
        const { harms } = (await preview(world, change)).plan;
        assert.deepEqual([harms.noRoom.length, harms.blockedDrain.length], [2, 1]);
      }
    }));

  it("says that size 0 leaves no Node, and that the budget will block", () =>
    withRoom(2, {}, async (world) => {
      const { plan, text } = await preview(world, { size: 0 });
      assert.equal(plan.harms.noNode.length, 3);
      assert.match(text, /PodDisruptionBudget default\/web will allow no more disruptions/);
    }));

  it("names the pods that a mistyped label or a new taint shuts out", () =>
    withPool({ apps: { web: { replicas: 2 }, logs: { kind: "DaemonSet" } }, alone: true }, async (world) => {
      const taints = [{ key: "gpu", effect: "NoSchedule" }];
      assert.deepEqual(Object.keys((await preview(world, { taints })).plan.harms), ["unschedulable"]);
      const { store } = world.cluster.pods;
      const nodeSelector = { "node-role.kubernetes.io/worker": "" };
      for (const { metadata } of store.all()) store.patch(metadata.name, { spec: { nodeSelector } });
      assert.deepEqual((await preview(world, { labels: { ...nodeSelector, more: "x" } })).plan.harms, {});
      const labels = { "node-role.kubernetes.io/wroker": "" };
      const { harms } = (await preview(world, { labels })).plan;
      assert.deepEqual([harms.unschedulable.length, harms.daemonStopped.length], [2, 3]);
      assert.equal((await preview(world, { labels, version: "1.34.3" })).plan.harms.noNode.length, 2);
    }));

  it("recalls an unfinished stage and a cordon, though nothing changes, and reads no pod for that", () =>
    withPool({}, async (world, spec) => {
      assertSucceeded(await world.stack.up({ ...spec, version: "1.34.3", holdBack: 1 }));
      const name = namesOf(world).find((name) => world.cloud.machines.get(name).version === "1.34.3");
      world.cluster.nodes.patch(name, { spec: { unschedulable: true } });
      const kinds = new Set();
      world.cluster.grants = GRANTS.current;
      world.sabotage.requests = (request) => (kinds.add(request.kind?.kind), request);
      const { changes, text } = await preview(world, {});
      assert.deepEqual([changes, kinds.has("Node"), kinds.has("Pod")], [false, true, false]);
      assert.match(text, new RegExp(`hold back workers-\\w+ \\(version 1.33.4, .*\n {2}leave ${name} cordoned`));
    }));

  it("says what it depends on that is not known, and fails where it cannot be written", () =>
    withPool({}, async (world, spec) => {
      assert.deepEqual((await preview(world, { version: UNKNOWN })).plan.unknown, ["version"]);
      process.env.MUSTER_PLAN_DIR = __filename;
      assert.match((await world.stack.up(spec)).error.message, /^MUSTER_PLAN_DIR: the plan cannot be written/);
    }));
});
