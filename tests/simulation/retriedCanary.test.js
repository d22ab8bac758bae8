// What a later run makes of a rollout that an earlier one began.
const assert = require("node:assert/strict");
const { report } = require("./downPods.js");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { CRASHED } = require("./scriptedPods.js");
const { when } = require("./story/faults.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");

const logs = { kind: "DaemonSet", namespace: "kube-system" };
const HOUR = 60 * MINUTE;

describe("the retry of a run without surge that was killed as it made its canary, beside held-back machines", () => {
  async function retry({ cloud, stack }, spec) {
    const kill = when(
      () => cloud.made === 4,
      (run) => run.kill(),
    );
    await stack.up({ ...spec, maxSurge: 0, holdBack: 2 }, kill);
    const { error } = await stack.up({ ...spec, maxSurge: 0, holdBack: 2 });
    return { error: error?.message, images: cloud.all().map(({ image }) => image) };
  }

  it("rolls back if the canary fails", () =>
    withoutChecker({}, async (world, spec) => {
      await deploy(world, "logs", logs);
      const { error, images } = await retry(world, { ...spec, image: "noDaemon", rollout: { onFailure: "rollBack" } });
      assert.match(error, /The pool was rolled back/);
      assert.deepEqual(images, ["first", "first", "first"]);
    }));

  it("does not ask for a DaemonSet that crashed on that host before", () =>
    withoutChecker({ traits: { hosts: ["a", "b", "c"] } }, async (world, spec) => {
      await deploy(world, "logs", logs);
      world.cluster.workloads.crashes = (pod) => pod.spec.nodeName === "c";
      report(world, world.cluster.pods.on("c")[0], false, [CRASHED]);
      const outcome = await retry(world, { ...spec, image: "second" });
      assert.deepEqual(outcome, { error: undefined, images: ["first", "first", "second"] });
    }));
});

describe("the retry of a run that was killed after it had deleted a pool's only machine", () => {
  for (const image of ["refused", "failsLate", "noDaemon", "crashing", "tiny"])
    it(`rolls back from the image ${image}`, () =>
      withoutChecker({ spec: { size: 1, maxSurge: 0 } }, async (world, spec) => {
        const { cluster, stack } = world;
        await deploy(world, "logs", logs);
        await deploy(world, "api", { replicas: 2, fragile: true });
        const next = { ...spec, image, rollout: { onFailure: "rollBack" } };
        const [old] = Object.keys(cluster.recorded);
        const isNamed = () => Object.keys(cluster.recorded).some((name) => name !== old);
        assert.ok(
          (
            await stack.up(
              next,
              when(isNamed, (run) => run.kill()),
            )
          ).killed,
        );
        const { error, ready } = await outcomeOf(world, await stack.up(next), "api");
        assert.match(error ?? "it succeeded", /The pool was rolled back/);
        assert.equal(ready, 2);
      }));
});

describe("a run after a canary has passed beside held-back machines", () => {
  it("is not rolled back if only its repair fails", () =>
    withoutChecker({}, async ({ cloud, clock, stack }, spec) => {
      const next = { ...spec, image: "second", holdBack: 2, rollout: { onFailure: "rollBack" } };
      const [canary] = (await stack.up(next)).made;
      cloud.harm(canary, "vanished");
      await clock.sleep(HOUR);
      const successor = () =>
        cloud.all().find((it) => it.image === "second" && it !== canary && it.state === "running");
      const { error } = await stack.up(
        next,
        when(successor, () => cloud.harm(successor(), "silent")),
      );
      assert.match(error.message, /failed at step "join"/);
      assert.doesNotMatch(error.message, /rolled back/);
    }));

  it("asks the next template for a DaemonSet that this one has mended on its host", () =>
    withoutChecker({ traits: { hosts: ["a", "b", "c"] }, spec: { maxSurge: 0 } }, async (world, spec) => {
      const { cloud, cluster, stack } = world;
      await deploy(world, "logs", logs);
      const crashes = cluster.workloads.crashes.bind(cluster.workloads);
      cluster.workloads.crashes = (pod) =>
        (pod.spec.nodeName === "c" && cloud.machines.get("c")?.image === "first") || crashes(pod);
      report(world, cluster.pods.on("c")[0], false, [CRASHED]);
      assertSucceeded(await stack.up({ ...spec, image: "second", holdBack: 2 }));
      await world.clock.sleep(HOUR);
      const { error } = await stack.up({ ...spec, image: "noDaemon", holdBack: 2 });
      assert.match(error?.message ?? "it succeeded", /Machine c failed at step "join".*DaemonSet kube-system\/logs/);
    }));
});
