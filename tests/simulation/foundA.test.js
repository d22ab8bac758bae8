// Stock-outs, restarts and shrinks that a pool gets wrong.
const assert = require("node:assert/strict");
const { MINUTE } = require("./pools.js");
const { podsOf } = require("./scriptedPods.js");
const { deployOn, readyOf } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");
const { isHealthy, OUTSIDER, ZONE } = require("./world/objects.js");

const THREE_ZONES = { zones: [..."abc"] };

async function assertStopped(world, { succeeded }, app, ready) {
  await world.clock.sleep(10 * MINUTE);
  assert.deepEqual({ succeeded: !!succeeded, ready: readyOf(world, app) }, { succeeded: false, ready });
}

/** As under node pressure: the pod exits with 0 and stays, and its ReplicaSet makes another. */
function stopByKubelet({ cluster: { pods, workloads } }, pod) {
  const slotOf = workloads.slotOf.bind(workloads);
  const slot = slotOf(pod);
  const ended = { app: slot.app, key: slot.key, isDone: true };
  workloads.slotOf = (other) => (other.metadata.uid === pod.metadata.uid ? ended : slotOf(other));
  slot.pod = undefined;
  const conditions = [pod.status.conditions[0], { type: "Ready", status: "False" }];
  pods.store.put({ ...pod, status: { phase: "Succeeded", reason: "Evicted", conditions } });
  workloads.scale(slot.app, slot.app.replicas);
}

describe("a replica that is starting anew when its Node is drained, and has no room on the new image", () => {
  const ends = {
    "someone has deleted": (world, pod) => world.cluster.pods.terminate(pod),
    "its kubelet has evicted": stopByKubelet,
  };
  for (const [how, end] of Object.entries(ends))
    it(`stops the run if ${how} the pod before it`, () =>
      withoutChecker({ spec: { size: 1 }, traits: { room: 1 } }, async (world, spec) => {
        world.cluster.addOutsider(1);
        await deploy(world, "web", { replicas: 2 });
        Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStart: [MINUTE, MINUTE] });
        const pod = podsOf(world, "web").find(({ spec }) => spec.nodeName !== OUTSIDER);
        world.clock.after(30_000, () => end(world, pod));
        await assertStopped(world, await world.stack.up({ ...spec, image: "tiny" }), "web", 2);
      }));
});

describe("a rollout without surge, when a zone with a disk has no capacity for a while", () => {
  for (const zone of "abc")
    it(`is finished by a retry once ${zone} has capacity again`, () =>
      withoutChecker({ spec: { maxSurge: 0, maxUnavailable: 1 }, traits: THREE_ZONES }, async (world, spec) => {
        const db = world.cluster.workloads.deploy("db", { kind: "StatefulSet", volume: "zonal", replicas: 1 });
        db.podSpec.nodeSelector = { [ZONE]: zone };
        await deploy(world, "web", { replicas: 6, maxUnavailable: 1 });
        world.delays.boot = [MINUTE, MINUTE];
        world.cloud.fullZones.set(zone, "early");
        const next = { ...spec, image: "second" };
        await world.stack.up(next);
        world.cloud.fullZones.clear();
        await world.clock.sleep(10 * MINUTE);
        assert.deepEqual(await outcomeOf(world, await world.stack.up(next), "db"), { error: undefined, ready: 1 });
      }));
});

describe("a shrink that leaves a replica no Node, with a restart between a kill and the retry", () => {
  async function assertRetryStops(world, spec) {
    const { clock, cluster, stack } = world;
    clock.after(2 * MINUTE, () => stack.runs.at(-1).kill());
    assert.ok((await stack.up({ ...spec, size: 2 })).killed, "the first run waits for the replica");
    cluster.pods.terminate(podsOf(world, "web").find(isHealthy));
    await clock.sleep(2 * MINUTE);
    await assertStopped(world, await stack.up({ ...spec, size: 2 }), "web", 3);
  }

  it("stops although a sibling was still starting when the first run began", () =>
    withoutChecker({ traits: { room: 1 } }, async (world, spec) => {
      await deploy(world, "web", { replicas: 3 });
      world.cluster.pods.terminate(podsOf(world, "web").at(-1));
      await world.clock.sleep(5000);
      await assertRetryStops(world, spec);
    }));

  it("stops although a sibling on another pool's Node always crashes", () =>
    withoutChecker({ traits: { room: 1 } }, async (world, spec) => {
      world.cluster.addOutsider(1);
      await deploy(world, "web", { replicas: 4, limping: true });
      await assertRetryStops(world, spec);
    }));
});

describe("a shrink from two machines to one, of which one can go without harm", () => {
  const managedFields = [{ manager: "kubectl-label", fieldsV1: { "f:metadata": { "f:labels": { "f:team": {} } } } }];
  const annotations = { "karpenter.sh/do-not-disrupt": "true" };

  it("spares a long Job with do-not-disrupt, although the other Node has a label that nothing selects", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const [labelled, other] = world.cloud.all().map(({ name }) => name);
      world.cluster.nodes.patch(labelled, { metadata: { labels: { team: "blue" }, managedFields } });
      await deployOn(world, other, "training", { kind: "Job", replicas: 1, runsForMs: 360 * MINUTE, annotations });
      assert.equal((await world.stack.up({ ...spec, size: 1 })).error?.message, undefined);
    }));

  it("takes the Node of the crashing replica, which its PodDisruptionBudget lets go", async () => {
    for (const index of [0, 1])
      await withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
        const { nodes, workloads } = world.cluster;
        const { name } = world.cloud.all()[index];
        await deployOn(world, name, "db", { replicas: 1, maxUnavailable: 1 });
        nodes.patch(name, { spec: { unschedulable: true } });
        workloads.scale(Object.assign(workloads.apps.get("db"), { limping: true }), 2);
        await world.clock.sleep(5 * MINUTE);
        nodes.patch(name, { spec: { unschedulable: false } });
        const run = await world.stack.up({ ...spec, size: 1 });
        assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 1 });
      });
  });
});
