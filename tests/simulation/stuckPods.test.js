// A pod that does not start on one old Node holds up the drain of the others.
const assert = require("node:assert/strict");
const { withPatientPool } = require("./outages.js");
const { MINUTE } = require("./pools.js");
const { CRASHED, podsOf } = require("./scriptedPods.js");
const { deployOn, watchFewest } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");
const { DEDICATED, isTerminating, ZONE } = require("./world/objects.js");

const BUDGETED = { replicas: 3, maxUnavailable: 1 };
const ORDERED = { kind: "StatefulSet", ordered: true, replicas: 3 };
const RUNNING = { state: { running: {} }, restartCount: 0 };
const RESTARTED_LONG_AGO = { state: { running: { startedAt: "2020-01-01T00:00:00Z" } }, restartCount: 3 };
const waiting = (reason) => ({ state: { waiting: { reason } }, restartCount: 0 });

function report({ cluster: { pods }, clock }, pod, isReady, containers, phase = "Running") {
  const ready = { type: "Ready", status: isReady ? "True" : "False", lastTransitionTime: clock.timestamp };
  const containerStatuses = containers.map((container) => ({ name: "main", ready: isReady, ...container }));
  const conditions = [pod.status.conditions[0], ready];
  pods.store.put({ ...pod, status: { ...pod.status, phase, conditions, containerStatuses } });
}

/** The pod goes down, and any of its app crashes on that machine until it has another version. */
function stick(world, pod, container = {}, phase = "Running") {
  const { cluster, cloud } = world;
  const { name, version } = cloud.machines.get(pod.spec.nodeName);
  const crashes = cluster.workloads.crashes.bind(cluster.workloads);
  const isAlike = (other) => other.metadata.labels.app === pod.metadata.labels.app && other.spec.nodeName === name;
  cluster.workloads.crashes = (other) =>
    (isAlike(other) && cloud.machines.get(name).version === version) || crashes(other);
  report(world, pod, false, [container], phase);
}

const cordon = ({ cluster }, name) => cluster.nodes.patch(name, { spec: { unschedulable: true } });

