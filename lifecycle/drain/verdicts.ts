// What a drain would make of a Node's pods, for those who ask before or during one.
import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { isReady, isUnreachable } from "../../kube/nodes.js";
import type { DrainSpec } from "../model/spec.js";
import { allowsNoneAtFullHealth, disruptionsAllowed } from "./budgets.js";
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

/** The worst that a drain of the Node would have in its way. A pod that selects it by name would stay down instead. */
export function drainObstacle(
  node: V1Node,
  spec: DrainSpec,
  workloads: Workloads,
  now: number,
): "lasting" | "passing" | undefined {
  const facts = drainFacts(node, spec, workloads, now);
  const obstacleOf = (pod: V1Pod) => {
    const { action } = judgePod(pod, facts);
    if (action === "skip") return undefined;
    if (action === "wait" && runsToCompletion(pod)) return "passing";
    const budgets = workloads.budgetsOf(pod);
    if (action !== "evict" || isPinned(pod) || budgets.some(allowsNoneAtFullHealth)) return "lasting";
    return budgets.some((budget) => disruptionsAllowed(budget) === 0) ? "passing" : undefined;
  };
  const obstacles = workloads.podsOn(nameOf(node)).filter(isActive).map(obstacleOf);
  return obstacles.includes("lasting") ? "lasting" : obstacles.find(Boolean);
}
