import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import type { Clock } from "../clock.js";
import { isReady, isUnreachable } from "../health/conditions.js";
import type { KubeApi } from "../kube/api.js";
import { keyOf, timeOf, uidOf } from "../kube/kinds.js";
import { abridged, type Log, plural } from "../log.js";
import type { DrainSpec } from "../pool/spec.js";
import { Wakeup } from "../wakeup.js";
import { Displacements } from "./displace.js";
import { EVICTING, Evictions, type Obstacle } from "./evictions.js";
import { type DrainFacts, isTerminating, judgePod } from "./podRules.js";
import type { Workloads } from "./workloads.js";

export interface DrainScope {
  api: KubeApi;
  clock: Clock;
  signal: AbortSignal;
  log: Log;
  owner: string;
  spec: DrainSpec;
  workloads: Workloads;
  nodeName: string;
  /** The Node as it is now. */
  node(): V1Node | undefined;
  onNodeChange(listener: () => void): () => void;
  /** True when no worker is left that pods could move to, so that no budget can ever be met. */
  budgetsAreHopeless(): boolean;
  onProgress(status: string): void;
}

const UNREACHABLE_GRACE_SECONDS = 1;
// A kubelet that reports, but is not Ready, may never manage to stop a container.
const NOT_READY_OVERDUE_MS = 60_000;
const RECHECK_MS = 1000;
const FORCED_MARGIN_MS = 5000;

export function drainFacts(node: V1Node | undefined, spec: DrainSpec, workloads: Workloads, now: number): DrainFacts {
  const patience = isReady(node) ? Infinity : !node || isUnreachable(node) ? 1000 : NOT_READY_OVERDUE_MS;
  const { daemonSetExists } = workloads;
  return { evictUnmanaged: spec.evictUnmanaged, overdueBefore: now - patience, daemonSetExists };
}

/** Empties a cordoned node, evicting each pod the moment its budget allows. Resolves to the pods that stay. */
export async function drainNode(scope: DrainScope): Promise<V1Pod[]> {
  const drain = new Drain(scope);
  try {
    return await drain.run();
  } finally {
    await drain.end();
  }
}

class Drain {
  private readonly wakeup: Wakeup;
  private readonly evictions: Evictions;
  private readonly displacements: Displacements;
  private readonly subscriptions = new Map<string, () => void>();
  private readonly warned = new Set<string>();

  constructor(private readonly scope: DrainScope) {
    const { workloads, nodeName, clock } = scope;
    this.wakeup = new Wakeup(clock);
    this.evictions = new Evictions(scope, workloads.podsOn(nodeName), this.wakeup.wake);
    this.displacements = new Displacements(scope, this.wakeup.wake);
    this.subscriptions.set("pods", workloads.onPodsOf(nodeName, this.wakeup.wake));
    this.subscriptions.set("node", scope.onNodeChange(this.wakeup.wake));
  }

  async run(): Promise<V1Pod[]> {
    const { workloads, nodeName, clock, spec, signal } = this.scope;
    const deadline = clock.now() + spec.timeout;
    for (;;) {
      if (this.evictions.failure) throw this.evictions.failure;
      let obstacles = await this.pass(workloads.podsOn(nodeName));
      if (obstacles.length === 0) {
        const listed = await workloads.listPodsOn(nodeName);
        obstacles = (await this.pass(listed)).map((obstacle) => ({ ...obstacle, retryAt: clock.now() + RECHECK_MS }));
        if (obstacles.length === 0) return listed;
      }
      if (clock.now() >= deadline) return spec.force ? this.force(obstacles) : this.giveUp(obstacles);
      this.scope.onProgress(summarise(obstacles));
      const next = Math.min(deadline, ...obstacles.map(({ retryAt }) => retryAt ?? Infinity));
      await this.wakeup.wait(next - clock.now(), signal);
    }
  }

  async end(): Promise<void> {
    for (const unsubscribe of this.subscriptions.values()) unsubscribe();
    this.displacements.end();
    await this.evictions.settled();
  }

