// The real Job controller gives up at its `backoffLimit`, well within `drain.timeout`.
const assert = require("node:assert/strict");
const { report } = require("./downPods.js");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { CRASHED, onStartOnNewImage, podsOf } = require("./scriptedPods.js");
const { appOf, deployOn, readyOf, refuseCreates } = require("./scriptedScheduling.js");
const { withoutChecker } = require("./unchecked.js");
const { isTerminating } = require("./world/objects.js");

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
