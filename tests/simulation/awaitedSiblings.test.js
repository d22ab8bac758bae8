// Replicas that are about to be back, although no limit counts them as down.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { KubeError } = require("./product.js");
const { podsOf, setUnready } = require("./scriptedPods.js");
const { appOf, deployOn, refuseCreates, watchFewest } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, withoutChecker } = require("./unchecked.js");
const { isHealthy } = require("./world/objects.js");

describe("single replicas under one PodDisruptionBudget", () => {
  const NAMES = ["shard-a", "shard-b"];

  /** Like the real controller, it expects the replicas of those controllers that have a pod. Gives the fewest Ready. */
  function shareBudget({ cluster: { pods, budgets } }, maxUnavailable = 1) {
    let fewest = Infinity;
    let last;
    const sync = () => {
      const expectedPods = new Set(pods.store.all().map(appOf)).size;
      const currentHealthy = pods.store.all().filter(isHealthy).length;
      fewest = Math.min(fewest, currentHealthy);
      if (last === (last = `${expectedPods} ${currentHealthy}`)) return;
      const desiredHealthy = Math.max(0, expectedPods - maxUnavailable);
      const disruptionsAllowed = Math.max(0, currentHealthy - desiredHealthy);
      budgets.store.put({
        metadata: { name: "shards", namespace: "default", generation: 1 },
        spec: { maxUnavailable, selector: {} },
        status: { observedGeneration: 1, expectedPods, currentHealthy, desiredHealthy, disruptionsAllowed },
      });
    };
    sync();
    pods.store.watchers.add(sync);
    const evict = budgets.evict.bind(budgets);
    budgets.evict = (name, options) => {
      if (isHealthy(pods.get(name)) && budgets.store.get("shards").status.disruptionsAllowed === 0)
        throw new KubeError(429, "refused", { causes: [{ reason: "DisruptionBudget", message: "closed" }] });
      return evict(name, options);
    };
    return () => fewest;
  }

  async function deployShards(world, areApart) {
    for (const [index, name] of NAMES.entries())
      await deployOn(world, world.cloud.all()[areApart ? index : 0].name, name, { kind: "StatefulSet", replicas: 1 });
    Object.assign(world.delays, { controller: [200, 300], podStop: [15_000, 15_000] });
    return NAMES.map((name) => world.cluster.workloads.apps.get(name));
  }

  for (const [where, areApart, limits] of [
    ["on one Node", false, {}],
    ["in two drains", true, { maxSurge: 3 }],
    ["in two drains without surge", true, { maxSurge: 0, maxUnavailable: 2 }],
  ])
    it(`are never down together, ${where}`, () =>
      withoutChecker({ spec: Object(limits) }, async (world, spec) => {
        await deployShards(world, areApart);
        const fewest = shareBudget(world);
        assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
        assert.equal(fewest(), 1);
      }));

  for (const isKilled of [false, true])
    it(`lose only one if no pod can be created, also in the retry of a ${isKilled ? "killed" : "failed"} run`, () =>
      withoutChecker({}, async (world, spec) => {
        for (const app of await deployShards(world, false)) refuseCreates(world, app, () => true);
        const fewest = shareBudget(world);
        const kill = when(
          () => isKilled && world.cluster.pods.store.all().length === 1,
          (run) => run.kill(),
        );
        await world.stack.up({ ...spec, image: "second" }, kill);
        const { error } = await world.stack.up({ ...spec, image: "second" });
        assert.match(error?.message ?? "it succeeded", /StatefulSet default\/shard-. has not replaced the pod/);
        assert.equal(fewest(), 1);
      }));

  it("go on beside one that is scaled to zero, while another workload keeps shrinking", () =>
    withoutChecker({}, async (world, spec) => {
      const { cluster, clock } = world;
      const [first] = await deployShards(world, true);
      const status = (expectedPods) => ({ observedGeneration: 1, expectedPods, disruptionsAllowed: 5 });
      const metadata = { name: "all", namespace: "default", generation: 1 };
      let expected = 1000;
      const shrink = () =>
        cluster.budgets.store.put({ metadata, spec: { maxUnavailable: 5, selector: {} }, status: status(expected--) });
      for (let at = 0; at < 30 * MINUTE; at += 20_000) clock.after(at, shrink);
      cluster.workloads.scale(first, 0);
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
      await clock.sleep(30 * MINUTE);
    }));

  it("go on when someone scales one of them to zero", () =>
    withoutChecker({}, async (world, spec) => {
      const [first] = await deployShards(world, true);
      shareBudget(world);
      world.delays.podStop = [MINUTE, MINUTE];
      world.cluster.workloads.scale(first, 0);
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));
});

describe("a PodDisruptionBudget that its controller cannot work out", () => {
  it("is quoted, since its counts are out of date", () =>
    withoutChecker({}, async (world, spec) => {
      await deploy(world, "web", { replicas: 3, maxUnavailable: 1 });
      const conditions = [{ type: "DisruptionAllowed", status: "False", reason: "SyncFailed", message: "no scale" }];
      world.cluster.budgets.store.patch("web", { status: { disruptionsAllowed: 0, conditions } });
      const { error } = await world.stack.up({ ...spec, image: "second" });
      assert.match(error.message, /allows no disruption \(SyncFailed: no scale\)/);
    }));
});

describe("a replica that someone restarts shortly before its sibling's drain", () => {
  /** The first pod's Node is replaced, and the last pod is deleted as the new machine becomes Ready. */
  async function restartLast(world, app) {
    const { pods, nodes } = world.cluster;
    await deploy(world, "db", app);
    Object.assign(world.delays, { podStop: [20_000, 20_000], podStart: [MINUTE, MINUTE] });
    const [first, ...others] = podsOf(world, "db");
    nodes.patch(first.spec.nodeName, { metadata: { annotations: { "muster/replace": "true" } } });
    const old = nodes.all().map(({ metadata }) => metadata.name);
    let isDone;
    nodes.watchers.add(({ object: node }) => {
      if (isDone || old.includes(node.metadata.name) || node.spec.taints?.length) return;
      isDone = true;
      world.clock.after(5000, () => pods.terminate(others.at(-1)));
    });
    return watchFewest(world, "db");
  }

  for (const app of [
    { kind: "StatefulSet", ordered: true, replicas: 2 },
    { kind: "StatefulSet", replicas: 3 },
    { kind: "Deployment", replicas: 2 },
  ])
    it(`is back before the next goes, in a ${app.kind} of ${app.replicas}`, () =>
      withoutChecker({ spec: { minReady: "10s" } }, async (world, spec) => {
        const fewest = await restartLast(world, app);
        assertSucceeded(await world.stack.up(spec));
        assert.equal(fewest(), app.replicas - 1);
      }));

  it("does not stall the drain if it never passes its probe", () =>
    withoutChecker({ spec: { minReady: "10s" } }, async (world, spec) => {
      await restartLast(world, { kind: "StatefulSet", replicas: 3 });
      const { store } = world.cluster.pods;
      const put = store.put.bind(store);
      store.put = (pod) => {
        const isStarting = pod.metadata.name === "db-2" && isHealthy(pod);
        return isStarting ? setUnready(world, pod) : put(pod);
      };
      assertSucceeded(await world.stack.up(spec));
    }));
});
