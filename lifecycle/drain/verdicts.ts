// What a drain would make of a Node's pods, for those who ask before or during one.
import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { isReady, isUnreachable } from "../../kube/nodes.js";
import type { DrainSpec } from "../model/spec.js";
import { allowsNoneAtFullHealth } from "./budgets.js";
import { type DrainFacts, isActive, judgePod } from "./podRules.js";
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

/** Whether the Node has a pod that a drain would refuse or wait for, or whose PodDisruptionBudget never opens. */
export function wouldStall(node: V1Node, spec: DrainSpec, workloads: Workloads, now: number): boolean {
  const facts = drainFacts(node, spec, workloads, now);
  const stays = (pod: V1Pod) => {
    const { action } = judgePod(pod, facts);
    return action === "evict" ? workloads.budgetsOf(pod).some(allowsNoneAtFullHealth) : action !== "skip";
  };
  return workloads.podsOn(nameOf(node)).filter(isActive).some(stays);
}
