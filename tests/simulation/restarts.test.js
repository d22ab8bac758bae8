// Pods that someone restarts or scales away elsewhere, while a drain follows their siblings.
const assert = require("node:assert/strict");
const { readyLater } = require("./outages.js");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { CRASHED, onStartOnNewImage, podsOf, setUnready } = require("./scriptedPods.js");
const { deployOn, filterNodes, readyOf, watchFewest } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, errorsOfTwoRuns, hasCordon, outcomeOf, withoutChecker } = require("./unchecked.js");
const { HOSTNAME, isHealthy, OUTSIDER, ZONE } = require("./world/objects.js");

describe("a shrink that leaves a Deployment's replica no Node", () => {
  for (const isRestarted of [false, true])
    it(`stops${isRestarted ? ", although someone restarts a sibling on a Node that stays" : ""}`, () =>
      withoutChecker({ traits: { room: 1 } }, async (world, spec) => {
        const { clock, cluster, cloud, stack } = world;
        cluster.workloads.deploy("web", { replicas: 3, maxUnavailable: 1 });
        assert.equal(await readyLater(world, "web"), 3);
        if (isRestarted) clock.after(3 * MINUTE, () => cluster.pods.terminate(podsOf(world, "web").find(isHealthy)));
        const { succeeded } = await stack.up({ ...spec, size: 2 });
        assert.deepEqual(
          { succeeded: !!succeeded, ready: await readyLater(world, "web"), machines: cloud.all().length },
          { succeeded: false, ready: 3, machines: 3 },
        );
      }));
});

describe("a rollout whose zone has no capacity for a replacement", () => {
  for (const isRestarted of [false, true])
    it(`keeps the machine of a replica with a disk there${isRestarted ? ", which is starting after a restart" : ""}`, () =>
      withoutChecker({ traits: { zones: [..."abc"], room: 1 } }, async (world, spec) => {
        const { cluster, cloud, clock, stack } = world;
        cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 3, volume: "zonal", maxUnavailable: 1 });
        assert.equal(await readyLater(world, "db"), 3);
        const zoneOf = ({ spec }) => cluster.nodes.get(spec.nodeName).metadata.labels[ZONE];
        cloud.fullZones.set("c", "early");
        Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStart: [3 * MINUTE, 3 * MINUTE] });
        const restart = () => cluster.pods.terminate(podsOf(world, "db").find((pod) => zoneOf(pod) === "c"));
        // The last replacement is booting.
        const faults = when(() => isRestarted && cloud.made === 6, restart);
        const { succeeded } = await stack.up({ ...spec, image: "second" }, faults);
        await clock.sleep(10 * MINUTE);
        assert.deepEqual({ succeeded: !!succeeded, ready: readyOf(world, "db") }, { succeeded: false, ready: 3 });
      }));
});

describe("an operator's workload whose replicas Muster cannot read", () => {
  const RAY = { kind: "RayCluster", apiVersion: "ray.io/v1", replicas: 4 };

  it("moves although its autoscaler removes a replacement that has been Ready", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const { clock, cluster } = world;
      const app = cluster.workloads.deploy("workers", RAY);
      await clock.sleep(MINUTE);
      world.delays.boot = [2 * MINUTE, 2 * MINUTE];
      const scaleAway = (pod) => {
        const { key } = cluster.workloads.slotOf(pod);
        // The simulated controller drops its last slot.
        const [own, last] = [app.slots.get(key), app.slots.get(3)];
        app.slots.set(key, Object.assign(last, { key })).set(3, Object.assign(own, { key: 3 }));
        cluster.workloads.scale(app, 3);
      };
      let isFirst = true;
      onStartOnNewImage(world, (pod) => {
        if (isFirst) clock.after(MINUTE, () => scaleAway(pod));
        isFirst = false;
      });
      assert.deepEqual(await errorsOfTwoRuns(world, { ...spec, image: "second" }), [undefined, undefined]);
    }));

  for (const isDeleted of [false, true])
    it(`loses one pod at a time if the operator takes 40 s to replace one${isDeleted ? " that it has deleted" : ""}`, () =>
      withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
        const { clock, cluster, stack } = world;
        const { pods, nodes, workloads } = cluster;
        workloads.deploy("db", { kind: "Cluster", apiVersion: "db.example.com/v1", replicas: 3 });
        await clock.sleep(MINUTE);
        const put = pods.store.put.bind(pods.store);
        pods.store.put = (pod) => {
          if (pods.get(pod.metadata.name)) return put(pod);
          workloads.slotOf(pod).pod = pod;
          clock.after(70_000, () => put(pod));
          return pod;
        };
        Object.assign(world.delays, { api: [100, 200], podStop: [30_000, 30_000] });
        let fewest = Infinity;
        pods.store.watchers.add(() => (fewest = Math.min(fewest, pods.store.all().filter(isHealthy).length)));
        const restart = when(
          () => isDeleted && nodes.all().length > 1,
          () => pods.terminate(podsOf(world, "db")[0]),
        );
        assertSucceeded(await stack.up({ ...spec, image: "second" }, restart));
        assert.equal(fewest, 2);
      }));
});

