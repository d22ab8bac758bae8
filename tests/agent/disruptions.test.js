// What removes machines outside a rollout keeps a rollout's promises.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("../simulation/outcome.js");
const { isHealthy } = require("../simulation/world/objects.js");
const { withAgentWorld } = require("./simulated.js");

const HOUR = 3_600_000;
const readyOf = ({ cluster: { workloads } }, app) => workloads.podsOf(app).filter(isHealthy).length;

async function deploy({ cluster, clock }, name, options) {
  const app = cluster.workloads.deploy(name, options);
  await clock.sleep(60_000);
  return app;
}

describe("an interrupted machine", () => {
  const withNotice = (prepare) =>
    withAgentWorld(async (it) => {
      let notices = [];
      it.provider = () => ({ notices: async () => notices });
      it.world.delays.podStart = [10_000, 10_000];
      await it.up({ size: 3, drain: {} });
      await deploy(it, "web", { replicas: 18, maxUnavailable: 1 });
      await deploy(it, "debug", { kind: "StatefulSet", replicas: 1 });
      it.startAgent();
      await it.clock.sleep(10_000);
      const pod = it.cluster.pods.get("debug-0");
      prepare(it, pod);
      notices = [{ machine: pod.spec.nodeName, kind: "interruption" }];
      await it.clock.sleep(100_000);
      const left = it.cluster.pods.on(pod.spec.nodeName).filter(({ metadata }) => metadata.labels.app === "web");
      assert.equal(left.length, 0);
    });

  it("is drained although its replacement cannot be made", () =>
    withNotice(({ cloud }) => cloud.fullZones.set("a", "early")));

  it("is drained although one of its pods is unmanaged", () =>
    withNotice(({ cluster }, pod) =>
      cluster.pods.store.put({ ...pod, metadata: { ...pod.metadata, ownerReferences: undefined } }),
    ));
});

describe("rollout.maxAge", () => {
  it("does not have the agent replace what holdBack keeps", () =>
    withAgentWorld(async (it) => {
      await it.up({ size: 3, rollout: { maxAge: "1h" } });
      assertSucceeded(await it.up({ size: 3, image: "second", rollout: { maxAge: "1h", holdBack: 2 } }));
      await it.clock.sleep(HOUR);
      it.startAgent();
      await it.clock.sleep(300_000);
      assert.deepEqual(
        it.cloud.all().map(({ image }) => image),
        ["first", "first", "second"],
      );
    }));

  it("goes on once a muster replace that failed has succeeded", () =>
    withAgentWorld(async (it) => {
      const { cloud, cluster, clock } = it;
      await it.up({ size: 3, rollout: { maxAge: "3h" } });
      await deploy(it, "web", { replicas: 9 });
      const old = cloud.all().map(({ name }) => name);
      cluster.workloads.crashes = (pod) => !old.includes(pod.spec.nodeName);
      const agent = it.startAgent();
      it.annotate({ name: old[0] }, "muster/replace");
      await it.until("it fails", () => agent.seen("failed").length > 0);
      cluster.workloads.crashes = () => false;
      await clock.sleep(4 * HOUR);
      assert.ok(!old.some((name) => cloud.machines.has(name)));
    }));

  it("costs no old machine when the same settings now give one on which pods crash", () =>
    withAgentWorld(async (it) => {
      const pool = { size: 3, rollout: { maxAge: "1h" } };
      await it.up(pool);
      const web = await deploy(it, "web", { replicas: 6 });
      const old = it.cloud.all().map(({ name }) => name);
      it.cluster.workloads.crashes = (pod) => !old.includes(pod.spec.nodeName);
      await it.clock.sleep(HOUR);
      for (let attempt = 0; attempt < 3; attempt++) {
        assert.match((await it.up(pool)).error.message, /CrashLoopBackOff/);
        await it.clock.sleep(30_000);
        assert.deepEqual([it.cloud.all().map(({ name }) => name), readyOf(it, web)], [old, 6]);
      }
      const { made } = it.cloud;
      it.startAgent();
      await it.clock.sleep(HOUR);
      assert.equal(it.cloud.made, made);
    }));
});

describe("a pool beside one on which its pods crash", () => {
  for (const size of [1, 0]) {
    it(`does not shrink to ${size}, and gets its pods back`, () =>
      withAgentWorld(async (it) => {
        await it.up({ name: "old", size: 3 });
        const web = await deploy(it, "web", { replicas: 8 });
        await it.up({ size: 3, image: "crashing" });
        assert.match((await it.up({ name: "old", size })).error?.message ?? "it succeeded", /CrashLoopBackOff/);
        await it.clock.sleep(30_000);
        assert.equal(readyOf(it, web), 8);
      }));
  }

  it("shrinks to 0 if they crash only for want of a pod that the shrink strands", () =>
    withAgentWorld(async (it) => {
      await it.up({ name: "old", size: 2 });
      await deploy(it, "api", { replicas: 2 });
      await deploy(it, "db", { kind: "StatefulSet", replicas: 1, pinnedTo: it.cloud.all()[0].name });
      await it.up({ size: 2 });
      it.world.delays.podStart = [5000, 5000];
      it.cluster.workloads.crashes = (pod) =>
        pod.metadata.labels.app === "api" && !isHealthy(it.cluster.pods.get("db-0"));
      assertSucceeded(await it.up({ name: "old", size: 0 }));
    }));

  it("gets them back in the revert of a shrink that was killed", () =>
    withAgentWorld(async (it) => {
      await it.up({ name: "old", size: 3 });
      const web = await deploy(it, "web", { replicas: 8 });
      await it.up({ size: 3, image: "crashing" });
      it.clock.after(20_000, () => it.world.stack.runs.at(-1).kill());
      await it.up({ name: "old", size: 1 });
      await it.clock.sleep(120_000);
      assert.ok(readyOf(it, web) < 8);
      assertSucceeded(await it.up({ name: "old", size: 3 }));
      assert.equal(readyOf(it, web), 8);
    }));
});
