// Replicas that are about to be back, and that neither a PodDisruptionBudget nor `drain.maxUnavailable` waits for.
import type { V1Pod } from "@kubernetes/client-node";
import { createdAt, keyOf, uidOf } from "../../kube/kinds.js";
import type { Budget } from "./budgets.js";
import { workloadOf } from "./controllers.js";
import { podId } from "./moves.js";
import { isOwnedBy, isPodReady, isTerminating, isUp, runsToCompletion } from "./podRules.js";
import { cannotStart, hasRestarted, isUnschedulable } from "./podStatus.js";
import type { DrainScope } from "./scope.js";
import { followsReplicas } from "./sharedBudgets.js";

// Time for a controller to make a pod again, or to stop the next one of its update.
const CONTROLLER_LAG_MS = 2000;

/** Why a Ready pod should stay for now, although its limits would let it go. */
export function whyAwaitsSibling(scope: DrainScope, pod: V1Pod, [budget]: Budget[]): string | undefined {
  if (!isPodReady(pod) || scope.isUrgent) return undefined;
  if (!budget) return isBesideRestart(scope, pod) ? "another replica is restarting" : undefined;
  const uncounted = followsReplicas(budget) && uncountedWorkload(scope, pod, budget);
  return uncounted
    ? `PodDisruptionBudget ${keyOf(budget)} does not count ${uncounted} while that has no pod`
    : undefined;
}

function uncountedWorkload({ workloads, disruptions }: DrainScope, pod: V1Pod, budget: Budget) {
  const isAwaited = (name: string) =>
    workloads.podsOf(name).length === 0 && !!disruptions?.movesOf(name).some(({ state }) => state === "absent");
  return workloads.sharedBudgets.uncountedBy(budget, isAwaited).find((name) => name !== workloadOf(pod));
}

/** A StatefulSet may need a quorum, so all its pods wait for one that someone else has stopped. Of others, the last does. */
function isBesideRestart(scope: DrainScope, pod: V1Pod): boolean {
  const { workloads, disruptions, clock, spec, startedAt } = scope;
  if (!disruptions || scope.removesAllCapacity || spec.force || runsToCompletion(pod)) return false;
  const workload = workloadOf(pod) ?? "";
  const now = clock.now();
  const patience = spec.timeout / 4;
  const { sent } = disruptions.tracker;
  const stops = workloads.stops.of(workload).filter((stop) => !sent.has(stop.pod) && stop.at > startedAt - patience);
  // A long update must not use up the drain's time.
  if (!stops[0] || now - Math.max(startedAt, stops[0].at) >= patience) return false;

  const since = stops[0].at - CONTROLLER_LAG_MS;
  const successors = disruptions.movesOf(workload).map(({ successor }) => successor);
  const siblings = workloads.podsOf(workload).filter((other) => uidOf(other) !== uidOf(pod) && !sent.has(podId(other)));
  const isStateful = isOwnedBy(pod, "StatefulSet");
  if (!isStateful && siblings.some(isUp)) return false;
  const isOnItsWay = (other: V1Pod) => {
    if (successors.includes(other) || scope.isNodeUnreachable(other.spec?.nodeName ?? "")) return false;
    if (isTerminating(other)) return isStateful;
    if (createdAt(other) < since || hasRestarted(other) || cannotStart(other) || isUnschedulable(other)) return false;
    return !isPodReady(other) || now - workloads.readySince(other) < CONTROLLER_LAG_MS;
  };
  return stops.some(({ seenAt }) => now - seenAt < CONTROLLER_LAG_MS) || siblings.some(isOnItsWay);
}
