// A pod that does not start on one old Node holds up the drain of the others.
const assert = require("node:assert/strict");
const { cordon, report, RUNNING, stick } = require("./downPods.js");
const { withPatientPool } = require("./outages.js");
const { MINUTE } = require("./pools.js");
const { CRASHED, podsOf } = require("./scriptedPods.js");
const { deployOn, watchFewest } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");
const { DEDICATED, isTerminating, ZONE } = require("./world/objects.js");

const BUDGETED = { replicas: 3, maxUnavailable: 1 };
const ORDERED = { kind: "StatefulSet", ordered: true, replicas: 3 };
const LOOPING = { ...CRASHED, restartCount: 3 };
const RESTARTED_LONG_AGO = { state: { running: { startedAt: "2020-01-01T00:00:00Z" } }, restartCount: 3 };
const waiting = (reason) => ({ state: { waiting: { reason } }, restartCount: 0 });
const onCanary = (world, action) => when(() => world.cluster.nodes.all().length > 3, action);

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
        if (app !== ORDERED || container !== RUNNING)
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
            stick(world, podsOf(world, "db")[replica], LOOPING);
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
      stick(world, podsOf(world, "db")[0], LOOPING);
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
        stick(world, pod, LOOPING);
      }
      const run = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual(await outcomeOf(world, run, "app0"), { error: undefined, ready: 3 });
    }));

  it("takes no later replica down if it does not start on the new Node either", () =>
    withPatientPool({ apps: {} }, async (world, spec) => {
      await deploy(world, "db", ORDERED);
      stick(world, podsOf(world, "db")[0], LOOPING);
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
    "has only just crashed": { replicas: [0], containers: [CRASHED], minutes: 0 },
    "runs, and may count towards a quorum": { replicas: [0], containers: [RUNNING], minutes: 20 },
    "runs an init container": { replicas: [0], containers: [waiting("PodInitializing")], init: [RUNNING], minutes: 20 },
    "runs beside a crashing sidecar": {
      replicas: [0],
      containers: [
        { ...RUNNING, ready: true },
        { ...CRASHED, name: "exporter" },
      ],
      minutes: 20,
    },
  };
  for (const [title, { replicas, containers, init, minutes }] of Object.entries(UNSPARED))
    it(`is not evicted ahead of its drain if it ${title}`, () =>
      withoutChecker({}, async (world, spec) => {
        await deploy(world, "db", ORDERED);
        for (const replica of replicas)
          report(world, podsOf(world, "db")[replica], false, containers, init && "Pending", init);
        await world.clock.sleep(minutes * MINUTE);
        world.delays.boot = [10_000, 10_000];
        cordon(world, podsOf(world, "db")[2].spec.nodeName);
        const { error, evictions } = await world.stack.up({ ...spec, image: "second" });
        assert.match(error.message, /would not recreate it/);
        assert.equal(evictions.length, 0);
      }));

  it("is not evicted ahead of its drain behind an earlier replica that stays down", () =>
    withoutChecker({}, async (world, spec) => {
      await deploy(world, "db", ORDERED);
      const [first, second, third] = podsOf(world, "db");
      world.cluster.workloads.crashes = ({ metadata }) => metadata.name === "db-0";
      for (const pod of [first, second]) report(world, pod, false, [CRASHED]);
      world.clock.after(MINUTE, () => world.cluster.pods.resume(second.spec.nodeName));
      cordon(world, third.spec.nodeName);
      assert.equal((await outcomeOf(world, await world.stack.up({ ...spec, image: "second" }), "db")).ready, 2);
    }));

  it("stays on a cordoned Node if it has a zonal disk, since it could not come back", async () => {
    for (const replica of [0, 1, 2])
      await withoutChecker(ZONES, async (world, spec) => {
        await deploy(world, "db", { ...BUDGETED, kind: "StatefulSet", volume: "zonal" });
        for (const { name } of world.cloud.all()) cordon(world, name);
        const pod = podsOf(world, "db")[replica];
        const crash = () => {
          report(world, pod, false, [LOOPING]);
          world.clock.after(MINUTE, () => world.cluster.pods.resume(pod.spec.nodeName));
        };
        const run = await world.stack.up({ ...spec, image: "second" }, onCanary(world, crash));
        assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
      });
  });

  const GATES = {
    "hooks.beforeDrain refuses": {
      inputs: { hookCode: `exports.handler = () => ({ beforeDrain: () => Promise.reject(new Error("no backup")) });` },
      error: /no backup/,
    },
    "a check fails once the canary has joined": {
      rollout: { checks: [{ name: "errors", prometheus: { url: "http://prometheus.invalid", query: "e", max: 0 } }] },
      error: /"errors" failed/,
    },
  };
  for (const [title, { error, ...gate }] of Object.entries(GATES))
    it(`stays if ${title}`, () =>
      withoutChecker({}, async (world, spec) => {
        await deploy(world, "db", BUDGETED);
        const [first, , third] = podsOf(world, "db");
        stick(world, first, LOOPING);
        cordon(world, third.spec.nodeName);
        const faults = onCanary(world, () => (world.monitoring.failingUntil = Infinity));
        const run = await world.stack.up({ ...spec, image: "second", ...gate }, faults);
        assert.match(run.error.message, error);
        assert.equal(world.cluster.workloads.apps.get("db").evictions, 0);
      }));

  it("does not draw the first drain to its zone while the canary boots in another", () =>
    withoutChecker(ZONES, async (world, spec) => {
      const { name } = world.cloud.all().find(({ placement }) => placement.zone === "c");
      await deploy(world, "cache", { kind: "StatefulSet", replicas: 3 });
      await deployOn(world, name, "db", { kind: "StatefulSet", replicas: 1, volume: "zonal" });
      const pod = podsOf(world, "cache").find((each) => each.spec.nodeName === name);
      world.delays.boot = [5 * MINUTE, 5 * MINUTE];
      world.clock.after(2 * MINUTE, () => stick(world, pod, LOOPING));
      assert.equal((await world.stack.up({ ...spec, image: "second" })).error?.message, undefined);
      assert.equal(world.cluster.workloads.apps.get("db").evictions, 1);
    }));

  it("does not draw a shrink to its Node, if it would not be recreated", async () => {
    for (const at of [0, 1, 2])
      await withoutChecker({}, async (world, spec) => {
        const { name } = world.cloud.all()[at];
        await deployOn(world, name, "db", ORDERED);
        const [first, second] = podsOf(world, "db");
        world.cluster.workloads.crashes = ({ metadata }) => metadata.name === "db-0";
        for (const pod of [first, second]) report(world, pod, false, [CRASHED]);
        assert.equal((await world.stack.up({ ...spec, size: 2 })).error?.message, undefined);
        assert.ok(world.cloud.machines.has(name));
      });
  });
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
      const { error } = await world.stack.up({ ...spec, image: "crashing" }, onCanary(world, falter));
      assert.match(error.message, /CrashLoopBackOff/);
      assert.ok(world.cloud.machines.has(podSpec.nodeName));
    }));
});

