// For stories in which pods do what the simulated ones do not.
const { timestampOf } = require("./world/clock.js");
const { isHealthy } = require("./world/objects.js");

const podsOf = ({ cluster: { workloads } }, app) => workloads.podsOf(workloads.apps.get(app));
const isOnNewImage = ({ cloud }, pod) => cloud.machines.get(pod?.spec.nodeName)?.image === "second";

/** @param {object} container */
function setUnready({ cluster }, pod, container = { state: { running: {} }, restartCount: 0 }) {
  const conditions = [pod.status.conditions[0], { type: "Ready", status: "False" }];
  const containerStatuses = [{ name: "main", ready: false, ...container }];
  cluster.pods.store.put({ ...pod, status: { ...pod.status, conditions, containerStatuses } });
}

/** Calls back once for each pod that turns Ready on the new image. */
function onStartOnNewImage(world, act) {
  const seen = new Set();
  world.cluster.pods.store.watchers.add(({ object: pod }) => {
    if (!isHealthy(pod) || !isOnNewImage(world, pod) || seen.has(pod.metadata.uid)) return;
    seen.add(pod.metadata.uid);
    act(pod);
  });
}

const CRASHED = { state: { waiting: { reason: "CrashLoopBackOff" } }, restartCount: 1 };

/** Pods crash under a kubelet of this version, also those that ran before its upgrade. */
function crashOnVersion(world, version) {
  const { cluster, cloud } = world;
  const isAt = (node) => node?.status.nodeInfo.kubeletVersion === `v${version}`;
  cluster.workloads.crashes = (pod) => cloud.machines.get(pod.spec.nodeName).version === version;
  cluster.nodes.watchers.add(({ object: node, previous }) => {
    if (isAt(node) && !isAt(previous))
      for (const pod of cluster.pods.on(node.metadata.name)) setUnready(world, pod, CRASHED);
  });
}

/** Each pod stays Ready, and by its kubelet's clock its container has run since `startedAt`. */
function reportRestarts(world, app, restartCount, startedAt) {
  const state = { running: { startedAt: timestampOf(startedAt) } };
  const containerStatuses = [{ name: "main", ready: true, restartCount, state }];
  for (const { metadata } of podsOf(world, app))
    world.cluster.pods.store.patch(metadata.name, { status: { containerStatuses } });
}

module.exports = { reportRestarts, CRASHED, crashOnVersion, isOnNewImage, onStartOnNewImage, podsOf, setUnready };
