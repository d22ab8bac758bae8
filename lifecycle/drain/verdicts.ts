// What a drain would make of a Node's pods, for those who ask before or during one.
import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { hasKubectlLabels, withoutKubectlLabels } from "../../kube/managedFields.js";
import { isReady, isUnreachable } from "../../kube/nodes.js";
import { targetsNode } from "../../kube/scheduling.js";
import type { DrainSpec } from "../model/spec.js";
import { allowsNoneAtFullHealth, explainRefusal } from "./budgets.js";
import { type DrainFacts, isActive, isPinned, judgePod, runsToCompletion } from "./podRules.js";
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

/** What a drain can have in its way, the least first. */
const Severity = { none: 0, passing: 1, needsLabel: 2, lasting: 3 };

/** How bad the worst obstacle to a drain of the Node is. A pod that selects it by name would stay down instead. */
export function drainObstacle(
  node: V1Node,
  poolNodes: V1Node[],
  spec: DrainSpec,
  workloads: Workloads,
  now: number,
): number {
  const facts = drainFacts(node, spec, workloads, now);
  const unlabelled = hasKubectlLabels(node) && withoutKubectlLabels(node);
  // Any Node that has the label too may go in the same shrink.
  const needsLabel = ({ spec: podSpec }: V1Pod) =>
    !!unlabelled && !targetsNode(podSpec, unlabelled) && !poolNodes.every((other) => targetsNode(podSpec, other));
  const obstacleOf = (pod: V1Pod) => {
    const { action } = judgePod(pod, facts);
    const least = needsLabel(pod) ? Severity.needsLabel : Severity.none;
    if (action === "skip") return least;
    if (action === "wait" && runsToCompletion(pod)) return Math.max(least, Severity.passing);
    const budgets = workloads.budgetsOf(pod);
    if (action !== "evict" || isPinned(pod) || budgets.length > 1 || budgets.some(allowsNoneAtFullHealth))
      return Severity.lasting;
    return Math.max(least, explainRefusal(pod, budgets) ? Severity.passing : Severity.none);
  };
  return Math.max(Severity.none, ...workloads.podsOn(nameOf(node)).filter(isActive).map(obstacleOf));
}
