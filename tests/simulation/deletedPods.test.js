// Pods that someone else deletes on a Node under drain.
const assert = require("node:assert/strict");
const { withPatientPool } = require("./outages.js");
const { assertSucceeded } = require("./outcome.js");
const { excuse, MINUTE } = require("./pools.js");
const { podsOf } = require("./scriptedPods.js");
const { deployOn, isShunned, readyOf, refuseCreates } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { outcomeOf, withoutChecker } = require("./unchecked.js");
const { HOSTNAME } = require("./world/objects.js");
const { Stack } = require("./world/stack.js");

describe("a replica that its own rolling update restarts just before its Node is cordoned", () => {
  function restartBeforeCordon({ cluster: { nodes, pods } }) {
    const leaving = () => nodes.all().find(isShunned);
    return when(leaving, () => pods.terminate(pods.on(leaving().metadata.name)[0]));
  }

  it("stops a shrink that leaves it no Node", () =>
    withPatientPool({ apps: {} }, async (world, spec) => {
      world.cluster.workloads.deploy("db", {
        kind: "StatefulSet",
        replicas: 3,
        volume: "network",
        maxUnavailable: 1,
        apartBy: HOSTNAME,
      });
      await world.clock.sleep(MINUTE);
      Object.assign(world.delays, { api: [100, 200], podStop: [20_000, 20_000] });
      const run = await world.stack.up({ ...spec, size: 2 }, restartBeforeCordon(world));
      await world.clock.sleep(MINUTE);
      const outcome = { succeeded: !!run.succeeded, ready: readyOf(world, "db"), warnings: run.warnings };
      assert.deepEqual(outcome, { ...outcome, succeeded: false, ready: 3 });
    }));
});

describe("a pod with karpenter.sh/do-not-disrupt, which its owner deletes to let the drain go on", () => {
  it("keeps its machine if its replacement crashes on the new image", () => {
    const apps = { db: { kind: "StatefulSet", replicas: 1, annotations: { "karpenter.sh/do-not-disrupt": "true" } } };
    return withPatientPool({ spec: { size: 1 }, apps }, async (world, spec) => {
      world.clock.after(5 * MINUTE, () => world.cluster.pods.terminate(podsOf(world, "db")[0]));
      const [old] = world.cloud.all();
      for (let attempt = 0; attempt < 2; attempt++) {
        const { error } = await world.stack.up({ ...spec, image: "crashing" });
        assert.match(error?.message ?? "it succeeded", /db-0 .*CrashLoopBackOff/);
        assert.ok(world.cloud.machines.has(old.name));
      }
    });
  });
});

describe("a Deployment's pod with muster/drain=wait, which someone deletes in mid-drain", () => {
  const apps = { web: { replicas: 1, annotations: { "muster/drain": "wait" } } };
  const withWaitingDrain = (story) => withPatientPool({ spec: { size: 1 }, apps }, story);

  it("keeps its machine if its replacement has no room", () =>
    withWaitingDrain(async (world, spec) => {
      world.clock.after(5 * MINUTE, () => world.cluster.pods.terminate(podsOf(world, "web")[0]));
      const { error } = await world.stack.up({ ...spec, image: "tiny" });
      assert.match(error?.message ?? "it succeeded", /Insufficient cpu/);
      await world.clock.sleep(MINUTE);
      assert.equal(readyOf(world, "web"), 1);
    }));

  it("is not waited for if it was scaled away", () =>
    withWaitingDrain(async ({ clock, cluster: { workloads }, stack }, spec) => {
      clock.after(5 * MINUTE, () => workloads.scale(workloads.apps.get("web"), 0));
      assertSucceeded(await stack.up({ ...spec, image: "second" }));
    }));
});

describe("a pod that its owner deletes on a Node under drain", () => {
  const annotations = { "karpenter.sh/do-not-disrupt": "true" };

  it("is waited for after a kill, although a sibling went before it", () =>
    withPatientPool({ spec: { size: 1 }, traits: { room: 2 }, apps: {} }, async (world, spec) => {
      const { cluster, clock } = world;
      cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 2, annotations });
      await clock.sleep(MINUTE);
      excuse(world, "rule 18");
      const [old] = world.cloud.all();
      cluster.workloads.crashes = (pod) => pod.metadata.name === "db-1" && pod.spec.nodeName !== old.name;
      for (const index of [0, 1])
        clock.after((3 + index) * MINUTE, () => cluster.pods.terminate(podsOf(world, "db")[index]));
      const next = { ...spec, image: "second" };
      const killed = world.stack.up(next);
      await clock.sleep(5 * MINUTE);
      world.stack.runs.at(-1).kill();
      await killed;
      assert.match((await world.stack.up(next)).error?.message ?? "it succeeded", /db-1 .*CrashLoopBackOff/);
    }));
});

