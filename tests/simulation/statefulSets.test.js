// What the StatefulSet controller does with an evicted pod, beyond what the simulated one knows.
const assert = require("node:assert/strict");
const { stick } = require("./downPods.js");
const { MINUTE } = require("./pools.js");
const { CRASHED, isOnNewImage, podsOf } = require("./scriptedPods.js");
const { refuseCreates } = require("./scriptedScheduling.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");
const { GRANTS } = require("./world/rbac.js");

const ORDERED = { kind: "StatefulSet", ordered: true };
const REVISION = "controller-revision-hash";
const upgrade = async (world, spec) => outcomeOf(world, await world.stack.up({ ...spec, image: "second" }), "db");

describe("a StatefulSet whose update is stuck on its highest ordinal", () => {
  const rolling = (partition) => ({ type: "RollingUpdate", rollingUpdate: { partition } });

  /** Pods are made at the update revision from `partition` up, and crash there unless `startsOn` says otherwise. */
  async function breakUpdate(world, { app = {}, partition = 0, strategy = undefined, startsOn = undefined }) {
    const { pods, workloads } = world.cluster;
    const status = { currentRevision: "db-1", updateRevision: "db-1", currentReplicas: 2 };
    const put = pods.store.put.bind(pods.store);
    pods.store.put = (pod) => {
      const revision = workloads.slotOf(pod).key < partition ? status.currentRevision : status.updateRevision;
      return put({ ...pod, metadata: { ...pod.metadata, labels: { [REVISION]: revision, ...pod.metadata.labels } } });
    };
    await deploy(world, "db", { ...ORDERED, replicas: 3, ...app });
    const updateTo = (updateRevision) => {
      status.updateRevision = updateRevision;
      world.cluster
        .store("StatefulSet")
        .patch("db", { spec: { updateStrategy: strategy ?? rolling(partition) }, status: { ...status } });
    };
    updateTo("db-2");
    workloads.crashes = (pod) => pod.metadata.labels[REVISION] === "db-2" && !startsOn?.(pod);
    pods.terminate(pods.get("db-2"));
    await world.clock.sleep(60 * MINUTE);
    return updateTo;
  }

  for (const [how, setting] of Object.entries({
    "in order": {},
    "in parallel": { app: { ordered: false } },
    "under a PodDisruptionBudget that has room": { app: { maxUnavailable: 2 } },
    "under OnDelete": { strategy: { type: "OnDelete" } },
  }))
    it(`keeps the pods of the old revision, ${how}`, () =>
      withoutChecker({}, async (world, spec) => {
        await breakUpdate(world, setting);
        const { error, ready } = await upgrade(world, spec);
        assert.match(
          error ?? "it succeeded",
          /would recreate it at revision db-2, at which default\/db-2 is not Ready/,
        );
        assert.equal(ready, 2);
      }));

  it("keeps them if it cannot be read, and names the permission", () =>
    withoutChecker({}, async (world, spec) => {
      await breakUpdate(world, {});
      world.cluster.grants = GRANTS.released;
      const { error, ready } = await upgrade(world, spec);
      assert.match(error ?? "it succeeded", /lacks the permission to get statefulsets/);
      assert.equal(ready, 2);
    }));

  for (const [how, strategy] of Object.entries({
    "a partition": rolling(2),
    "no rollingUpdate": { type: "RollingUpdate" },
  }))
    it(`moves the pods that stay at their revision under ${how}`, () =>
      withoutChecker({}, async (world, spec) => {
        await breakUpdate(world, { partition: 2, strategy });
        assert.deepEqual(await upgrade(world, spec), { error: undefined, ready: 2 });
      }));

  it("moves the updated pods if it cannot be read, and the one that is down is older", () =>
    withoutChecker({}, async (world, spec) => {
      const updateTo = await breakUpdate(world, { strategy: { type: "OnDelete" } });
      updateTo("db-3");
      for (const name of ["db-0", "db-1"]) world.cluster.pods.terminate(world.cluster.pods.get(name));
      await world.clock.sleep(5 * MINUTE);
      world.cluster.grants = GRANTS.released;
      assert.deepEqual(await upgrade(world, spec), { error: undefined, ready: 3 });
    }));

  it("moves them once the update is rolled back", () =>
    withoutChecker({}, async (world, spec) => {
      (await breakUpdate(world, {}))("db-1");
      assert.deepEqual(await upgrade(world, spec), { error: undefined, ready: 3 });
    }));

  it("moves them if the new image is what that revision needs", async () => {
    for (const seed of [1, 2, 3])
      await withoutChecker({ seed }, async (world, spec) => {
        await breakUpdate(world, { startsOn: (pod) => isOnNewImage(world, pod) });
        assert.deepEqual(await upgrade(world, spec), { error: undefined, ready: 3 });
      });
  });
});

