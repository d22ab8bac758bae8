// What a kubelet does to its pods by itself, which the simulated one does not.
const assert = require("node:assert/strict");
const { addPatching } = require("../hosts/simulated.js");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { CRASHED, podsOf, setUnready } = require("./scriptedPods.js");
const { deployOn, readyOf, watchFewest } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, withoutChecker } = require("./unchecked.js");
const { OUTSIDER } = require("./world/objects.js");

const IN_PLACE = { spec: { strategy: "inPlace" } };
const REBOOT = { inputs: { patch: { script: "true", reboot: true } } };
const messageOf = ({ error }) => error?.message ?? "it succeeded";

/** The pod fails with no deletion timestamp, and its controller replaces it. */
function endPod({ cluster: { pods, workloads }, clock }, pod) {
  const slot = workloads.slotOf(pod);
  slot.isDone = true;
  pods.store.put({ ...pod, status: { phase: "Failed" } });
  clock.after(50, () => {
    slot.isDone = false;
    pods.remove(pod);
  });
}

function shutDownGracefully(world) {
  const { kubelets, pods } = world.cluster;
  const stop = kubelets.stop.bind(kubelets);
  kubelets.stop = (name) => {
    for (const pod of pods.on(name)) endPod(world, pod);
    stop(name);
  };
  return addPatching(world);
}

function onEachPodAtUpgrade({ cluster: { nodes, pods } }, act) {
  const versionOf = (node) => node.status.nodeInfo.kubeletVersion;
  nodes.watchers.add(({ object: node, previous }) => {
    if (previous && versionOf(previous) !== versionOf(node)) for (const pod of pods.on(node.metadata.name)) act(pod);
  });
}

function disown({ cluster: { pods, workloads } }, pod, metadata) {
  workloads.slotOf(pod).isDone = true;
  pods.store.patch(pod.metadata.name, { metadata });
}

describe("a patch upgrade whose kubelets would reject pods that no longer match their Nodes", () => {
  async function deployMisfits(world, app) {
    const { nodes, workloads } = world.cluster;
    const label = (tier) =>
      nodes.all().map(({ metadata }) => nodes.patch(metadata.name, { metadata: { labels: { tier } } }));
    label("web");
    workloads.deploy("web", app).podSpec.nodeSelector = { tier: "web" };
    await world.clock.sleep(5 * MINUTE);
    label("other");
    onEachPodAtUpgrade(world, (pod) => endPod(world, pod));
  }

  it("costs one replica, however often it is tried", () =>
    withoutChecker(IN_PLACE, async (world, spec) => {
      await deployMisfits(world, { replicas: 3, maxUnavailable: 1 });
      for (let attempt = 0; attempt < 4; attempt++)
        assert.match(messageOf(await world.stack.up({ ...spec, version: "1.33.5" })), /node affinity/);
      assert.equal(readyOf(world, "web"), 2);
    }));

  it("stops before it costs a pod that has no controller", () =>
    withoutChecker(IN_PLACE, async (world, spec) => {
      await deployMisfits(world, { kind: "StatefulSet", replicas: 1 });
      disown(world, podsOf(world, "web")[0], { ownerReferences: [] });
      assert.match(messageOf(await world.stack.up({ ...spec, version: "1.33.5" })), /web-0: it is unmanaged/);
      assert.equal(readyOf(world, "web"), 1);
    }));
});

describe("a reboot whose graceful shutdown ends the pods that no drain moves", () => {
  const STAYING = { replicas: 3, maxUnavailable: 1, annotations: { "muster/drain": "skip" } };

  for (const app of [{ kind: "Deployment" }, { kind: "StatefulSet", volume: "local" }])
    it(`waits for the slow replacements of a ${app.kind}`, () =>
      withoutChecker({ spec: { maxUnavailable: 1 } }, async (world, spec) => {
        await deploy(world, "store", { ...STAYING, ...app });
        shutDownGracefully(world);
        world.delays.podStart = [8 * MINUTE, 8 * MINUTE];
        assertSucceeded(await world.stack.up({ ...spec, ...REBOOT }));
        assert.equal(readyOf(world, "store"), 3);
      }));

  it("does not wait for a replica that was down before", () =>
    withoutChecker({ spec: { maxUnavailable: 1 } }, async (world, spec) => {
      await deploy(world, "store", { ...STAYING, kind: "StatefulSet", limping: true });
      const { reboots } = shutDownGracefully(world);
      assertSucceeded(await world.stack.up({ ...spec, ...REBOOT }));
      assert.equal(reboots.length, 3);
    }));
});

