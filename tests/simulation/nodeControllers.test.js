// What the scheduler, the DaemonSet controller and a cloud controller do beyond the simulated ones.
const assert = require("node:assert/strict");
const { stick } = require("./downPods.js");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { CRASHED, podsOf } = require("./scriptedPods.js");
const { appOf, deployOn, watchFewest } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, withoutChecker } = require("./unchecked.js");
const { isHealthy, isTerminating, OUTSIDER, ZONE } = require("./world/objects.js");

const isRefused = (pod) => pod.status.conditions?.[0].reason === "Unschedulable";

function preemptPod({ cluster: { pods } }, { metadata, status }) {
  const mark = { type: "DisruptionTarget", status: "True", reason: "PreemptionByScheduler" };
  pods.terminate(pods.store.patch(metadata.name, { status: { conditions: [...status.conditions, mark] } }));
}

/** A pod is bound no sooner than `ms` after `hold` is called for it. */
function delayBinding({ cluster: { pods, scheduler }, clock }, ms, onBind = undefined) {
  const heldUntil = new Map();
  const hold = ({ metadata: { uid } }) => {
    if (heldUntil.has(uid)) return false;
    heldUntil.set(uid, clock.now() + ms);
    clock.after(ms + 1, () => scheduler.wake());
    return true;
  };
  const bind = pods.bind.bind(pods);
  pods.bind = (pod, nodeName) => {
    onBind?.(pod, hold);
    if (clock.now() >= (heldUntil.get(pod.metadata.uid) ?? 0)) bind(pod, nodeName);
  };
  return hold;
}

describe("a strict zone spread, where a cloud controller restores the zone label from its twin", () => {
  const TWIN = "failure-domain.beta.kubernetes.io/zone";

  function runCloudController({ cluster: { nodes }, clock }) {
    const labelsOf = (name) => nodes.get(name)?.metadata.labels ?? {};
    const label = (name, key, value) => nodes.patch(name, { metadata: { labels: { [key]: value } } });
    for (const { metadata } of nodes.all()) label(metadata.name, TWIN, metadata.labels[ZONE]);
    const restore = (name) => labelsOf(name)[TWIN] && !labelsOf(name)[ZONE] && label(name, ZONE, labelsOf(name)[TWIN]);
    nodes.watchers.add(({ object }) => clock.after(20, () => restore(object.metadata.name)));
  }

  for (const change of [{ size: 2 }, { strategy: "inPlace", version: "1.34.3" }, { maxSurge: 0, image: "second" }])
    it(`does not stall ${JSON.stringify(change)}`, () =>
      withoutChecker({ traits: { zones: ["a", "b", "c"] } }, async (world, spec) => {
        const { pods, nodes } = world.cluster;
        runCloudController(world);
        // The real scheduler backs off for a second.
        const hold = delayBinding(world, 1000);
        pods.store.watchers.add(({ object: pod }) => isRefused(pod) && hold(pod));
        await deploy(world, "api", { replicas: 6, maxUnavailable: 1, spreadBy: ZONE });
        assertSucceeded(await world.stack.up({ ...spec, ...change }));
        if ("strategy" in change) for (const { metadata } of nodes.all()) assert.ok(metadata.labels[TWIN]);
      }));
});

describe("a replacement whose first bind fails", () => {
  for (const change of [
    { strategy: "inPlace", version: "1.34.3" },
    { maxSurge: 0, image: "second" },
  ])
    it(`is no reason to exceed drain.maxUnavailable with ${JSON.stringify(change)}`, () =>
      withoutChecker({}, async (world, spec) => {
        await deployOn(world, world.cloud.all()[0].name, "web", { replicas: 4 });
        const conditions = [{ type: "PodScheduled", status: "False", reason: "SchedulerError", message: "conflict" }];
        const fail = (pod) => world.cluster.pods.store.put({ ...pod, status: { phase: "Pending", conditions } });
        delayBinding(world, 8000, (pod, hold) => hold(pod) && fail(pod));
        const fewest = watchFewest(world, "web");
        assertSucceeded(await world.stack.up({ ...spec, ...change }));
        assert.equal(fewest(), 3);
      }));
});