describe("a pod that is stuck on one old Node", () => {
  const LIMITS = {
    "with surge": {},
    "without surge": { maxSurge: 0, maxUnavailable: 1 },
    "in place": { strategy: "inPlace", maxUnavailable: 1 },
  };
  const STATES = {
    crashes: { container: CRASHED, minutes: 1 },
    "cannot pull its image": { container: waiting("ImagePullBackOff"), phase: "Pending", minutes: 1 },
    "has long failed its probe": { container: RUNNING, minutes: 20 },
    "has long been without a sandbox": { container: waiting("ContainerCreating"), phase: "Pending", minutes: 20 },
  };
  for (const [kind, app] of Object.entries({ "a PodDisruptionBudget": BUDGETED, "an ordered StatefulSet": ORDERED }))
    for (const [how, limits] of Object.entries(LIMITS))
      for (const [state, { container, phase, minutes }] of Object.entries(STATES))
        it(`does not stall an upgrade ${how}, under ${kind}, if it ${state}`, async () => {
          for (const replica of [0, 1, 2])
            await withPatientPool({ apps: {}, spec: limits }, async (world, spec) => {
              await deploy(world, "db", app);
              stick(world, podsOf(world, "db")[replica], container, phase);
              await world.clock.sleep(minutes * MINUTE);
              const run = await world.stack.up({ ...spec, version: "1.34.1" });
              assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
            });
        });

  const ZONES = { traits: { zones: ["a", "b", "c"] } };
  const IMAGE = { image: "second" };
  const RUNS = {
    "a rollout, with zonal disks": { pool: ZONES, pods: { kind: "StatefulSet", volume: "zonal" }, change: IMAGE },
    "a rollout, with a strict zone spread": { pool: ZONES, pods: { spreadBy: ZONE }, change: IMAGE },
    "a rollout with drain.force": { pool: { spec: { drain: { timeout: "15m", force: true } } }, change: IMAGE },
    "a new NoExecute taint": {
      pods: { tolerates: "none" },
      change: { taints: [{ key: DEDICATED, value: "x", effect: "NoExecute" }] },
    },
    "a shrink to two": { change: { size: 2 } },
    "a shrink to one": { change: { size: 1 } },
    "a rename under rollout.budget": {
      pool: { spec: { budget: { name: "shared", maxDraining: 1 } } },
      change: { name: "other" },
    },
  };
  for (const [kind, app] of Object.entries({ "a PodDisruptionBudget": BUDGETED, "an ordered StatefulSet": ORDERED }))
    for (const [title, run] of Object.entries(RUNS))
      it(`does not stall ${title}, under ${kind}`, async () => {
        const { pool, pods, change } = { pool: {}, pods: {}, ...run };
        for (const replica of [0, 1, 2])
          await withoutChecker(pool, async (world, spec) => {
            await deploy(world, "db", { ...app, ...pods });
            if ("taints" in change) world.cluster.addOutsider();
            stick(world, podsOf(world, "db")[replica], CRASHED);
            const outcome = await outcomeOf(world, await world.stack.up({ ...spec, ...change }), "db");
            assert.deepEqual(outcome, { error: undefined, ready: 3 });
          });
      });

  it("does not put its Node ahead of a cordoned one, whose replacement brings the only room", () =>
    withoutChecker({ spec: { size: 2, maxSurge: 0, maxUnavailable: 1 } }, async (world, spec) => {
      const [cordoned, open] = world.cloud.all().map(({ name }) => name);
      await deployOn(world, cordoned, "other", { replicas: 1 });
      await deployOn(world, open, "web", { replicas: 3 });
      await deployOn(world, open, "db", { replicas: 2, maxUnavailable: 1 });
      stick(world, podsOf(world, "db")[0], CRASHED);
      cordon(world, cordoned);
      const fewest = watchFewest(world, "web");
      assert.equal((await world.stack.up({ ...spec, image: "second" })).error?.message, undefined);
      assert.equal(fewest(), 2);
    }));

  it("does not stall a rollout in which every Node's drain waits for another's pod", () =>
    withPatientPool({ apps: {} }, async (world, spec) => {
      for (const [at, { name }] of world.cloud.all().entries()) {
        await deploy(world, `app${at}`, BUDGETED);
        const pod = podsOf(world, `app${at}`).find(({ spec }) => spec.nodeName === name);
        stick(world, pod, CRASHED);
      }
      const run = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual(await outcomeOf(world, run, "app0"), { error: undefined, ready: 3 });
    }));

  it("takes no later replica down if it does not start on the new Node either", () =>
    withPatientPool({ apps: {} }, async (world, spec) => {
      await deploy(world, "db", ORDERED);
      stick(world, podsOf(world, "db")[0], CRASHED);
      world.cluster.workloads.crashes = ({ metadata }) => metadata.name === "db-0";
      const { error, ready } = await outcomeOf(world, await world.stack.up({ ...spec, image: "second" }), "db");
      assert.match(error, /db-0 is not Ready/);
      assert.equal(ready, 2);
    }));

  const UNSPARED = {
    "has only just turned unready": { replicas: [0], containers: [RUNNING], minutes: 1 },
    "has only just turned unready, and restarted long ago": {
      replicas: [0],
      containers: [RESTARTED_LONG_AGO],
      minutes: 1,
    },
    "runs, as does another unready replica": { replicas: [0, 1], containers: [RUNNING], minutes: 20 },
    "runs beside a crashing sidecar, as does another replica": {
      replicas: [0, 1],
      containers: [
        { ...RUNNING, ready: true },
        { ...CRASHED, name: "exporter" },
      ],
      minutes: 20,
    },
  };
  for (const [title, { replicas, containers, minutes }] of Object.entries(UNSPARED))
    it(`is not evicted ahead of its drain if it ${title}`, () =>
      withoutChecker({}, async (world, spec) => {
        await deploy(world, "db", ORDERED);
        for (const replica of replicas) report(world, podsOf(world, "db")[replica], false, containers);
        await world.clock.sleep(minutes * MINUTE);
        cordon(world, podsOf(world, "db")[2].spec.nodeName);
        const { error, evictions } = await world.stack.up({ ...spec, image: "second" });
        assert.match(error.message, /would not recreate it/);
        assert.equal(evictions.length, 0);
      }));

  it("is not evicted ahead of its drain if it runs, and another replica is missing", () =>
    withoutChecker({}, async (world, spec) => {
      await deploy(world, "db", ORDERED);
      const [first, second, third] = podsOf(world, "db");
      report(world, first, false, [RUNNING]);
      world.cluster.pods.terminate(second);
      await world.clock.sleep(20 * MINUTE);
      cordon(world, third.spec.nodeName);
      assert.equal((await world.stack.up({ ...spec, image: "second" })).evictions.length, 0);
    }));
});

describe("a single replica that restarted long ago, and fails its probe for a moment before its drain", () => {
  it("keeps its machine if it crashes on the new image", () =>
    withoutChecker({}, async (world, spec) => {
      await deploy(world, "api", { replicas: 1 });
      const [{ metadata, spec: podSpec }] = podsOf(world, "api");
      const setReady = (isReady) => {
        const pod = podsOf(world, "api").find((each) => each.metadata.uid === metadata.uid && !isTerminating(each));
        if (pod) report(world, pod, isReady, [RESTARTED_LONG_AGO]);
      };
      setReady(true);
      cordon(world, podSpec.nodeName);
      world.delays.ready = [10_000, 10_000];
      const falter = () => {
        setReady(false);
        world.clock.after(30_000, () => setReady(true));
      };
      const faults = when(() => world.cluster.nodes.all().length > 3, falter);
      const { error } = await world.stack.up({ ...spec, image: "crashing" }, faults);
      assert.match(error.message, /CrashLoopBackOff/);
      assert.ok(world.cloud.machines.has(podSpec.nodeName));
    }));
});