  /** Starts what can start, and returns what is in the way. */
  private async pass(pods: V1Pod[]): Promise<Obstacle[]> {
    const { workloads, spec, clock } = this.scope;
    await workloads.learnDaemonSets(pods);
    const node = this.scope.node();
    const facts = drainFacts(node, spec, workloads, clock.now());
    const judged = pods.map((pod) => ({ pod, verdict: judgePod(pod, facts) }));
    // While a pod makes the drain impossible, the others are not moved in vain.
    const refusals = judged.flatMap(({ pod, verdict }) => (verdict.action === "refuse" ? [{ pod, ...verdict }] : []));
    if (refusals.length > 0 && !spec.force) return refusals;

    const obstacles: Obstacle[] = [];
    for (const { pod, verdict } of judged) {
      if (verdict.action === "skip") continue;
      if (verdict.action !== "evict") {
        const overdueIn = (timeOf(pod.metadata?.deletionTimestamp) ?? Infinity) - facts.overdueBefore;
        obstacles.push({ pod, reason: verdict.reason, retryAt: clock.now() + overdueIn + 1 });
        continue;
      }
      if (verdict.warning && !this.warned.has(uidOf(pod))) {
        this.warned.add(uidOf(pod));
        this.scope.log.info(`Evicting ${keyOf(pod)} from ${this.scope.nodeName}: ${verdict.warning}.`);
      }
      const displaces = spec.startReplacementFirst && isReady(node) && !this.scope.budgetsAreHopeless();
      if (displaces) await this.displacements.begin(pod);
      const obstacle =
        displaces && this.displacements.isWaiting(pod)
          ? { pod, reason: "its replacement is not Ready yet", retryAt: clock.now() + RECHECK_MS }
          : this.evictions.advance(pod, isUnreachable(node) ? UNREACHABLE_GRACE_SECONDS : undefined);
      obstacles.push(obstacle);
      for (const budget of workloads.budgetsOf(pod)) {
        if (this.subscriptions.has(keyOf(budget))) continue;
        this.subscriptions.set(keyOf(budget), workloads.onBudget(budget, this.wakeup.wake));
      }
    }
    return obstacles;
  }

  private giveUp(obstacles: Obstacle[]): never {
    const left = `${plural(obstacles.length, "pod")} left after ${formatDuration(this.scope.spec.timeout)}`;
    const reasons = obstacles.map(({ pod, reason }) => `${keyOf(pod)}: ${reason}`);
    throw new Error(`${left}\n  ${abridged(reasons, 10, "\n  ")}\n`);
  }

  private async force(obstacles: Obstacle[]): Promise<V1Pod[]> {
    const { workloads, nodeName, clock, signal, log } = this.scope;
    const pods = obstacles.map(({ pod }) => pod);
    log.warn(`The drain of ${nodeName} ran out of time, so drain.force deletes ${abridged(pods.map(keyOf))}.`);
    const grace = isUnreachable(this.scope.node()) ? UNREACHABLE_GRACE_SECONDS : undefined;
    await Promise.all(pods.filter((pod) => !isTerminating(pod)).map((pod) => this.evictions.stop(pod, grace)));

    const longest = grace ?? Math.max(...pods.map((pod) => pod.spec?.terminationGracePeriodSeconds ?? 30));
    const deadline = clock.now() + longest * 1000 + FORCED_MARGIN_MS;
    const doomed = new Set(pods.map(uidOf));
    while (workloads.podsOn(nodeName).some((pod) => doomed.has(uidOf(pod))) && clock.now() < deadline) {
      await this.wakeup.wait(deadline - clock.now(), signal);
    }
    return workloads.podsOn(nodeName);
  }
}

function summarise(obstacles: Obstacle[]): string {
  const left = `${plural(obstacles.length, "pod")} left`;
  const budgets = [...new Set(obstacles.flatMap((obstacle) => obstacle.budgets?.map(keyOf) ?? []))];
  if (budgets.length > 0) return `${left}, waiting on budget ${abridged(budgets, 2)}`;
  const stuck = obstacles.find(({ pod, reason }) => !isTerminating(pod) && reason !== EVICTING);
  return stuck ? `${left}, waiting on ${keyOf(stuck.pod)}: ${stuck.reason}` : left;
}
