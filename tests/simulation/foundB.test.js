// More ordinary situations that a pool under default settings gets wrong.
const assert = require("node:assert/strict");
const { readyLater, withPatientPool } = require("./outages.js");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { isOnNewImage, podsOf } = require("./scriptedPods.js");
const { deployOn, readyOf } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { HOSTNAME, isHealthy, OUTSIDER, ZONE } = require("./world/objects.js");
const { GRANTS } = require("./world/rbac.js");

const THREE_ZONES = { zones: [..."abc"] };
const WITH_DISKS = { kind: "StatefulSet", volume: "zonal" };

/** The stories judge the outcome themselves, so that each failure shows the harm. */
const withoutChecker = (options, story) =>
  withPatientPool({ apps: {}, ...options }, (world, spec) => {
    world.referee.rules.length = 0;
    world.cluster.grants = GRANTS.current;
    return story(world, spec);
  });

async function deploy({ cluster, clock }, name, app) {
  const deployed = cluster.workloads.deploy(name, app);
  await clock.sleep(5 * MINUTE);
  return deployed;
}

const machinesIn = ({ cloud }, zone) => cloud.all().filter(({ placement }) => placement.zone === zone);
const hasCordon = ({ cluster }) => cluster.nodes.all().some(({ spec }) => spec.unschedulable);

async function outcomeOf(world, { error }, app) {
  await world.clock.sleep(10 * MINUTE);
  return { error: error?.message, ready: readyOf(world, app) };
}

describe("a shrink of a pool that has a dead machine", () => {
  for (const zone of "abc")
    it(`leaves each zone one of four machines, if the dead one is in ${zone}`, () =>
      withoutChecker({ spec: { size: 4 }, traits: THREE_ZONES }, async (world, spec) => {
        await deploy(world, "db", { ...WITH_DISKS, replicas: 3, apartBy: ZONE });
        world.cloud.harm(machinesIn(world, zone)[0], "vanished");
        await world.clock.sleep(12 * MINUTE);
        assertSucceeded(await world.stack.up({ ...spec, size: 3 }));
        const run = await world.stack.up({ ...spec, size: 3 });
        assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
      }));

  for (const zone of "abc")
    it(`from six to three keeps the dead one's neighbour in ${zone}`, () =>
      withoutChecker({ spec: { size: 6 }, traits: THREE_ZONES }, async (world, spec) => {
        await deploy(world, "db", { ...WITH_DISKS, replicas: 3, apartBy: ZONE });
        world.cloud.harm(machinesIn(world, zone)[0], "vanished");
        await world.clock.sleep(12 * MINUTE);
        const run = await world.stack.up({ ...spec, size: 3 });
        assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
      }));
});

describe("a StatefulSet with disks and a strict spread over zones", () => {
  const SPREAD = { ...WITH_DISKS, spreadBy: ZONE };

  it("gets no disk in the wrong zone when it is scaled up during an upgrade in place", () =>
    withoutChecker({ spec: { strategy: "inPlace" }, traits: THREE_ZONES }, async (world, spec) => {
      const { workloads, volumes } = world.cluster;
      const app = await deploy(world, "db", { ...SPREAD, replicas: 3, maxUnavailable: 1 });
      const scaleUp = when(
        () => hasCordon(world),
        () => workloads.scale(app, 6),
      );
      const { ready } = await outcomeOf(world, await world.stack.up({ ...spec, version: "1.34.1" }, scaleUp), "db");
      const disks = podsOf(world, "db").map((pod) => volumes.zoneOf(pod));
      assert.deepEqual({ ready, disks: disks.sort().join("") }, { ready: 6, disks: "aabbcc" });
    }));

  it("moves although it is scaled down just before a drain", () =>
    withoutChecker({ traits: THREE_ZONES }, async (world, spec) => {
      const { cluster, clock } = world;
      const app = await deploy(world, "db", { ...SPREAD, ordered: true, replicas: 4 });
      Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStop: [25_000, 25_000] });
      clock.after(50_000, () => cluster.workloads.scale(app, 3));
      const run = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
    }));

  it("moves although its last replica is stuck on another pool's dead Node", () =>
    withoutChecker({ traits: THREE_ZONES }, async (world, spec) => {
      const { cluster, clock } = world;
      const app = await deploy(world, "db", { ...SPREAD, ordered: true, replicas: 3 });
      cluster.addOutsider(1);
      cluster.nodes.patch(OUTSIDER, { metadata: { labels: { [ZONE]: "d" } } });
      cluster.workloads.scale(app, 4);
      assert.equal(await readyLater(world, "db"), 4);
      cluster.kubelets.stop(OUTSIDER);
      await clock.sleep(10 * MINUTE);
      const run = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
    }));
});

describe("an evicted Job with a second container that exits with 0", () => {
  it("stops the run when its main container crashes on the new image, five seconds after each start", () =>
    withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
      const { clock, cluster } = world;
      const { store } = cluster.pods;
      await deploy(world, "training", { kind: "Job", replicas: 1 });
      const put = store.put.bind(store);
      const helper = { name: "helper", restartCount: 0, state: { terminated: { exitCode: 0, reason: "Completed" } } };
      const report = (name, main) => {
        const pod = store.get(name);
        if (!pod) return undefined;
        const conditions = [pod.status.conditions[0], { type: "Ready", status: "False" }];
        const containerStatuses = [helper, { name: "main", ...main }].map((status) => ({ ready: false, ...status }));
        return put({ ...pod, status: { ...pod.status, phase: "Running", conditions, containerStatuses } });
      };
      const crashed = { state: { waiting: { reason: "CrashLoopBackOff" } }, restartCount: 1 };
      store.put = (pod) => {
        if (!isHealthy(pod) || !isOnNewImage(world, pod)) return put(pod);
        clock.after(5000, () => report(pod.metadata.name, crashed));
        return report(pod.metadata.name, { state: { running: { startedAt: clock.timestamp } }, restartCount: 0 });
      };
      const { succeeded } = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual(
        { succeeded: !!succeeded, ready: await readyLater(world, "training") },
        { succeeded: false, ready: 1 },
      );
    }));
});

