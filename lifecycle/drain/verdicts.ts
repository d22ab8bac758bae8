// What a drain would make of a Node's pods, for those who ask before or during one.
import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { hasKubectlLabels, withoutKubectlLabels } from "../../kube/managedFields.js";
import { isReady, isUnreachable } from "../../kube/nodes.js";
import { targetsNode } from "../../kube/scheduling.js";
import type { DrainSpec } from "../model/spec.js";
import { allowsNoneAtFullHealth, explainRefusal } from "./budgets.js";
import { type DrainFacts, isActive, isPinned, judgePod, runsToCompletion } from "./podRules.js";
import { isStuckAndSpare, readySiblings } from "./stuckPods.js";
import type { Workloads } from "./workloads.js";

// A kubelet that reports, but is not Ready, may never manage to stop a container.
const NOT_READY_OVERDUE_MS = 60_000;
// Only a finalizer keeps a finished pod for this long, and its controller may be gone.
const FINISHED_OVERDUE_MS = 60_000;

export function drainFacts(node: V1Node | undefined, spec: DrainSpec, workloads: Workloads, now: number): DrainFacts {
  const patience = isReady(node) ? Infinity : !node || isUnreachable(node) ? 1000 : NOT_READY_OVERDUE_MS;
  const { daemonSetExists } = workloads;
  return {
    evictUnmanaged: spec.evictUnmanaged,
    overdueBefore: now - patience,
    finishedOverdueBefore: now - Math.min(patience, FINISHED_OVERDUE_MS),
    daemonSetExists,
  };
}

/** What a drain can have in its way, the least first. The pods of other Nodes would crash on one that `isSick`. */
const Severity = { isSick: -1, none: 0, sharesLabel: 1, passing: 2, lastLabel: 3, lasting: 4 };

/**
 * How bad the worst obstacle to a drain of the Node is, given the pool's other Nodes that stay. A pod that selects it
 * by name would stay down instead.
 */
export function drainObstacle(
  node: V1Node,
  spec: DrainSpec,
  workloads: Workloads,
  now: number,
): (staying: () => V1Node[]) => number {
  const facts = drainFacts(node, spec, workloads, now);
  const obstacleOf = (pod: V1Pod) => {
    const { action } = judgePod(pod, facts);
    if (action === "skip") return Severity.none;
    if (action === "wait" && runsToCompletion(pod)) return Severity.passing;
    const budgets = workloads.budgetsOf(pod);
    if (action !== "evict" || isPinned(pod) || budgets.length > 1 || budgets.some(allowsNoneAtFullHealth))
      return Severity.lasting;
    return explainRefusal(pod, budgets) ? Severity.passing : Severity.none;
  };
  const pods = workloads.podsOn(nameOf(node)).filter(isActive);
  const worst = Math.max(Severity.none, ...pods.map(obstacleOf));
  const unlabelled = hasKubectlLabels(node) && withoutKubectlLabels(node);
  const needing = unlabelled ? pods.filter((pod) => !targetsNode(pod.spec, unlabelled)) : [];
  const isSick = pods.some(
    (pod) => isStuckAndSpare(workloads, pod, now - spec.timeout) && readySiblings(workloads, pod).length > 0,
  );
  return (staying) => {
    const byLabel = (pod: V1Pod) => {
      const homes = staying().map((other) => targetsNode(pod.spec, other));
      if (!homes.includes(true)) return Severity.lastLabel;
      return homes.includes(false) ? Severity.sharesLabel : Severity.none;
    };
    const severity = Math.max(worst, ...needing.map(byLabel));
    return severity === Severity.none && isSick ? Severity.isSick : severity;
  };
}
