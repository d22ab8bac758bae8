// The real Job controller gives up at its `backoffLimit`, well within `drain.timeout`.
const assert = require("node:assert/strict");
const { report } = require("./downPods.js");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { CRASHED, isOnNewImage, onStartOnNewImage, podsOf } = require("./scriptedPods.js");
const { appOf, deployOn, readyOf, refuseCreates } = require("./scriptedScheduling.js");
const { withoutChecker } = require("./unchecked.js");
const { isFinished, isHealthy, isTerminating } = require("./world/objects.js");
const { GRANTS } = require("./world/rbac.js");

const hasCrashed = (pod) => pod.status.containerStatuses?.[0]?.restartCount > 0;
const imagesOf = ({ cloud }) => cloud.all().map(({ image }) => image);

/** A Job on each Node, which fails this long after one of its pods is `fatal`. */
async function deployJobs(world, isFatal, afterMs, { isDeleted = false } = {}) {
  const { cluster, cloud, clock } = world;
  const jobs = cluster.store("Job");
  const names = cloud.all().map((_, index) => `train-${index}`);
  for (const [index, name] of names.entries()) {
    await deployOn(world, cloud.all()[index].name, name, { kind: "Job", replicas: 1 });
    let isDoomed, hasFailed;
    refuseCreates(world, cluster.workloads.apps.get(name), () => hasFailed);
    const fail = () => {
      hasFailed = true;
      if (isDeleted) jobs.remove(name);
      else jobs.patch(name, { status: { conditions: [{ type: "Failed", status: "True" }] } });
      for (const pod of podsOf(world, name)) cluster.pods.terminate(pod);
    };
    cluster.pods.store.watchers.add(({ object: pod }) => {
      if (isDoomed || appOf(pod) !== name || !isFatal(pod)) return;
      isDoomed = true;
      clock.after(afterMs, fail);
    });
  }
  return () => names.filter((name) => readyOf(world, name) > 0).length;
}

describe("a Job that fails during a rollout", () => {
  for (const isDeleted of [false, true])
    it(`stops it if its pod crashed on the new image${isDeleted ? ", although it is cleaned up at once" : ""}`, () =>
      withoutChecker({}, async (world, spec) => {
        const running = await deployJobs(world, hasCrashed, 5 * MINUTE, { isDeleted });
        const { error } = await world.stack.up({ ...spec, image: "crashing" });
        assert.match(error?.message ?? "it succeeded", /Job default\/train-.*CrashLoopBackOff/);
        assert.deepEqual(imagesOf(world), ["first", "first", "first"]);
        assert.equal(running(), 2);
        assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
      }));

  it("stops it under the released RBAC, which hides the Job", () =>
    withoutChecker({}, async (world, spec) => {
      await deployJobs(world, hasCrashed, 5 * MINUTE);
      world.cluster.grants = GRANTS.released;
      const { error } = await world.stack.up({ ...spec, image: "crashing" });
      assert.match(error?.message ?? "it succeeded", /Job default\/train-.*CrashLoopBackOff/);
    }));

  it("stops it if the new machine could not pull its image before its deadline", () =>
    withoutChecker({}, async (world, spec) => {
      const cannotPull = { state: { waiting: { reason: "ImagePullBackOff" } }, restartCount: 0 };
      await deployJobs(world, (pod) => isOnNewImage(world, pod), 5 * MINUTE);
      const { store } = world.cluster.pods;
      const put = store.put.bind(store);
      store.put = (pod) =>
        isHealthy(pod) && isOnNewImage(world, pod) ? report(world, pod, false, [cannotPull], "Pending") : put(pod);
      const { error } = await world.stack.up({ ...spec, image: "second" });
      assert.match(error?.message ?? "it succeeded", /Job default\/train-.*ImagePullBackOff/);
    }));

  it("does not stop a shrink if its pod crashes on one of the pool's old Nodes", () =>
    withoutChecker({}, async (world, spec) => {
      await deployJobs(world, hasCrashed, MINUTE);
      world.cluster.workloads.crashes = () => true;
      assertSucceeded(await world.stack.up({ ...spec, size: 2 }));
    }));

  it("does not if it completes after a restart, and is cleaned up", () =>
    withoutChecker({}, async (world, spec) => {
      await deployJobs(world, isFinished, 1000, { isDeleted: true });
      const completed = { state: { terminated: { exitCode: 0 } }, restartCount: 1 };
      const complete = (name) => report(world, world.cluster.pods.get(name), false, [completed], "Succeeded");
      onStartOnNewImage(world, ({ metadata }) => world.clock.after(1000, () => complete(metadata.name)));
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));

  it("does not if the eviction alone has used up its backoffLimit", () =>
    withoutChecker({}, async (world, spec) => {
      await deployJobs(world, isTerminating, 1);
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));

  it("does not if its pod had worked on the new image for a while", () =>
    withoutChecker({}, async (world, spec) => {
      await deployJobs(world, hasCrashed, 1000);
      world.delays.boot = [3 * MINUTE, 3 * MINUTE];
      const crash = (name) => report(world, world.cluster.pods.get(name), false, [CRASHED]);
      onStartOnNewImage(world, ({ metadata }) => world.clock.after(2 * MINUTE, () => crash(metadata.name)));
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
      await world.clock.sleep(5 * MINUTE);
    }));
});

describe("KubeVirt's virtual machines, whose failed pod is replaced after a growing back-off", () => {
  const NAMES = ["vm-a", "vm-b", "vm-c"];

  function deployVirtualMachine(world, name) {
    const { cluster, clock } = world;
    const app = cluster.workloads.deploy(name, {
      kind: "VirtualMachineInstance",
      apiVersion: "kubevirt.io/v1",
      replicas: 1,
    });
    app.podSpec.restartPolicy = "Never";
    let [failures, retryAt] = [0, 0];
    refuseCreates(world, app, () => clock.now() < retryAt);
    const put = cluster.pods.store.put.bind(cluster.pods.store);
    cluster.pods.store.put = (pod) => {
      if (appOf(pod) !== name || !isHealthy(pod) || !isOnNewImage(world, pod)) return put(pod);
      const backOff = Math.min(300, 10 * (++failures) ** 2) * 1000;
      retryAt = clock.now() + backOff;
      clock.after(1000, () => cluster.pods.remove(pod));
      clock.after(backOff + 1, () => cluster.workloads.scale(app, 1));
      const containerStatuses = [{ name: "compute", restartCount: 0, state: { terminated: { exitCode: 2 } } }];
      return put({ ...pod, status: { phase: "Failed", containerStatuses } });
    };
  }

  async function rollOut(world, spec, image) {
    for (const name of NAMES) deployVirtualMachine(world, name);
    await world.clock.sleep(5 * MINUTE);
    const { error } = await world.stack.up({ ...spec, image });
    await world.clock.sleep(MINUTE);
    return { error: error?.message, running: NAMES.filter((name) => readyOf(world, name) > 0).length };
  }

  it("stop a rollout to an image that they do not start on", () =>
    withoutChecker({}, async (world, spec) => {
      const { error, running } = await rollOut(world, spec, "second");
      assert.match(error ?? "it succeeded", /VirtualMachineInstance.*exit code 2/);
      assert.ok(running >= 2);
    }));

  it("move to an image that they start on", () =>
    withoutChecker({}, async (world, spec) => {
      assert.deepEqual(await rollOut(world, spec, "third"), { error: undefined, running: 3 });
    }));
});