describe("a restart that no drain is there to see, in a shrink that leaves a replica no Node", () => {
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

describe("a replica that always crashes, and is restarted while a sibling fails its probe", () => {
  it("is not waited for in the sibling's place", () =>
    withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
      world.cluster.addOutsider();
      await deployOn(world, OUTSIDER, "web", { replicas: 3, limping: true });
      Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStart: [3 * MINUTE, 3 * MINUTE] });
      const [, sibling, crashing] = podsOf(world, "web");
      world.clock.after(30_000, () => {
        world.cluster.pods.terminate(crashing);
        setUnready(world, sibling);
      });
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));
});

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

describe("a rollout under a Deployment that has a replica without a Node for reasons of its own", () => {
  for (const size of [1, 3])
    it(`finishes with one replica more than there are Nodes, of which one begins to crash (size ${size})`, () =>
      withoutChecker({ spec: { size } }, async (world, spec) => {
        world.cluster.addOutsider();
        await deploy(world, "web", { replicas: size + 2, apartBy: HOSTNAME });
        world.delays.boot = [MINUTE, MINUTE];
        const sibling = podsOf(world, "web").find(({ spec }) => spec.nodeName === OUTSIDER);
        world.clock.after(30_000, () => setUnready(world, sibling, CRASHED));
        assert.equal((await world.stack.up({ ...spec, image: "second" })).error?.message, undefined);
      }));
});

describe("a shrink that leaves no Node for a replica that always crashes", () => {
  it("finishes, since that one was down by itself", () =>
    withoutChecker({ spec: { size: 2 }, traits: { room: 2 } }, async (world, spec) => {
      const { cloud, cluster, stack } = world;
      await deploy(world, "web", { replicas: 3, limping: true });
      const crowded = cloud.all().find(({ name }) => cluster.pods.on(name).length === 2);
      assert.ok(!cluster.pods.on(crowded.name).every(isHealthy));
      cluster.nodes.patch(crowded.name, { spec: { unschedulable: true } });
      // The healthy pod gets the last place, as it does whenever it is evicted first.
      filterNodes(world, (pod) => cluster.workloads.slotOf(pod).key === 2 && "Insufficient cpu");
      const run = await stack.up({ ...spec, size: 1 });
      assert.deepEqual(await outcomeOf(world, run, "web"), { error: undefined, ready: 2 });
    }));
});

describe("a destroy that meets a dead machine, with room for one pod elsewhere", () => {
  it("waits for a replacement that is starting there, although the dead pod's is Pending", () =>
    withoutChecker({}, async (world) => {
      const { cloud, cluster, stack, delays } = world;
      await deploy(world, "web", { replicas: 3 });
      cluster.addOutsider(1);
      delays.podStart = [MINUTE, MINUTE];
      cloud.harm(cloud.all()[0], "stopped");
      await world.clock.sleep(MINUTE);
      const fewest = watchFewest(world, "web");
      assertSucceeded(await stack.destroy({}));
      assert.equal(fewest(), 1);
    }));
});