describe("moved pods that preempt others", () => {
  /** Each Node is full, with two pods of `web` and one of `logs`, which has a lower priority. */
  async function fill(world, logs) {
    const { pods, nodes, workloads } = world.cluster;
    workloads.deploy("logs", logs).podSpec.containers[0].resources.requests.cpu = "1000m";
    await world.clock.sleep(MINUTE);
    workloads.deploy("web", { replicas: 6 }).podSpec.priority = 1000;
    await world.clock.sleep(5 * MINUTE);
    const preempt = () => {
      const victim = podsOf(world, "logs").find(
        (pod) => isHealthy(pod) && !nodes.get(pod.spec.nodeName).spec.unschedulable,
      );
      if (victim) preemptPod(world, victim);
    };
    const seen = new Set();
    pods.store.watchers.add(({ object: pod }) => {
      if (appOf(pod) !== "web" || !isRefused(pod) || seen.has(pod.metadata.uid)) return;
      seen.add(pod.metadata.uid);
      world.clock.after(200, preempt);
    });
  }

  it("keep a shrink's machine, in a retry too, until a DaemonSet's pods run again", () =>
    withoutChecker({ traits: { room: 3 } }, async (world, spec) => {
      await fill(world, { kind: "DaemonSet" });
      for (let attempt = 0; attempt < 2; attempt++) {
        const { error } = await world.stack.up({ ...spec, size: 2 });
        assert.match(
          error?.message ?? "it succeeded",
          /DaemonSet default\/logs was preempted on workers-\w+ for a pod from/,
        );
        assert.equal(world.cloud.all().length, 3);
      }
      world.cluster.workloads.scale(world.cluster.workloads.apps.get("web"), 0);
      assertSucceeded(await world.stack.up({ ...spec, size: 2 }));
    }));

  it("keep a shrink's machine in the retry of a run that was killed while their victims stopped", () =>
    withoutChecker({ traits: { room: 3 } }, async (world, spec) => {
      const { clock, stack } = world;
      await fill(world, { kind: "DaemonSet" });
      world.delays.podStop = [30_000, 30_000];
      clock.after(20_000, () => stack.runs.at(-1).kill());
      assert.ok((await stack.up({ ...spec, size: 2 })).killed);
      await clock.sleep(5 * MINUTE);
      const { error } = await stack.up({ ...spec, size: 2 });
      assert.match(error?.message ?? "it succeeded", /DaemonSet default\/logs was preempted/);
      assert.equal(world.cloud.all().length, 3);
    }));

  it("are not blamed when that DaemonSet has its pods back, and later crashes by itself", () =>
    withoutChecker({ traits: { room: 3 } }, async (world, spec) => {
      const { workloads } = world.cluster;
      await fill(world, { kind: "DaemonSet" });
      assert.ok((await world.stack.up({ ...spec, size: 2 })).error);
      workloads.scale(workloads.apps.get("web"), 0);
      await world.clock.sleep(5 * MINUTE);
      assertSucceeded(await world.stack.up(spec));
      for (const pod of podsOf(world, "logs")) stick(world, pod, CRASHED);
      await world.clock.sleep(30 * MINUTE);
      assertSucceeded(await world.stack.up({ ...spec, size: 2 }));
    }));

  it("draw only a warning in an interruption, so that the next notice is served", () =>
    withoutChecker({ traits: { room: 3 } }, async (world) => {
      const { cloud } = world;
      await fill(world, { kind: "DaemonSet" });
      world.delays.boot = [MINUTE, MINUTE];
      const [{ name }] = cloud.all();
      const open = cloud.provider.bind(cloud);
      const notices = async () => (cloud.machines.has(name) ? [{ machine: name, kind: "interruption" }] : []);
      cloud.provider = (config, run) => ({ ...open(config, run), notices });
      const repair = await world.stack.repair();
      assertSucceeded(repair);
      assert.match(repair.warnings.join("\n"), /DaemonSet default\/logs was preempted/);
    }));

  it("do not hold up the revert of that shrink", () =>
    withoutChecker({ traits: { room: 3 } }, async (world, spec) => {
      await fill(world, { kind: "DaemonSet" });
      await world.stack.up({ ...spec, size: 2 });
      assertSucceeded(await world.stack.up(spec));
    }));

  it("draw a warning if those have no controller", () =>
    withoutChecker(
      { traits: { room: 3 }, spec: { drain: { timeout: "15m", evictUnmanaged: true } } },
      async (world, spec) => {
        const { pods, workloads } = world.cluster;
        await fill(world, { kind: "StatefulSet", replicas: 3 });
        for (const pod of podsOf(world, "logs")) {
          workloads.slotOf(pod).isDone = true;
          pods.store.patch(pod.metadata.name, { metadata: { ownerReferences: [] } });
        }
        const { warnings } = await world.stack.up({ ...spec, size: 2 });
        assert.match(warnings.join("\n"), /preempted for moved ones, and have no controller.*default\/logs-/);
      },
    ));
});