describe("a pod that goes down just before its drain, and would be back in a moment", () => {
  const goDown = (world, pod, container) => () => {
    report(world, pod, false, [container]);
    world.clock.after(20_000, () => world.cluster.pods.resume(pod.spec.nodeName));
  };

  it("keeps its machine if it is a single replica that crashes on the new image", () =>
    withoutChecker({}, async (world, spec) => {
      await deploy(world, "api", { replicas: 1 });
      const [pod] = podsOf(world, "api");
      cordon(world, pod.spec.nodeName);
      const run = await world.stack.up({ ...spec, image: "crashing" }, onCanary(world, goDown(world, pod, CRASHED)));
      assert.match(run.error.message, /CrashLoopBackOff/);
      assert.ok(world.cloud.machines.has(pod.spec.nodeName));
    }));

  for (const [how, container] of Object.entries({ "fails its probe": RUNNING, crashes: CRASHED }))
    it(`is not evicted behind an earlier replica that is down, if it ${how}`, () =>
      withoutChecker({}, async (world, spec) => {
        await deploy(world, "db", ORDERED);
        const [first, second] = podsOf(world, "db");
        world.cluster.workloads.crashes = ({ metadata }) => metadata.name === "db-0";
        report(world, first, false, [CRASHED]);
        cordon(world, second.spec.nodeName);
        const faults = onCanary(world, goDown(world, second, container));
        assert.equal(
          (await outcomeOf(world, await world.stack.up({ ...spec, image: "second" }, faults), "db")).ready,
          2,
        );
      }));
});
