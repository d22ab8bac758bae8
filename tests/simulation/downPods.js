// Pods that a story takes down, as a kubelet would report them.
const RUNNING = { state: { running: {} }, restartCount: 0 };

function report(
  { cluster: { pods }, clock },
  pod,
  isReady,
  containers,
  phase = "Running",
  initContainerStatuses = undefined,
) {
  const ready = { type: "Ready", status: isReady ? "True" : "False", lastTransitionTime: clock.timestamp };
  const containerStatuses = containers.map((container) => ({ name: "main", ready: isReady, ...container }));
  const conditions = [pod.status.conditions[0], ready];
  pods.store.put({ ...pod, status: { ...pod.status, phase, conditions, containerStatuses, initContainerStatuses } });
}

/** The pod goes down, and any of its app crashes on that machine until it has another version. */
function stick(world, pod, container = {}, phase = "Running") {
  const { cluster, cloud } = world;
  const { name, version } = cloud.machines.get(pod.spec.nodeName);
  const crashes = cluster.workloads.crashes.bind(cluster.workloads);
  const isAlike = (other) => other.metadata.labels.app === pod.metadata.labels.app && other.spec.nodeName === name;
  cluster.workloads.crashes = (other) =>
    (isAlike(other) && cloud.machines.get(name).version === version) || crashes(other);
  report(world, pod, false, [container], phase);
}

const cordon = ({ cluster }, name) => cluster.nodes.patch(name, { spec: { unschedulable: true } });

module.exports = { cordon, report, RUNNING, stick };