describe("a replica that its operator restarts just before its Node is cordoned", () => {
  it("stops a shrink that leaves it no Node", () =>
    withPatientPool({ apps: {} }, async (world, spec) => {
      const { nodes, pods, workloads } = world.cluster;
      const apiVersion = "apps.kruise.io/v1beta1";
      workloads.deploy("db", {
        kind: "StatefulSet",
        apiVersion,
        replicas: 3,
        volume: "network",
        maxUnavailable: 1,
        apartBy: HOSTNAME,
      });
      await world.clock.sleep(MINUTE);
      Object.assign(world.delays, { api: [100, 200], podStop: [20_000, 20_000] });
      const leaving = () => nodes.all().find(isShunned);
      const restart = when(leaving, () => pods.terminate(pods.on(leaving().metadata.name)[0]));
      const { succeeded } = await world.stack.up({ ...spec, size: 2 }, restart);
      await world.clock.sleep(MINUTE);
      assert.deepEqual({ succeeded: !!succeeded, ready: readyOf(world, "db") }, { succeeded: false, ready: 3 });
    }));
});

describe("an operator's workload whose replicas Muster cannot read, as a RayCluster's", () => {
  for (const moment of ["in mid-drain", "just before the cordon"])
    it(`moves although its autoscaler removes a pod ${moment}`, () =>
      withPatientPool({ spec: { size: 1 }, apps: {} }, async (world, spec) => {
        const { nodes, workloads } = world.cluster;
        const app = workloads.deploy("workers", { kind: "RayCluster", apiVersion: "ray.io/v1", replicas: 4 });
        await world.clock.sleep(MINUTE);
        Object.assign(world.delays, { api: [100, 200], podStop: [30_000, 30_000] });
        const isDue = () => (moment === "in mid-drain" ? app.evictions > 0 : nodes.all().length > 1);
        const scaleDown = when(isDue, () => workloads.scale(app, 3));
        const next = { ...spec, image: "second" };
        const runs = [await world.stack.up(next, scaleDown), await world.stack.up(next), await world.stack.up(next)];
        assert.deepEqual(
          runs.map(({ error }) => error?.message),
          [undefined, undefined, undefined],
        );
      }));
});

describe("two pools in one up", () => {
  it("do not forget a replacement that crashes, when someone deletes its sibling in the other pool's drain", () =>
    withPatientPool({ spec: { size: 1 }, traits: { room: 2 }, apps: {} }, async (world, spec) => {
      const { cluster, clock, cloud } = world;
      const second = new Stack(world);
      // The checker knows one pool at a time.
      world.referee.rules.length = 0;
      const [home] = cloud.all().map(({ name }) => name);
      await second.up({ ...spec, name: "second" });
      cluster.workloads.deploy("web", { replicas: 2, maxUnavailable: 1 });
      await clock.sleep(MINUTE);
      const { name } = podsOf(world, "web").find((pod) => pod.spec.nodeName === home).metadata;
      cluster.pods.store.patch(name, { metadata: { annotations: { "muster/drain": "wait" } } });
      // Only the first replacement crashes.
      let first;
      cluster.workloads.crashes = ({ metadata }) => (first ??= metadata.name) === metadata.name;
      const next = { ...spec, image: "second" };
      const ups = [world.stack.up(next)];
      await clock.sleep(MINUTE);
      ups.push(second.up({ ...next, name: "second" }));
      await clock.sleep(3 * MINUTE);
      cluster.pods.terminate(cluster.pods.get(name));
      const runs = await Promise.all(ups);
      await clock.sleep(MINUTE);
      const isReported = runs.some(({ succeeded }) => !succeeded);
      assert.ok(isReported || readyOf(world, "web") === 2, "both runs succeeded, and a replica is down");
    }));
});

describe("a Deployment with the strategy Recreate, whose pod is still stopping when its Node is cordoned", () => {
  it("stops a rollout on which the replacement crashes", () =>
    withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      await deployOn(world, cloud.all()[0].name, "web", { replicas: 1, strategy: { type: "Recreate" } });
      const [old] = podsOf(world, "web");
      const retry = refuseCreates(world, cluster.workloads.apps.get("web"), () => cluster.pods.get(old.metadata.name));
      cluster.pods.store.watchers.add(({ type }) => type === "DELETED" && clock.after(50, retry));
      world.delays.podStop = [30_000, 30_000];
      cluster.pods.terminate(old);
      const { error, ready } = await outcomeOf(world, await stack.up({ ...spec, image: "crashing" }), "web");
      assert.match(error ?? "it succeeded", /Deployment default\/web.*CrashLoopBackOff/);
      assert.equal(ready, 1);
    }));
});