describe("a change in place beside static pods", () => {
  async function deployStaticPods(world) {
    await deploy(world, "vip", { kind: "StatefulSet", replicas: 3 });
    for (const pod of podsOf(world, "vip")) {
      const ownerReferences = [{ apiVersion: "v1", kind: "Node", name: pod.spec.nodeName, controller: true }];
      disown(world, pod, { ownerReferences, annotations: { "kubernetes.io/config.mirror": "hash" } });
    }
  }

  for (const version of ["1.33.5", "1.34.3"])
    for (const { fate, act, cause } of [
      {
        fate: "crash",
        act: (world, pod) => setUnready(world, pod, CRASHED),
        cause: /vip-\d is not Ready.*CrashLoopBackOff/,
      },
      {
        fate: "are refused",
        act: (world, pod) => world.cluster.pods.remove(pod),
        cause: /vip-\d .*no longer runs this static pod/,
      },
      { fate: "go on running", act: () => {}, cause: /it succeeded/ },
    ])
      it(`takes a second Node to ${version} only if they run: they ${fate}`, () =>
        withoutChecker(IN_PLACE, async (world, spec) => {
          await deployStaticPods(world);
          onEachPodAtUpgrade(world, (pod) => act(world, pod));
          for (let attempt = 0; attempt < 2; attempt++)
            assert.match(messageOf(await world.stack.up({ ...spec, version })), cause);
          assert.ok(readyOf(world, "vip") >= 2);
        }));

  it("lets a patch remove them", () =>
    withoutChecker({ spec: { maxUnavailable: 1 } }, async (world, spec) => {
      await deployStaticPods(world);
      const { kubelets, pods } = world.cluster;
      addPatching(world);
      const stop = kubelets.stop.bind(kubelets);
      kubelets.stop = (name) => {
        for (const pod of pods.on(name)) pods.remove(pod);
        stop(name);
      };
      assertSucceeded(await world.stack.up({ ...spec, ...REBOOT }));
      assert.equal(readyOf(world, "vip"), 0);
    }));
});

describe("the retry of an upgrade that was killed a day before", () => {
  it("does not wait for a pod that has since moved away and crashes by itself", () =>
    withoutChecker({ ...IN_PLACE, alone: false }, async (world, spec) => {
      const { cluster, cloud, clock, stack } = world;
      for (const { name } of cloud.all()) await deployOn(world, name, `on-${name}`, { replicas: 1 });
      const upgraded = () => cloud.all().find(({ version }) => version === "1.33.5");
      const next = { ...spec, version: "1.33.5" };
      assert.ok(
        (
          await stack.up(
            next,
            when(upgraded, (run) => run.kill()),
          )
        ).killed,
      );
      await clock.sleep(24 * 60 * MINUTE);
      const bind = cluster.pods.bind.bind(cluster.pods);
      cluster.pods.bind = (pod) => bind(pod, OUTSIDER);
      cluster.workloads.crashes = (pod) => pod.spec.nodeName === OUTSIDER;
      cluster.pods.terminate(podsOf(world, `on-${upgraded().name}`)[0]);
      await clock.sleep(60 * MINUTE);
      assertSucceeded(await stack.up(next));
    }));
});

describe("a kubelet that forgets its probes' results", () => {
  it("is drained if it has all of a Service's endpoints, whose only probe is a sidecar's", () =>
    withoutChecker(IN_PLACE, async (world, spec) => {
      const { cluster, cloud } = world;
      const { store } = cluster.pods;
      const put = store.put.bind(store);
      const initContainers = [{ name: "proxy", restartPolicy: "Always", readinessProbe: {} }];
      const unprobed = (container) => ({ ...container, readinessProbe: undefined });
      store.put = (pod) =>
        put({ ...pod, spec: { ...pod.spec, initContainers, containers: pod.spec.containers.map(unprobed) } });
      await deployOn(world, cloud.all()[0].name, "web", { replicas: 2, maxUnavailable: 1 });
      cluster
        .store("Service")
        .put({ metadata: { name: "web", namespace: "default" }, spec: { selector: { app: "web" } } });
      onEachPodAtUpgrade(world, (pod) => {
        setUnready(world, pod);
        cluster.pods.resume(pod.spec.nodeName);
      });
      const fewest = watchFewest(world, "web");
      assertSucceeded(await world.stack.up({ ...spec, version: "1.33.5" }));
      assert.equal(fewest(), 1);
    }));
});

describe("a pod that its kubelet evicts while a shrink waits for it", () => {
  it("keeps its machine if it has no room elsewhere", () =>
    withoutChecker({ traits: { room: 1 } }, async (world, spec) => {
      await deploy(world, "db", { kind: "StatefulSet", replicas: 3, annotations: { "muster/drain": "wait" } });
      const awaited = () =>
        podsOf(world, "db").find((pod) => world.cluster.nodes.get(pod.spec.nodeName)?.spec.unschedulable);
      const evict = when(awaited, () => world.clock.after(MINUTE, () => endPod(world, awaited())));
      assert.match(messageOf(await world.stack.up({ ...spec, size: 2 }, evict)), /Insufficient cpu/);
      assert.equal(world.cloud.all().length, 3);
    }));
});
