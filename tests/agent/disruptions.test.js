// What removes machines outside a rollout keeps a rollout's promises.
const assert = require("node:assert/strict");
const { addPatching, cordoned, FROZEN } = require("../hosts/simulated.js");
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

const namesOf = ({ cloud }) => [...cloud.machines.keys()];

/** Returns the old machines. */
function crashOnNewMachines(it) {
  const old = namesOf(it);
  it.cluster.workloads.crashes = (pod) => !old.includes(pod.spec.nodeName);
  return old;
}

/** The story gets a function that gives a machine a notice. */
const withNotices = (story) =>
  withAgentWorld((it) => {
    const notices = [];
    it.provider = () => ({ notices: async () => notices });
    return story(it, (machine, kind, hours = 0) => {
      notices.push({ machine, kind, deadline: new Date(it.clock.now() + hours * HOUR).toISOString() });
    });
  });

describe("a maintenance notice", () => {
  it("sends pods back from a replacement on which they crash, and is tried again on its last day", () =>
    withNotices(async (it, announce) => {
      await it.up({ size: 1 });
      const web = await deploy(it, "web", { replicas: 1 });
      const old = crashOnNewMachines(it);
      announce(old[0], "maintenance", 25);
      const agent = it.startAgent();
      await it.clock.sleep(HOUR / 2);
      assert.deepEqual([namesOf(it), readyOf(it, web), agent.seen("failed").length], [old, 1, 1]);
      it.cluster.workloads.crashes = () => false;
      await it.until("it is replaced", () => !namesOf(it).includes(old[0]), HOUR);
    }));

  it("is not hidden by a change of template that a freeze defers", () =>
    withNotices(async (it, announce) => {
      await it.up({ size: 3, rollout: FROZEN });
      const [name] = namesOf(it);
      announce(name, "maintenance", 1);
      assertSucceeded(await it.up({ size: 3, rollout: FROZEN, image: "second" }));
      assert.ok(!namesOf(it).includes(name));
      assert.ok(it.cloud.all().every(({ image }) => image === "first"));
    }));
});

describe("an interruption ends the wait of a step", () => {
  async function assertDrainedInTime(it, announce, name, up) {
    assert.ok(it.cluster.pods.on(name).length > 0);
    announce(name, "interruption");
    await it.until("it has no pods", () => it.cluster.pods.on(name).length === 0, 60_000);
    assertSucceeded(await up);
  }

  it("for a slot in rollout.budget", () =>
    withNotices(async (it, announce) => {
      await it.up({ size: 2 });
      await deploy(it, "web", { replicas: 4 });
      const old = namesOf(it);
      const rollout = { maxSurge: "100%", soak: "10m", budget: { name: "shared", maxDraining: 1 } };
      const up = it.up({ size: 2, image: "second", rollout });
      await it.clock.sleep(120_000);
      await assertDrainedInTime(
        it,
        announce,
        old.find((name) => !cordoned(it).includes(name)),
        up,
      );
    }));

  it("in the soak after a patch", () =>
    withNotices(async (it, announce) => {
      addPatching(it.world);
      await it.up({ size: 3 });
      const up = it.up({ size: 3, patch: { script: "upgrade" }, rollout: { soak: "10m" } });
      const isPatched = ({ metadata }) => metadata.annotations["muster/patch"];
      const { metadata } = await it.until("one is patched", () => it.cluster.nodes.all().find(isPatched));
      await deploy(it, "web", { replicas: 2 });
      await assertDrainedInTime(it, announce, metadata.name, up);
    }));
});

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

  it("does not replace what holdBack keeps from a patch, in an up or under the agent", () =>
    withAgentWorld(async (it) => {
      addPatching(it.world);
      const rollout = { maxAge: "1h", holdBack: 2, joinTimeout: "3m" };
      await it.up({ size: 3, rollout });
      const patched = { size: 3, rollout, patch: { script: "upgrade" } };
      const unpatched = () => it.cluster.nodes.all().filter(({ metadata }) => !metadata.annotations["muster/patch"]);
      assertSucceeded(await it.up(patched));
      await it.clock.sleep(HOUR);
      assertSucceeded(await it.up(patched));
      assert.equal(unpatched().length, 2);
      it.startAgent();
      await it.clock.sleep(600_000);
      assert.equal(unpatched().length, 2);
    }));

  it("keeps the old machines after a kill, if pods crash on the one that was made", () =>
    withAgentWorld(async (it) => {
      const pool = { size: 3, rollout: { maxAge: "1h" } };
      await it.up(pool);
      const web = await deploy(it, "web", { replicas: 6 });
      await it.clock.sleep(HOUR);
      const old = crashOnNewMachines(it);
      void it.up(pool);
      await it.until("a drain begins", () => cordoned(it).length > 0);
      it.world.stack.runs.at(-1).kill();
      assert.match((await it.up(pool)).error.message, /CrashLoopBackOff/);
      await it.clock.sleep(60_000);
      assert.deepEqual([namesOf(it), readyOf(it, web)], [old, 6]);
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
