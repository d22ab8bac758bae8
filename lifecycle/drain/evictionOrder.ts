// Without surge, a pod's volume may keep it down until its Node is back or replaced, and others may need it to start.
import type { V1Pod } from "@kubernetes/client-node";
import { allowsNoneAtFullHealth } from "./budgets.js";
import type { Move } from "./moves.js";
import { hasClaim, isPodReady } from "./podRules.js";
import { whyUnscheduled } from "./podStatus.js";
import type { DrainScope } from "./scope.js";

const needsNeighbour = ({ state, successor }: Move) =>
  state === "unscheduled" && !!successor && whyUnscheduled(successor).includes("pod affinity rules");

/** Pods with claims go after the others, and those with local volumes last, until that seems to hold the drain up. */
export class EvictionOrder {
  private applies: boolean;

  constructor(private readonly scope: DrainScope) {
    // The time that it takes would be missing when drain.force deletes what is left.
    this.applies = scope.leavesPoolShort && !scope.isUrgent && !scope.removesAllCapacity && !scope.spec.force;
  }

  /** Those of the pods to evict that let the others go first. */
  waitingAmong(pods: V1Pod[], stalledMs: number): V1Pod[] {
    const { spec, workloads, disruptions, nodeName } = this.scope;
    this.applies &&= stalledMs < spec.timeout / 4;
    if (!this.applies) return [];
    // Such a budget is an operator's, which opens it once the volumes have left, or once it has moved its primary.
    const free = pods.filter((pod) => !workloads.budgetsOf(pod).some(allowsNoneAtFullHealth));
    const first = Math.min(...free.map((pod) => this.rankOf(pod)));
    const waiting = pods.filter((pod) => this.rankOf(pod) > first);
    if (waiting.length > 0 && disruptions?.movesFrom(nodeName).some(needsNeighbour)) this.applies = false;
    return this.applies ? waiting : [];
  }

  private rankOf(pod: V1Pod): number {
    return !hasClaim(pod) || !isPodReady(pod) ? 0 : this.scope.isBound(pod) ? 2 : 1;
  }
}
