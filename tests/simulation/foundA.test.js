// Ordinary situations that a pool under default settings gets wrong.
const assert = require("node:assert/strict");
const { readyLater, withPatientPool } = require("./outages.js");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { onStartOnNewImage, podsOf, setUnready } = require("./scriptedPods.js");
const { deployOn, readyOf } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { isHealthy, OUTSIDER } = require("./world/objects.js");
const { GRANTS } = require("./world/rbac.js");

const ZONE = "topology.kubernetes.io/zone";

/** The stories judge the outcome themselves, so that each failure shows the harm. */
const withoutChecker = (options, story) =>
  withPatientPool({ apps: {}, ...options }, (world, spec) => {
    world.referee.rules.length = 0;
    world.cluster.grants = GRANTS.current;
    return story(world, spec);
  });

async function errorsOfTwoRuns({ stack }, spec, faults) {
  return [await stack.up(spec, faults), await stack.up(spec)].map(({ error }) => error?.message);
}

/** The simulated volumes have no zone, so a selector stands in. */
async function deployWithDisks(world, name, zone, replicas) {
  const { workloads, nodes } = world.cluster;
  workloads.deploy(name, { kind: "StatefulSet", replicas, volume: "network" }).podSpec.nodeSelector = { [ZONE]: zone };
  await world.clock.sleep(MINUTE);
  for (const { metadata, spec } of podsOf(world, name))
    nodes.patch(spec.nodeName, { status: { volumesAttached: [{ name: `disks^${metadata.name}` }] } });
}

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
        cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 3, volume: "network", maxUnavailable: 1 });
        assert.equal(await readyLater(world, "db"), 3);
        const zoneOf = ({ spec }) => cluster.nodes.get(spec.nodeName).metadata.labels[ZONE];
        const zones = new Map(podsOf(world, "db").map((pod) => [pod.metadata.name, zoneOf(pod)]));
        const put = cluster.pods.store.put.bind(cluster.pods.store);
        cluster.pods.store.put = (pod) =>
          put({ ...pod, spec: { ...pod.spec, nodeSelector: { [ZONE]: zones.get(pod.metadata.name) } } });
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

describe("a shrink from two machines in each of two zones to three", () => {
  for (const zone of "ab")
    it(`keeps both in zone ${zone}, where two replicas with an anti-affinity have their disks`, () =>
      withoutChecker({ spec: { size: 4 }, traits: { zones: [..."ab"], room: 1 } }, async (world, spec) => {
        await deployWithDisks(world, "db", zone, 2);
        const tuned = { ...spec, maxSurge: 2 };
        assertSucceeded(await world.stack.up(tuned));
        assert.deepEqual(await errorsOfTwoRuns(world, { ...tuned, size: 3 }), [undefined, undefined]);
      }));
});

