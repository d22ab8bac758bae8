// An operator or a person may delete a pod that a drain waits for. The cordon moves it, just as if it had been evicted.
import type { V1Pod } from "@kubernetes/client-node";
import { isReady } from "../../kube/nodes.js";
import { hasCustomController, workloadOf } from "./controllers.js";
import { podId } from "./moves.js";
import { isActive, isOwnedBy, isTerminating, isUp, runsToCompletion } from "./podRules.js";
import type { DrainScope } from "./scope.js";

/** Follows the Ready pods that others delete on the Node, until the function that it returns is called. */
export function followDeletedPods(scope: DrainScope): () => void {
  const { workloads, disruptions, nodeName } = scope;
  const follow = (pod: V1Pod) => {
    if (!isReady(scope.node()) || runsToCompletion(pod) || disruptions?.tracker.sent.has(podId(pod))) return;
    disruptions?.followUnasked(pod, { node: nodeName, bound: scope.isBound(pod) || undefined, deleted: true });
  };
  // A ReplicaSet has placed the replacement before the cordon, unless its Deployment's strategy is Recreate.
  const isRecreated = (pod: V1Pod) =>
    isOwnedBy(pod, "ReplicaSet") && !workloads.podsOf(workloadOf(pod) ?? "").some(isActive);
  const awaitsReplacement = (pod: V1Pod) =>
    isTerminating(pod) && (isOwnedBy(pod, "StatefulSet") || hasCustomController(pod) || isRecreated(pod));
  for (const pod of workloads.podsOn(nodeName)) if (awaitsReplacement(pod) && workloads.wasReady(pod)) follow(pod);
  return workloads.onPodsOf(nodeName, (pod, previous) => {
    // A kubelet that evicts a pod fails it, and deletes nothing.
    if (previous && isUp(previous) && !(pod && isActive(pod))) follow(previous);
  });
}