describe("a shrink that leaves a Deployment's replica no Node", () => {
  const restartSibling = (world) => {
    const isOnOpenNode = ({ spec }) => !world.cluster.nodes.get(spec.nodeName).spec.unschedulable;
    world.cluster.pods.terminate(podsOf(world, "web").filter(isHealthy).find(isOnOpenNode));
  };
  const assertStopped = async (world, { succeeded }) =>
    assert.deepEqual({ succeeded: !!succeeded, ready: await readyLater(world, "web") }, { succeeded: false, ready: 3 });

  it("stops, although a sibling is restarted just before the eviction", () =>
    withoutChecker({ traits: { room: 1 } }, async (world, spec) => {
      await deploy(world, "web", { replicas: 3 });
      world.delays.podStop = [30_000, 30_000];
      const restart = when(
        () => hasCordon(world),
        () => restartSibling(world),
      );
      await assertStopped(world, await world.stack.up({ ...spec, size: 2 }, restart));
    }));

  it("stops, although a sibling is restarted between a kill and the retry", () =>
    withoutChecker({ traits: { room: 1 } }, async (world, spec) => {
      const { clock, stack } = world;
      await deploy(world, "web", { replicas: 3, maxUnavailable: 1 });
      clock.after(2 * MINUTE, () => stack.runs.at(-1).kill());
      await stack.up({ ...spec, size: 2 });
      restartSibling(world);
      await clock.sleep(2 * MINUTE);
      await assertStopped(world, await stack.up({ ...spec, size: 2 }));
    }));
});

describe("a rename", () => {
  it("of a pool with fewer machines than zones puts one in the zone that has a disk", () =>
    withoutChecker({ traits: THREE_ZONES }, async (world, spec) => {
      await deployOn(world, machinesIn(world, "c")[0].name, "db", { ...WITH_DISKS, replicas: 1 });
      assertSucceeded(await world.stack.up({ ...spec, size: 2 }));
      const run = await world.stack.up({ ...spec, size: 2, name: "renamed" });
      assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 1 });
    }));

  it("that met a stock-out finishes once the zone has capacity again", () =>
    withoutChecker({ traits: THREE_ZONES }, async (world, spec) => {
      await deploy(world, "db", { ...WITH_DISKS, replicas: 3, apartBy: ZONE });
      world.cloud.fullZones.set("b", "early");
      await world.stack.up({ ...spec, name: "renamed" });
      world.cloud.fullZones.clear();
      const run = await world.stack.up({ ...spec, name: "renamed" });
      assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
    }));
});

describe("a shrink by one of three machines, of which two can go without harm", () => {
  const obstacles = {
    "a PodDisruptionBudget that allows no disruption, alone in its zone": {
      traits: THREE_ZONES,
      app: () => ({ replicas: 1, maxUnavailable: 0 }),
    },
    "a PodDisruptionBudget that a crashing sibling has used up": {
      app: () => ({ replicas: 2, limping: true, maxUnavailable: 1 }),
    },
    "a selector for that Node's name": { app: (pinnedTo) => ({ replicas: 1, pinnedTo }) },
  };
  for (const [obstacle, { traits, app }] of Object.entries(obstacles))
    it(`spares the one whose pod has ${obstacle}`, async () => {
      for (const index of [0, 1, 2])
        await withoutChecker({ traits }, async (world, spec) => {
          const { name } = world.cloud.all()[index];
          await deployOn(world, name, "db", app(name));
          const run = await world.stack.up({ ...spec, size: 2 });
          assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 1 });
        });
    });
});

describe("a rollout that is killed while it drains a Node that someone had cordoned", () => {
  it("is finished by the retry, although that Node blocks a moved pod's topology spread", () =>
    withoutChecker({}, async (world, spec) => {
      const { cluster, cloud, stack } = world;
      await deploy(world, "api", { replicas: 6, maxUnavailable: 1, spreadBy: HOSTNAME });
      cluster.nodes.patch(cloud.all()[0].name, { spec: { unschedulable: true } });
      const isRefused = ({ status }) => status.conditions?.[0].reason === "Unschedulable";
      const kill = when(
        () => podsOf(world, "api").some(isRefused),
        (run) => run.kill(),
      );
      assert.ok((await stack.up({ ...spec, image: "second" }, kill)).killed);
      const run = await stack.up({ ...spec, image: "second" });
      assert.deepEqual(await outcomeOf(world, run, "api"), { error: undefined, ready: 6 });
    }));
});

describe("the repair of a running machine whose zone had no capacity for its replacement", () => {
  it("is finished by a retry once the zone has capacity again", () =>
    withoutChecker({ spec: { health: { conditions: ["DiskPressure"] } }, traits: THREE_ZONES }, async (world, spec) => {
      const { cloud, clock, stack } = world;
      await deploy(world, "db", { ...WITH_DISKS, replicas: 3, apartBy: ZONE });
      cloud.fullZones.set("b", "early");
      cloud.harm(machinesIn(world, "b")[0], "pressure");
      await clock.sleep(12 * MINUTE);
      assert.equal(readyOf(world, "db"), 3);
      await stack.up(spec);
      cloud.fullZones.clear();
      assert.deepEqual(await outcomeOf(world, await stack.up(spec), "db"), { error: undefined, ready: 3 });
    }));
});