describe("a StatefulSet that cannot create its first pod", () => {
  async function loseFirst(world, options) {
    const { pods } = world.cluster;
    const app = await deploy(world, "db", { ...ORDERED, replicas: 3, ...options });
    refuseCreates(world, app, (pod) => pod.metadata.name === "db-0");
    pods.terminate(pods.get("db-0"));
    await world.clock.sleep(30 * MINUTE);
  }

  it("keeps the others, which it would not make again", () =>
    withoutChecker({}, async (world, spec) => {
      await loseFirst(world, {});
      const { error, ready } = await upgrade(world, spec);
      assert.match(error ?? "it succeeded", /would not recreate it while default\/db-0 is missing/);
      assert.equal(ready, 2);
    }));

  it("moves them if it is Parallel", () =>
    withoutChecker({}, async (world, spec) => {
      await loseFirst(world, { ordered: false });
      assert.deepEqual(await upgrade(world, spec), { error: undefined, ready: 2 });
    }));
});

describe("a StatefulSet whose ordinals start at 1", () => {
  for (const limits of [{}, { strategy: "inPlace", maxUnavailable: 1 }])
    for (const replica of [undefined, 0, 1, 2])
      it(`is upgraded with ${JSON.stringify(limits)} and ${replica === undefined ? "no pod" : `db-${replica + 1}`} stuck`, () =>
        withoutChecker({ spec: limits }, async (world, spec) => {
          const app = world.cluster.workloads.deploy("db", { ...ORDERED, replicas: 3, maxUnavailable: 1 });
          for (const slot of app.slots.values()) slot.key++;
          world.cluster.store("StatefulSet").patch("db", { spec: { ordinals: { start: 1 } } });
          await world.clock.sleep(5 * MINUTE);
          if (replica !== undefined) stick(world, podsOf(world, "db")[replica], { ...CRASHED, restartCount: 3 });
          await world.clock.sleep(2 * MINUTE);
          const run = await world.stack.up({ ...spec, version: "1.34.1" });
          assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
        }));
});

describe("an OpenKruise StatefulSet whose first replica crashes", () => {
  async function breakFirst(world, app) {
    await deploy(world, "db", { ...app, apiVersion: "apps.kruise.io/v1beta1", replicas: 3 });
    world.cluster.workloads.crashes = (pod) => pod.metadata.name === "db-0";
    stick(world, world.cluster.pods.get("db-0"));
    await world.clock.sleep(30 * MINUTE);
  }

  it("keeps the pods that it would not recreate, and names the permission", () =>
    withoutChecker({}, async (world, spec) => {
      await breakFirst(world, ORDERED);
      const { error, ready } = await upgrade(world, spec);
      assert.match(error, /while default\/db-0 is not Ready .*get statefulsets\.apps\.kruise\.io/);
      assert.equal(ready, 2);
    }));

  it("moves if it is Parallel", () =>
    withoutChecker({}, async (world, spec) => {
      world.cluster.grants = GRANTS.all;
      await breakFirst(world, { kind: "StatefulSet" });
      // The simulated API server finds an object by its kind alone.
      world.cluster.store("StatefulSet").put(world.cluster.store("StatefulSet.apps.kruise.io/v1beta1").get("db"));
      assert.deepEqual(await upgrade(world, spec), { error: undefined, ready: 2 });
    }));
});
