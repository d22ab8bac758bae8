import type { V1LabelSelector, V1Pod, V1PodDisruptionBudget, V1Service } from "@kubernetes/client-node";
import { keyOf } from "../../kube/kinds.js";
import { meetsRequirement } from "../../kube/scheduling.js";
import { isFinished, isPodReady } from "./podRules.js";

export type Budget = V1PodDisruptionBudget;

/** In policy/v1 an empty selector matches the whole namespace, and an absent one nothing. */
export function selects(selector: V1LabelSelector | undefined, labels: Record<string, string> = {}): boolean {
  if (!selector) return false;
  return (
    Object.entries(selector.matchLabels ?? {}).every(([key, value]) => labels[key] === value) &&
    (selector.matchExpressions ?? []).every((requirement) => meetsRequirement(requirement, labels))
  );
}

/** Unlike a budget's, a Service's empty selector matches no pod. */
export function serviceSelects({ metadata, spec }: V1Service, pod: V1Pod): boolean {
  const matchLabels = spec?.selector ?? {};
  const isBeside = metadata?.namespace === pod.metadata?.namespace;
  return isBeside && Object.keys(matchLabels).length > 0 && selects({ matchLabels }, pod.metadata?.labels);
}

/** The API server consults no budget for these. */
export function bypassesBudgets(pod: V1Pod): boolean {
  return pod.status?.phase === "Pending" || isFinished(pod);
}

export function disruptionsAllowed({ metadata, status }: Budget): number {
  return (status?.observedGeneration ?? 0) < (metadata?.generation ?? 0) ? 0 : (status?.disruptionsAllowed ?? 0);
}

/** Whether it needs every one of its pods, so that no pod's start will let another go. */
export function allowsNoneAtFullHealth({ status }: Budget): boolean {
  return !!status?.expectedPods && (status.desiredHealthy ?? 0) >= status.expectedPods;
}

/** Why these budgets would refuse the pod's eviction now, if they would. */
export function explainRefusal(pod: V1Pod, budgets: Budget[]): string | undefined {
  const [budget, ...others] = budgets;
  if (!budget) return undefined;
  if (others.length > 0) {
    return `PodDisruptionBudgets ${budgets.map(keyOf).join(" and ")} both select it, and Kubernetes evicts no such pod; keep one`;
  }
  if (disruptionsAllowed(budget) > 0) return undefined;
  const { currentHealthy = 0, desiredHealthy = 0 } = budget.status ?? {};
  // The counts are then those of its last good sync.
  const failure = budget.status?.conditions?.find(({ reason }) => reason === "SyncFailed");
  const cause = failure ? `SyncFailed: ${failure.message}` : `${currentHealthy} healthy, ${desiredHealthy} needed`;
  const refusal = `PodDisruptionBudget ${keyOf(budget)} allows no disruption (${cause})`;
  if (isPodReady(pod)) return refusal;
  const admitsUnready = currentHealthy >= desiredHealthy && desiredHealthy > 0;
  if (admitsUnready || budget.spec?.unhealthyPodEvictionPolicy === "AlwaysAllow") return undefined;
  return `${refusal}, and the pod is not Ready; fix it, or set unhealthyPodEvictionPolicy to AlwaysAllow`;
}

// A refusal costs the API server little, and it keeps a budget from hiding behind a watch that has gone quiet.
export const PROBE_MS = 10_000;
// In a large pool hundreds of budgets wait at once, and to probe them all would slow down what they wait for.
const MOST_PROBES_AT_A_TIME = 5;

/** Shares each budget's allowance among the drains of a run, so that few evictions are asked for in vain. */
export class Allowances {
  private readonly spent = new Map<string, { version?: string; count: number; at: number }>();
  private probedAt: number[] = [];

  /** Whether to ask for an eviction now. The API server has the last word. */
  claim(budget: Budget, now: number): boolean {
    const version = budget.metadata?.resourceVersion;
    const before = this.spent.get(keyOf(budget));
    const entry = before && before.version === version ? before : { version, count: 0, at: now };
    this.spent.set(keyOf(budget), entry);
    if (entry.count >= disruptionsAllowed(budget) && now - entry.at < PROBE_MS) return false;
    if (disruptionsAllowed(budget) === 0 && !this.claimProbe(now)) return false;
    Object.assign(entry, { count: entry.count + 1, at: now });
    return true;
  }

  /** Hands back a claim that spent nothing. */
  refund(budget: Budget): void {
    const entry = this.spent.get(keyOf(budget));
    if (entry && entry.version === budget.metadata?.resourceVersion) entry.count--;
  }

  private claimProbe(now: number): boolean {
    this.probedAt = this.probedAt.filter((at) => now - at < PROBE_MS);
    if (this.probedAt.length >= MOST_PROBES_AT_A_TIME) return false;
    this.probedAt.push(now);
    return true;
  }
}
