// Nodes that stop being Ready together, as after an outage or a restart of the network agent.
const assert = require("node:assert/strict");
const { addPatching } = require("../hosts/simulated.js");
const { evictionsOf, flapNodes, readyLater, withPatientPool } = require("./outages.js");
const { assertSucceeded } = require("./outcome.js");
const { excuse, MINUTE } = require("./pools.js");
const { crashOnVersion, podsOf } = require("./scriptedPods.js");
const { when } = require("./story/faults.js");

const admitted = ({ nodes }) => nodes.all().filter(({ metadata }) => metadata.annotations?.["muster/state"]);

describe("Nodes that are all down for a while", () => {
  const apps = { web: { replicas: 6 } };
  const crashing = { status: "Unknown", cause: /CrashLoopBackOff/, room: 100 };
  const rename = { ...crashing, size: 3, change: { name: "other", image: "crashing" } };
  const rollout = { ...crashing, size: 1, change: { image: "crashing" } };
  const shrink = { status: "Unknown", cause: /Insufficient cpu/, room: 1, size: 6, change: { size: 2 } };
  for (const [title, { cause, room, size, change, oldAfter, status }] of Object.entries({
    "a rename to a template that crashes them": { ...rename, oldAfter: 45_000 },
    "that rename, if the old Nodes reconnect first": { ...rename, oldAfter: 20_000 },
    "a rollout to a template that crashes them": { ...rollout, oldAfter: 45_000 },
    "that rollout, if the old Node reconnects first": { ...rollout, oldAfter: 20_000 },
    "a shrink that leaves them no room": { ...shrink, oldAfter: 45_000 },
    "that shrink, if the Nodes are NotReady": { ...shrink, oldAfter: 45_000, status: "False" },
  })) {
    it(`keep their pods in ${title}`, () =>
      withPatientPool({ spec: { size }, apps, traits: { room } }, async (world, spec) => {
        const { cluster, clock, stack } = world;
        const next = { ...spec, ...change };
        const fail = (run) => ((run.mayFail = true), cluster.goDown(10 * MINUTE));
        await stack.up(
          next,
          when(() => evictionsOf(world, "web") > 0, fail),
        );
        await clock.sleep(cluster.outage.until - clock.now());
        flapNodes(world, status, ({ image }) => (image === "first" ? oldAfter : 30_000));
        const { error } = await stack.up(next);
        assert.match(error?.message ?? "it succeeded", cause);
        assert.ok((await readyLater(world, "web")) >= 4);
      }));
  }

  it("are drained after health.unhealthyAfter if none reconnects", () =>
    withPatientPool({ apps }, async (world, spec) => {
      for (const machine of world.cloud.all()) world.cloud.harm(machine, "silent");
      await world.clock.sleep(20_000);
      const startedAt = world.clock.now();
      assertSucceeded(await world.stack.up({ ...spec, name: "other" }));
      assert.ok(world.clock.now() - startedAt > 4 * MINUTE);
      assert.equal(await readyLater(world, "web"), 6);
    }));

  it("hold up no destroy, and neither does a single one hold up a rename", async () => {
    for (const count of [1, 3]) {
      await withPatientPool({ apps }, async (world, spec) => {
        for (const machine of world.cloud.all().slice(0, count)) world.cloud.harm(machine, "silent");
        await world.clock.sleep(20_000);
        const startedAt = world.clock.now();
        assertSucceeded(await (count === 1 ? world.stack.up({ ...spec, name: "other" }) : world.stack.destroy()));
        assert.ok(world.clock.now() - startedAt < 3 * MINUTE);
      });
    }
  });
});

describe("a flap of every Node while a run waits for pods that crash", () => {
  const ingress = { ingress: { kind: "DaemonSet" } };
  const web = { web: { replicas: 1 } };
  const staying = { web: { replicas: 1, annotations: { "muster/drain": "skip" } } };
  for (const [title, { apps, spec, change }] of Object.entries({
    "a canary's DaemonSet": { apps: ingress, spec: {}, change: { image: "noDaemon" } },
    "a DaemonSet on a renamed pool": { apps: ingress, spec: {}, change: { name: "other", image: "noDaemon" } },
    "the last pod of a rollout without surge": { apps: web, spec: { maxSurge: 0 }, change: { image: "crashing" } },
    "a pod that stayed through an upgrade in place": {
      apps: staying,
      spec: { strategy: "inPlace" },
      change: { version: "1.34.1" },
    },
  })) {
    it(`does not end the wait for ${title}`, () =>
      withPatientPool({ spec: { size: 1, ...spec }, apps }, async (world, spec) => {
        const { cluster, cloud, clock, stack } = world;
        const [old] = cloud.all();
        if (spec.strategy) crashOnVersion(world, "1.34.1");
        if (spec.strategy) excuse(world, "rule 10");
        const crashes = () => cluster.pods.store.all().some(({ status }) => status.containerStatuses?.[0].restartCount);
        const up = stack.up({ ...spec, ...change });
        while (!crashes()) await clock.sleep(1000);
        await clock.sleep(30_000);
        flapNodes(world, "Unknown", (machine) => (machine === old ? 45_000 : 20_000));
        const { error } = await up;
        assert.match(error?.message ?? "it succeeded", /CrashLoopBackOff/);
      }));
  }
});

