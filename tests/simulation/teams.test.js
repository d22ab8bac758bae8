const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { excuse, MINUTE, withSlowPool } = require("./pools.js");
const { isOnNewImage, onStartOnNewImage, podsOf, setUnready } = require("./scriptedPods.js");
const { isHealthy } = require("./world/objects.js");

describe("a team at work during a rollout", () => {
  it("restarts a single replica, which is followed although it is still starting when it is evicted", () => {
    const apps = { db: { kind: "StatefulSet", replicas: 1, fragile: true } };
    return withSlowPool({ size: 1, apps, minutes: { podStart: 8, boot: 5 } }, async (world, spec) => {
      excuse(world, "rule 1");
      world.clock.after(2 * MINUTE, () => world.cluster.pods.terminate(podsOf(world, "db")[0]));
      const { error } = await world.stack.up({ ...spec, image: "crashing" });
      assert.match(error?.message ?? "it succeeded", /default\/db-0.*CrashLoopBackOff/);
      await world.clock.sleep(10 * MINUTE);
      assert.ok(podsOf(world, "db").every(isHealthy));
    });
  });

  it("restarts a single replica with a mistyped image, which is not waited for", () => {
    const apps = { db: { kind: "StatefulSet", replicas: 1 } };
    return withSlowPool({ size: 1, apps, minutes: { podStart: 1000, boot: 5 } }, async (world, spec) => {
      const cannotPull = { state: { waiting: { reason: "ImagePullBackOff" } }, restartCount: 0 };
      world.clock.after(MINUTE, () => world.cluster.pods.terminate(podsOf(world, "db")[0]));
      world.clock.after(2 * MINUTE, () => setUnready(world, podsOf(world, "db")[0], cannotPull));
      assertSucceeded(await world.stack.up(spec));
    });
  });

  const withWeb = (story) =>
    withSlowPool({ size: 4, apps: { web: { replicas: 4 } }, minutes: { podStart: 2, boot: 5 } }, story);

  /** The Deployment scales its old ReplicaSet down by this pod, and starts two of another revision. */
  function deployRevision({ cluster }, pod) {
    const { workloads } = cluster;
    const web = workloads.apps.get("web");
    const [old] = web.owners;
    web.slots.delete(workloads.slotOf(pod).key);
    cluster.pods.terminate(cluster.pods.get(pod.metadata.name));
    cluster.store("ReplicaSet").patch(old.metadata.name, { spec: { replicas: --web.replicas } });
    const labels = { app: "web", "pod-template-hash": "next" };
    const metadata = { name: "web-next", namespace: "default", labels, ownerReferences: old.metadata.ownerReferences };
    workloads.deploy("next", { replicas: 2 }).owners = [cluster.store("ReplicaSet").put({ ...old, metadata })];
  }

  it("deploys a broken revision, whose pods are not taken for a successor that was scaled away", () =>
    withWeb(async (world, spec) => {
      excuse(world, "the promise");
      world.cluster.workloads.crashes = (pod) => pod.metadata.labels["pod-template-hash"] === "next";
      let moved = 0;
      onStartOnNewImage(
        world,
        (pod) => moved++ === 0 && world.clock.after(2 * MINUTE, () => deployRevision(world, pod)),
      );
      assertSucceeded(await world.stack.up(spec));
    }));

  it("deploys a sound revision, whose pods do stand for a successor that never ran", () =>
    withWeb(async (world, spec) => {
      excuse(world, "rule 1");
      const before = [...world.cloud.machines.keys()];
      const isNew = (pod) => isOnNewImage(world, pod);
      world.cluster.workloads.crashes = isNew;
      world.clock.after(9 * MINUTE, () => deployRevision(world, podsOf(world, "web").find(isNew)));
      assert.ok((await world.stack.up(spec)).error);
      assert.deepEqual([...world.cloud.machines.keys()], before);
    }));
});
