// The disruption controller adds up the replicas of those controllers that have a pod. So a PodDisruptionBudget that
// spans several workloads opens while one of them has none, as between a single replica's end and its successor.
import type { V1Pod } from "@kubernetes/client-node";
import { keyOf, timeOf } from "../../kube/kinds.js";
import type { Clock } from "../../support/clock.js";
import { type Budget, selects } from "./budgets.js";

// After this, a workload that Muster is not waiting for counts as deleted or scaled to zero.
const RECREATION_MS = 30_000;

/** A `minAvailable` that is a number does not depend on how many pods are expected. */
export const followsReplicas = ({ spec }: Budget): boolean => typeof spec?.minAvailable !== "number";

export class SharedBudgets {
  /** By workload, its last pod and the latest word of it, from when it begins to stop until another is Ready. */
  readonly lastPods = new Map<string, { pod: V1Pod; seenAt: number }>();
  /** By budget, how many pods it expected before that number last fell. */
  private readonly falls = new Map<string, { from: number; at: number }>();

  constructor(private readonly clock: Clock) {}

  onBudget(budget: Budget, previous: Budget): void {
    const before = previous.status?.expectedPods ?? 0;
    if ((budget.status?.expectedPods ?? 0) >= before) return;
    const from = Math.max(before, this.recentFall(budget)?.from ?? 0);
    this.falls.set(keyOf(budget), { from, at: this.clock.now() });
  }

  /** The workloads that this budget has stopped counting, although they are likely to have a pod again. */
  uncountedBy(budget: Budget, isAwaited: (workload: string) => boolean): string[] {
    if ((budget.status?.expectedPods ?? 0) >= (this.falls.get(keyOf(budget))?.from ?? 0)) return [];
    const isSelected = ({ metadata }: V1Pod) =>
      metadata?.namespace === budget.metadata?.namespace && selects(budget.spec?.selector, metadata?.labels);
    // The budget's watch may show the pod's end before the pods' watch does.
    const hasJustGone = (pod: V1Pod, seenAt: number) =>
      !!this.recentFall(budget) &&
      this.clock.now() - Math.max(seenAt, timeOf(pod.metadata?.deletionTimestamp) ?? 0) < RECREATION_MS;
    return [...this.lastPods].flatMap(([workload, { pod, seenAt }]) =>
      isSelected(pod) && (hasJustGone(pod, seenAt) || isAwaited(workload)) ? workload : [],
    );
  }

  private recentFall(budget: Budget) {
    const fall = this.falls.get(keyOf(budget));
    return fall && this.clock.now() - fall.at < RECREATION_MS ? fall : undefined;
  }
}