describe("a rollout without surge beside a DaemonSet whose own update is stuck", () => {
  for (const broken of [0, 1])
    it(`does not succeed with no Ready pod left, the broken one being on Node ${broken}`, () =>
      withoutChecker({ spec: { size: 2, maxSurge: 0 } }, async (world, spec) => {
        const { pods, workloads, nodes } = world.cluster;
        await deploy(world, "agent", { kind: "DaemonSet" });
        const sound = new Set(podsOf(world, "agent").map(({ metadata }) => metadata.uid));
        workloads.crashes = ({ metadata }) => !sound.has(metadata.uid);
        pods.terminate(podsOf(world, "agent")[broken]);
        await world.clock.sleep(5 * MINUTE);
        // The update goes on as soon as every Node's pod is available.
        const update = () => {
          const live = podsOf(world, "agent").filter((pod) => nodes.get(pod.spec.nodeName));
          const isAvailable = (pod) => sound.has(pod.metadata.uid) && !isTerminating(pod);
          if (live[0] && live.length === nodes.all().length && live.every(isAvailable)) pods.terminate(live[0]);
        };
        pods.store.watchers.add(() => world.clock.after(100, update));
        world.delays.boot = [90_000, 90_000];
        const { error } = await world.stack.up({ ...spec, image: "second" });
        assert.match(error?.message ?? "it succeeded", /DaemonSet default\/agent has no Ready pod left/);
      }));
});

describe("a DaemonSet that loses its pod on a Node outside the pool during a rollout", () => {
  const isOutside = (pod) => pod.spec.nodeName === OUTSIDER;

  it("does not stop it if someone else's pod has preempted that one", () =>
    withoutChecker({ alone: false }, async (world, spec) => {
      const { cluster, clock } = world;
      await deploy(world, "logs", { kind: "DaemonSet", tolerates: "all" });
      cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 3 }).podSpec.priority = 1000;
      await clock.sleep(5 * MINUTE);
      world.delays.podStop = [30_000, 30_000];
      cluster.workloads.crashes = isOutside;
      const isMoving = () => podsOf(world, "db").some(isTerminating);
      const preempt = () => clock.after(5000, () => preemptPod(world, podsOf(world, "logs").find(isOutside)));
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }, when(isMoving, preempt)));
    }));

  it("does not stop it if it never ran anywhere else", () =>
    withoutChecker({ alone: false }, async (world, spec) => {
      world.cluster.workloads.crashes = (pod) => appOf(pod) === "gpu" && !isOutside(pod);
      await deploy(world, "gpu", { kind: "DaemonSet", tolerates: "all" });
      world.delays.boot = [90_000, 90_000];
      world.clock.after(2 * MINUTE, () => world.cluster.nodes.remove(OUTSIDER));
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));
});
