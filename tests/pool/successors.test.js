// Pods that behave in ways which no seed draws, so these stories judge the result themselves.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("../simulation/outcome.js");
const { withPool } = require("../simulation/pools.js");
const { isHealthy, isTerminating } = require("../simulation/world/objects.js");

const withUnjudgedPool = (options, story) =>
  withPool({ alone: true, spec: { size: 1 }, apps: { api: { replicas: 1 } }, ...options }, (world, spec) => {
    world.referee.rules.length = 0;
    return story(world, spec);
  });

const isOnNewImage = ({ cloud }, pod) => (cloud.machines.get(pod.spec.nodeName)?.image ?? "first") !== "first";
const isRunning = (pod) => pod?.status.phase === "Running" && !isTerminating(pod);

function withReadiness(pod, isReady, status = {}) {
  const conditions = [pod.status.conditions[0], { type: "Ready", status: isReady ? "True" : "False" }];
  return { ...pod, status: { ...pod.status, conditions, ...status } };
}

/** Passes each write of a pod through `change`, which may drop it. Returns the way around that. */
function intercept({ cluster: { pods } }, change) {
  const put = pods.store.put.bind(pods.store);
  pods.store.put = (pod) => {
    const changed = change(pod);
    return changed ? put(changed) : pod;
  };
  return put;
}

/** Has the kubelets of the new image end a pod, which stays as an object while its ReplicaSet makes another. */
function endPods(world, status, isEnded) {
  const { workloads } = world.cluster;
  intercept(world, (pod) => {
    const slot = workloads.slotOf(pod);
    if (slot.isDone) return isTerminating(pod) && pod;
    if (!isOnNewImage(world, pod) || !isEnded(pod)) return pod;
    slot.isDone = true;
    world.clock.after(3000, () => {
      slot.app.slots.set(slot.key, { app: slot.app, key: slot.key });
      workloads.scale(slot.app, slot.app.replicas);
    });
    return withReadiness(pod, false, { containerStatuses: undefined, ...status });
  });
}

async function assertBacksOut(world, spec, cause) {
  const old = world.cloud.all();
  assert.match((await world.stack.up(spec)).error?.message ?? "it succeeded", cause);
  await world.clock.sleep(10_000);
  assert.deepEqual(world.cloud.all(), old);
  assert.ok(world.cluster.pods.on(old[0].name).some(isHealthy));
}

describe("the successor of an evicted pod", () => {
  it("is not Ready between the crashes of its sidecar", () =>
    withUnjudgedPool({}, (world, spec) => {
      const { clock, cluster } = world;
      const withSidecar = (pod, restartCount, isUp) => {
        const state = isUp ? { running: { startedAt: clock.timestamp } } : { waiting: { reason: "CrashLoopBackOff" } };
        return withReadiness(pod, isUp, { initContainerStatuses: [{ name: "proxy", restartCount, state }] });
      };
      async function crashLoop({ metadata: { name } }) {
        for (let turn = 2; turn < 40; turn++) {
          await clock.sleep(5000);
          const pod = cluster.pods.get(name);
          if (isRunning(pod)) put(withSidecar(pod, turn >> 1, turn % 2 === 0));
        }
      }
      const put = intercept(world, (pod) => {
        if (!isRunning(pod) || !isOnNewImage(world, pod) || pod.status.initContainerStatuses) return pod;
        void crashLoop(pod);
        return withSidecar(pod, 1, false);
      });
      return assertBacksOut(world, { ...spec, image: "second" }, /container proxy: .*restart count/);
    }));

  it("has not started if its kubelet has stopped it, although it exited with 0", () =>
    withUnjudgedPool({}, (world, spec) => {
      let ended = 0;
      endPods(world, { phase: "Succeeded" }, (pod) => isRunning(pod) && ended++ === 0);
      return assertBacksOut(world, { ...spec, image: "crashing" }, /CrashLoopBackOff/);
    }));

  it("is quoted, and has the canary removed, if the kubelet rejects it each time", () =>
    withUnjudgedPool({}, (world, spec) => {
      endPods(world, { phase: "Failed", message: "Pod was rejected: forbidden sysctl" }, () => true);
      return assertBacksOut(world, { ...spec, image: "second" }, /has failed on .*forbidden sysctl/);
    }));

  describe("of a Deployment whose rollout is stuck", () => {
    const withStuckRollout = (story) =>
      withUnjudgedPool({ apps: { api: { replicas: 2, revisions: 2, limping: true } } }, async (world, spec) => {
        const { cluster, cloud, clock } = world;
        const [machine] = cloud.all();
        cluster.addOutsider();
        cluster.nodes.patch(machine.name, { spec: { unschedulable: true } });
        cluster.pods.remove(cluster.pods.store.all().find((pod) => !isHealthy(pod)));
        await clock.sleep(10_000);
        cluster.store("Deployment").patch("api", { spec: { replicas: 1 } });
        intercept(world, (pod) => pod.metadata.uid && pod);
        await story(world, { ...spec, image: "second" }, machine);
      });

    it("is not the crashing pod of the next revision", () =>
      withStuckRollout(async (world, spec, machine) => {
        assert.match((await world.stack.up(spec)).error?.message ?? "it succeeded", /has not replaced the pod/);
        assert.ok(world.cloud.machines.has(machine.name));
      }));

    it("is not waited for once its ReplicaSet wants none", () =>
      withStuckRollout(async (world, spec) => {
        const { metadata } = world.cluster.pods.store.all().find(isHealthy);
        world.cluster.store("ReplicaSet").patch(metadata.ownerReferences[0].name, { spec: { replicas: 0 } });
        assertSucceeded(await world.stack.up(spec));
      }));
  });

  it("is not stood in for by a sibling that was still starting", () =>
    withUnjudgedPool({}, async (world, spec) => {
      const { cluster, cloud, clock } = world;
      const [machine] = cloud.all();
      cluster.addOutsider();
      cluster.nodes.patch(machine.name, { spec: { unschedulable: true } });
      const put = intercept(world, (pod) => (isRunning(pod) ? withReadiness(pod, false) : pod));
      const app = cluster.workloads.apps.get("api");
      cluster.workloads.scale(app, 2);
      await clock.sleep(10_000);
      const sibling = app.slots.get(1).pod;
      const up = world.stack.up({ ...spec, image: "second" });
      while (app.evictions === 0) await clock.sleep(1000);
      put(withReadiness(sibling, true));
      assert.match((await up).error?.message ?? "it succeeded", /its readiness probe does not pass/);
      assert.ok(cloud.machines.has(machine.name));
    }));
});
