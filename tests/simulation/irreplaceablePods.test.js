// Pods that run, and that could not be made again as they are.
const assert = require("node:assert/strict");
const { MINUTE } = require("./pools.js");
const { podsOf } = require("./scriptedPods.js");
const { refuseCreates } = require("./scriptedScheduling.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");

const upgrade = async (world, spec, app) => outcomeOf(world, await world.stack.up({ ...spec, image: "second" }), app);

describe("a pod whose claim someone has deleted", () => {
  async function deleteClaim(world) {
    const app = await deploy(world, "db", { kind: "StatefulSet", replicas: 1, volume: "network" });
    const metadata = { deletionTimestamp: world.clock.timestamp, finalizers: ["kubernetes.io/pvc-protection"] };
    world.cluster.store("PersistentVolumeClaim").patch("data-db-0", { metadata });
    return app;
  }

  it("is not evicted, since the data would go with it", () =>
    withoutChecker({}, async (world, spec) => {
      const app = await deleteClaim(world);
      assert.match((await upgrade(world, spec, "db")).error ?? "it succeeded", /default\/data-db-0 is being deleted/);
      assert.equal(app.evictions, 0);
    }));

  it("is not evicted either if that happens while it waits for its PodDisruptionBudget", () =>
    withoutChecker({}, async (world, spec) => {
      const { cluster, clock } = world;
      const app = await deploy(world, "db", { kind: "StatefulSet", replicas: 1, volume: "network", maxUnavailable: 0 });
      const metadata = { deletionTimestamp: clock.timestamp };
      clock.after(2 * MINUTE, () => cluster.store("PersistentVolumeClaim").patch("data-db-0", { metadata }));
      clock.after(4 * MINUTE, () => cluster.budgets.store.patch("db", { status: { disruptionsAllowed: 1 } }));
      assert.match((await upgrade(world, spec, "db")).error ?? "it succeeded", /is being deleted/);
      assert.equal(app.evictions, 0);
    }));

  it("does not hold up a destroy", () =>
    withoutChecker({}, async (world) => {
      await deleteClaim(world);
      assert.equal((await world.stack.destroy()).error, undefined);
    }));
});

describe("a Deployment that reports ReplicaFailure", () => {
  const DENIED = 'pods "web-x" is forbidden: violates PodSecurity "restricted:latest"';
  const OVER_QUOTA = 'pods "web-x" is forbidden: exceeded quota: compute';

  function reportFailure({ cluster }, app, message) {
    const status = { conditions: [{ type: "ReplicaFailure", status: "True", reason: "FailedCreate", message }] };
    cluster.store("Deployment").patch(app.name, { status });
    cluster.store("ReplicaSet").patch(app.owners[0].metadata.name, { status });
  }

  it("keeps its last Ready pod", () =>
    withoutChecker({}, async (world, spec) => {
      const app = await deploy(world, "web", { replicas: 2 });
      refuseCreates(world, app, () => (reportFailure(world, app, DENIED), true));
      world.cluster.pods.terminate(podsOf(world, "web")[0]);
      await world.clock.sleep(MINUTE);
      const { error, ready } = await upgrade(world, spec, "web");
      assert.match(error ?? "it succeeded", /cannot create another: .*violates PodSecurity/);
      assert.equal(ready, 1);
    }));

  it("moves it if the eviction frees its quota", () =>
    withoutChecker({}, async (world, spec) => {
      const app = await deploy(world, "web", { replicas: 2 });
      const { store } = world.cluster.pods;
      refuseCreates(world, app, () => store.all().length > 0 && (reportFailure(world, app, OVER_QUOTA), true));
      world.cluster.pods.terminate(podsOf(world, "web")[0]);
      await world.clock.sleep(MINUTE);
      assert.deepEqual(await upgrade(world, spec, "web"), { error: undefined, ready: 1 });
    }));

  it("keeps every pod under drain.podSurge", () =>
    withoutChecker({ spec: { drain: { timeout: "15m", podSurge: 1 } } }, async (world, spec) => {
      const app = await deploy(world, "web", { replicas: 4 });
      refuseCreates(world, app, () => (reportFailure(world, app, DENIED), true));
      const { error, ready } = await upgrade(world, spec, "web");
      assert.match(error ?? "it succeeded", /its replacement cannot be created: .*violates PodSecurity/);
      assert.equal(ready, 4);
    }));
});