describe("a shrink by one of three machines, of which two can be drained", () => {
  const obstacles = {
    "a PodDisruptionBudget that allows no disruption": { maxUnavailable: 0 },
    "karpenter.sh/do-not-disrupt": { annotations: { "karpenter.sh/do-not-disrupt": "true" } },
  };
  for (const [obstacle, app] of Object.entries(obstacles))
    it(`spares the one whose pod has ${obstacle}`, async () => {
      for (const index of [0, 1, 2])
        await withoutChecker({ traits: { zones: ["a"] } }, async (world, spec) => {
          world.cluster.workloads.deploy("web", { replicas: 3 });
          await world.clock.sleep(MINUTE);
          await deployOn(world, world.cloud.all()[index].name, "db", { replicas: 1, ...app });
          assert.deepEqual(await errorsOfTwoRuns(world, { ...spec, size: 2 }), [undefined, undefined]);
        });
    });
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

describe("a preemption on another pool's Node, by a pod that no drain has moved", () => {
  it("does not stop a rollout whose pods have no higher priority than the victim", () =>
    withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
      const { clock, cluster } = world;
      const { pods, workloads } = cluster;
      const db = workloads.deploy("db", { kind: "StatefulSet", replicas: 1 });
      await clock.sleep(MINUTE);
      cluster.addOutsider(1);
      cluster.nodes.patch(OUTSIDER, { metadata: { labels: { "example.com/gpu": "yes" } } });
      const training = workloads.deploy("training", { replicas: 1, unplaceable: true });
      assert.equal(await readyLater(world, "training"), 1);
      world.delays.podStop = [20_000, 20_000];
      workloads.deploy("inference", { replicas: 0, unplaceable: true }).podSpec.priority = 1000;
      const preempt = () => {
        workloads.scale(workloads.apps.get("inference"), 1);
        clock.after(1000, markVictim);
      };
      const markVictim = () => {
        const [{ metadata, status }] = workloads.podsOf(training);
        const mark = { type: "DisruptionTarget", status: "True", reason: "PreemptionByScheduler" };
        pods.terminate(pods.store.patch(metadata.name, { status: { conditions: [...status.conditions, mark] } }));
      };
      const faults = when(() => db.evictions > 0, preempt);
      assert.deepEqual(await errorsOfTwoRuns(world, { ...spec, image: "second" }, faults), [undefined, undefined]);
    }));
});

describe("an evicted Job", () => {
  it("does not stop the run when its replacement has done its work, and a proxy container keeps it running", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const { clock, cluster, cloud } = world;
      await deployOn(world, cloud.all()[1].name, "backup", { kind: "Job", replicas: 1 });
      world.delays.boot = [2 * MINUTE, 2 * MINUTE];
      const completed = { state: { terminated: { exitCode: 0, reason: "Completed" } }, restartCount: 0 };
      onStartOnNewImage(world, ({ metadata }) =>
        clock.after(MINUTE, () => setUnready(world, cluster.pods.get(metadata.name), completed)),
      );
      assert.deepEqual(await errorsOfTwoRuns(world, { ...spec, image: "second" }), [undefined, undefined]);
    }));

  it("is owed no replacement for an index that has used up backoffLimitPerIndex", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const { clock, cluster } = world;
      const app = cluster.workloads.deploy("shards", { kind: "Job", replicas: 2 });
      const jobs = cluster.store("Job");
      jobs.patch("shards", { spec: { completionMode: "Indexed", backoffLimitPerIndex: 0 } });
      await clock.sleep(MINUTE);
      const terminate = cluster.pods.terminate.bind(cluster.pods);
      cluster.pods.terminate = (pod, grace) => {
        cluster.workloads.slotOf(pod).isDone = true;
        const failed = [...app.slots.values()].filter(({ isDone }) => isDone).map(({ key }) => key);
        const conditions = failed.length === 2 ? [{ type: "Failed", status: "True" }] : [];
        jobs.patch("shards", { status: { failedIndexes: failed.join(), failed: failed.length, conditions } });
        terminate(pod, grace);
      };
      assert.deepEqual(await errorsOfTwoRuns(world, { ...spec, image: "second" }), [undefined, undefined]);
    }));
});

describe("a replacement that is Ready on the new image for a minute, and then fails its readiness probe", () => {
  for (const replicas of [1, 2])
    it(`returns to an old Node when the run fails, as one of ${replicas}`, () =>
      withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
        const { clock, cluster, cloud, stack } = world;
        await deployOn(world, cloud.all()[1].name, "web", { replicas });
        world.delays.boot = [2 * MINUTE, 2 * MINUTE];
        onStartOnNewImage(world, ({ metadata }) =>
          clock.after(MINUTE, () => setUnready(world, cluster.pods.get(metadata.name))),
        );
        const { succeeded } = await stack.up({ ...spec, image: "second" });
        assert.deepEqual(
          { succeeded: !!succeeded, ready: await readyLater(world, "web") },
          { succeeded: false, ready: replicas },
        );
      }));
});
