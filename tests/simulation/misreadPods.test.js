// Pods whose state is easy to misread, as a reason to stop a run or as a reason to go on.
const assert = require("node:assert/strict");
const { readyLater } = require("./outages.js");
const { MINUTE } = require("./pools.js");
const { isOnNewImage, onStartOnNewImage, podsOf, setUnready } = require("./scriptedPods.js");
const { deployOn } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, errorsOfTwoRuns, outcomeOf, withoutChecker } = require("./unchecked.js");
const { HOSTNAME, isHealthy, OUTSIDER } = require("./world/objects.js");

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

describe("an evicted Job with a second container that exits with 0", () => {
  for (const minutes of [0, 3])
    it(`stops the run when its main container crashes on the new image, after an image pull of ${minutes} minutes`, () =>
      withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
        const { clock, cluster } = world;
        const { store } = cluster.pods;
        await deploy(world, "training", { kind: "Job", replicas: 1 });
        world.delays.podStart = [minutes * MINUTE + 100, minutes * MINUTE + 100];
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
        await clock.sleep(10 * MINUTE);
        assert.deepEqual(
          { succeeded: !!succeeded, ready: await readyLater(world, "training") },
          { succeeded: false, ready: 1 },
        );
      }));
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

describe("a Deployment with one replica more than there are Nodes for", () => {
  it("does not stop the retry of a rollout that was killed while a replacement was starting", () =>
    withoutChecker({}, async (world, spec) => {
      const app = await deploy(world, "web", { replicas: 4, apartBy: HOSTNAME });
      Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStop: [10_000, 10_000] });
      const next = { ...spec, image: "second" };
      const kill = when(
        () => app.evictions >= 2,
        (run) => world.clock.after(70_000, () => run.kill()),
      );
      await world.stack.up(next, kill);
      await world.clock.sleep(MINUTE);
      assert.deepEqual(await outcomeOf(world, await world.stack.up(next), "web"), { error: undefined, ready: 3 });
    }));
});
