// What Kubernetes means by the fields of Nodes and pods.
const OUTSIDER = "outsider";
const HOSTNAME = "kubernetes.io/hostname";
const ZONE = "topology.kubernetes.io/zone";
const OUT_OF_SERVICE = "node.kubernetes.io/out-of-service";
/** Start-up taints that an agent lifts. The first is well known. */
const AGENT_TAINTS = ["node.cilium.io/agent-not-ready", "example.com/driver-not-ready"];
const LASTING_TAINT = "example.com/never-ready";
const DEDICATED = "example.com/dedicated";

const conditionOf = (object, wanted) => object?.status.conditions?.find(({ type }) => type === wanted);
const isReady = (object) => conditionOf(object, "Ready")?.status === "True";
const isUnderPressure = (node) => conditionOf(node, "DiskPressure").status === "True";
const hasTaint = (node, key) => !!node?.spec.taints?.some((taint) => taint.key === key);
const isMaintained = (node) => !!node.metadata.annotations?.["muster/maintenance"];
const isTerminating = (pod) => !!pod.metadata.deletionTimestamp;
const isFinished = (pod) => pod.status.phase === "Succeeded";
const isUnschedulable = (pod) => pod?.status.conditions?.[0].reason === "Unschedulable";
const isHealthy = (pod) => !!pod && !isTerminating(pod) && isReady(pod);

/** The pod's toleration of this taint, if it has one. */
function tolerationOf({ tolerations }, taint) {
  return tolerations.find(
    ({ key, operator, value, effect }) =>
      (!key || key === taint.key) &&
      (!effect || effect === taint.effect) &&
      (operator === "Exists" || (value ?? "") === (taint.value ?? "")),
  );
}

/** A taint that keeps such a pod from being placed on the Node. */
function barringTaint(podSpec, node) {
  return node.spec.taints?.find((taint) => taint.effect !== "PreferNoSchedule" && !tolerationOf(podSpec, taint));
}

module.exports = {
  ...{ AGENT_TAINTS, DEDICATED, HOSTNAME, LASTING_TAINT, OUT_OF_SERVICE, OUTSIDER, ZONE },
  ...{ barringTaint, conditionOf, hasTaint, isFinished, isHealthy, isReady, isTerminating, isUnderPressure },
  ...{ isMaintained, isUnschedulable, tolerationOf },
};