describe("a DaemonSet whose sidecar crashes on every Node", () => {
  it("is not taken for one that is only marked unready, so no new Node waits for it", () =>
    withPatientPool({ spec: { joinTimeout: "4m" }, apps: { web: { replicas: 3 } } }, async (world, spec) => {
      const { store } = world.cluster.pods;
      const put = store.put.bind(store);
      const waiting = { reason: "CrashLoopBackOff" };
      const initContainerStatuses = [{ name: "proxy", ready: false, restartCount: 9, state: { waiting } }];
      store.put = (pod) => {
        if (!pod.metadata.name.startsWith("logs") || pod.status?.phase !== "Running") return put(pod);
        const conditions = [pod.status.conditions[0], { type: "Ready", status: "False" }];
        return put({ ...pod, status: { ...pod.status, conditions, initContainerStatuses } });
      };
      world.cluster.workloads.deploy("logs", { kind: "DaemonSet" });
      await world.clock.sleep(MINUTE);
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));
});

describe("a patch after which a pod crashes", () => {
  const withPatch = (size, app, story) =>
    withPatientPool({ spec: { size }, apps: { app } }, (world, spec) => {
      // The checker knows of no patch.
      world.referee.rules.length = 0;
      const { reboots } = addPatching(world);
      world.cluster.workloads.crashes = (pod) =>
        pod.metadata.name.startsWith("app") && reboots.includes(pod.spec.nodeName);
      return story(world, { ...spec, inputs: { patch: { script: "true", reboot: true } } }, reboots);
    });
  const local = { kind: "StatefulSet", replicas: 1, volume: "local" };
  const staying = { ...local, annotations: { "muster/drain": "skip" } };

  for (const [title, size, app] of [
    ["a DaemonSet's", 3, { kind: "DaemonSet" }],
    ["one that stays through the drain", 3, { ...staying, replicas: 3 }],
    ["one that stays on the only Node", 1, staying],
  ]) {
    it(`stops at the first machine if it began in a flap, and the pod is ${title}`, () =>
      withPatch(size, app, async (world, spec, reboots) => {
        flapNodes(world, "Unknown", () => 30_000);
        const { error } = await world.stack.up(spec);
        assert.match(error?.message ?? "it succeeded", /CrashLoopBackOff/);
        assert.equal(reboots.length, 1);
      }));
  }

  it("fails if the only Node flaps as the pod returns to it", () =>
    withPatch(1, local, async (world, spec, reboots) => {
      const up = world.stack.up(spec);
      while (!reboots.includes(podsOf(world, "app")[0]?.spec.nodeName)) await world.clock.sleep(1000);
      flapNodes(world, "Unknown", () => 30_000);
      assert.match((await up).error?.message ?? "it succeeded", /CrashLoopBackOff/);
    }));
});

describe("new Nodes that are NotReady together as they boot", () => {
  it("are not taken for cut off, so the up after a kill waits for them", () =>
    withPatientPool({ apps: {} }, async ({ cluster, clock, stack, delays }, spec) => {
      Object.assign(delays, { ready: [2 * MINUTE, 2 * MINUTE], boot: [3000, 20_000] });
      const up = stack.up({ ...spec, size: 7 });
      while (admitted(cluster).length < 7) await clock.sleep(200);
      stack.runs.at(-1).kill();
      await up;
      assertSucceeded(await stack.up({ ...spec, size: 7 }));
      const isReady = ({ status }) => status.conditions.some((is) => is.type === "Ready" && is.status === "True");
      assert.equal(cluster.nodes.all().filter(isReady).length, 7);
    }));
});

describe("a half-joined machine that has been down for long, along with another", () => {
  it("does not count against health.maxUnhealthy", () =>
    withPatientPool({ spec: { health: { unhealthyAfter: "5m", maxUnhealthy: 1 } }, apps: {} }, async (world, spec) => {
      const { cluster, clock, stack, cloud } = world;
      world.delays.ready = [30_000, 30_000];
      const up = stack.up({ ...spec, size: 4 });
      while (admitted(cluster).length < 4) await clock.sleep(1000);
      stack.runs.at(-1).kill();
      await up;
      for (const machine of cloud.all().slice(-2)) cloud.harm(machine, "broken");
      await clock.sleep(60 * MINUTE);
      assertSucceeded(await stack.up({ ...spec, size: 4 }));
      assert.equal(cloud.all().filter(({ harm }) => harm).length, 0);
    }));
});

describe("machines that an outage left half joined, and that have since taken pods", () => {
  for (const [title, flapMs] of Object.entries({ "in a flap": 20_000, "while no Node can connect": 60 * MINUTE })) {
    it(`are kept by an up ${title}`, () =>
      withPatientPool({ spec: { size: 1 }, apps: {}, traits: { room: 2 } }, async (world, spec) => {
        const { cluster, clock, stack, cloud } = world;
        // The checker allows no failure for an outage this long.
        world.referee.rules.length = 0;
        world.delays.ready = [30_000, 30_000];
        const grown = { ...spec, size: 4 };
        clock.after(20_000, () => cluster.goDown(20 * MINUTE));
        assert.ok((await stack.up(grown)).error);
        await clock.sleep(cluster.outage.until - clock.now());
        cluster.workloads.deploy("web", { replicas: 8 });
        assert.equal(await readyLater(world, "web"), 8);
        const names = () => cloud.all().map(({ name }) => name);
        const before = names();
        flapNodes(world, "Unknown", () => flapMs);
        const run = await stack.up(grown);
        if (flapMs < MINUTE) assertSucceeded(run);
        assert.deepEqual(names(), before);
      }));
  }
});
