// A pod that does not start on one old Node holds up the drain of the others.
const assert = require("node:assert/strict");
const { withPatientPool } = require("./outages.js");
const { MINUTE } = require("./pools.js");
const { CRASHED, podsOf } = require("./scriptedPods.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");

const BUDGETED = { replicas: 3, maxUnavailable: 1 };
const ORDERED = { kind: "StatefulSet", ordered: true, replicas: 3 };
const RUNNING = { state: { running: {} }, restartCount: 0 };
const waiting = (reason) => ({ state: { waiting: { reason } }, restartCount: 0 });

/** The pod goes down, and any of its app crashes on that machine until it has another version. */
function stick({ cluster: { pods, workloads }, cloud, clock }, pod, container = {}, phase = "Running") {
  const { name, version } = cloud.machines.get(pod.spec.nodeName);
  const crashes = workloads.crashes.bind(workloads);
  const isAlike = (other) => other.metadata.labels.app === pod.metadata.labels.app && other.spec.nodeName === name;
  workloads.crashes = (other) => (isAlike(other) && cloud.machines.get(name).version === version) || crashes(other);
  const conditions = [
    pod.status.conditions[0],
    { type: "Ready", status: "False", lastTransitionTime: clock.timestamp },
  ];
  const containerStatuses = [{ name: "main", ready: false, ...container }];
  pods.store.put({ ...pod, status: { ...pod.status, phase, conditions, containerStatuses } });
}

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

  for (const [title, replicas, minutes] of /** @type {const} */ ([
    ["has only just turned unready", [0], 1],
    ["runs, as does another unready replica", [0, 1], 20],
  ]))
    it(`is not evicted ahead of its drain if it ${title}`, () =>
      withoutChecker({}, async (world, spec) => {
        await deploy(world, "db", ORDERED);
        for (const replica of replicas) stick(world, podsOf(world, "db")[replica], RUNNING);
        await world.clock.sleep(minutes * MINUTE);
        world.cluster.nodes.patch(podsOf(world, "db")[2].spec.nodeName, { spec: { unschedulable: true } });
        const { error, evictions } = await world.stack.up({ ...spec, image: "second" });
        assert.match(error.message, /would not recreate it/);
        assert.equal(evictions.length, 0);
      }));
});
