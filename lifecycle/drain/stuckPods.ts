// Pods that do not start where they are, and that their workloads can do without.
import type { V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { comesBefore, ordinalOf, workloadOf } from "./controllers.js";
import { isDaemon, isFinished, isOwnedBy, isUp } from "./podRules.js";
import { hasRunningContainer, isStuck } from "./podStatus.js";
import type { Workloads } from "./workloads.js";

const replicasOf = (workloads: Workloads, pod: V1Pod) =>
  workloads.podsOf(workloadOf(pod) ?? "").filter((other) => !isFinished(other));

const runsElsewhere = (workloads: Workloads, pod: V1Pod) =>
  replicasOf(workloads, pod).some((other) => isUp(other) && other.spec?.nodeName !== pod.spec?.nodeName);

/** Whether a pod of its StatefulSet with a lower ordinal is down or missing, so that it might not be recreated. */
function followsDownReplica(workloads: Workloads, pod: V1Pod): boolean {
  if (!isOwnedBy(pod, "StatefulSet")) return false;
  const earlier = replicasOf(workloads, pod).filter((other) => comesBefore(other, pod));
  return earlier.filter(isUp).length < ordinalOf(nameOf(pod)) - workloads.statefulSets.firstOrdinalOf(pod);
}

/** The pods of its StatefulSet with higher ordinals. */
export const laterReplicas = (workloads: Workloads, pod: V1Pod): V1Pod[] =>
  isOwnedBy(pod, "StatefulSet") ? replicasOf(workloads, pod).filter((other) => comesBefore(pod, other)) : [];

export function isStuckAndSpare(workloads: Workloads, pod: V1Pod, now: number, patienceMs: number): boolean {
  if (isDaemon(pod) || !isStuck(pod, now, patienceMs)) return false;
  if (!runsElsewhere(workloads, pod) || followsDownReplica(workloads, pod)) return false;
  if (!hasRunningContainer(pod)) return true;
  // One that runs may count towards a quorum, Ready or not.
  return isOwnedBy(pod, "ReplicaSet") && replicasOf(workloads, pod).every((other) => other === pod || isUp(other));
}
