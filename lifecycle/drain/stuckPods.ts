// Pods that do not start where they are, and that their workloads can do without.
import type { V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { ordinalOf, workloadOf } from "./controllers.js";
import { isActive, isDaemon, isFinished, isOwnedBy, isPodReady } from "./podRules.js";
import { hasRunningContainer, isStuck } from "./podStatus.js";
import type { Workloads } from "./workloads.js";

/** One that runs may count towards a quorum, Ready or not. */
export function isStuckAndSpare(workloads: Workloads, pod: V1Pod, longAgo: number): boolean {
  if (isDaemon(pod) || !isStuck(pod, longAgo)) return false;
  if (!hasRunningContainer(pod)) return true;
  const replicas = workloads.podsOf(workloadOf(pod) ?? "").filter((other) => !isFinished(other));
  const ordinals = isOwnedBy(pod, "StatefulSet") ? replicas.map((other) => ordinalOf(nameOf(other))) : [];
  const hasGap = Math.max(...ordinals) - Math.min(...ordinals) >= replicas.length;
  return !hasGap && replicas.every((other) => other === pod || (isActive(other) && isPodReady(other)));
}

/** The Ready pods of its workload on other Nodes. */
export const readySiblings = (workloads: Workloads, pod: V1Pod): V1Pod[] =>
  workloads
    .podsOf(workloadOf(pod) ?? "")
    .filter((other) => isPodReady(other) && other.spec?.nodeName !== pod.spec?.nodeName);
