import type { V1Pod } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { keyOf, uidOf } from "../../kube/kinds.js";
import { isUnreachable } from "../../kube/nodes.js";
import { Wakeup } from "../../support/concurrency.js";
import { abridged, plural } from "../../support/log.js";
import { allowsNoneAtFullHealth, disruptionsAllowed } from "./budgets.js";
import { displacedFrom, workloadName, workloadOf } from "./controllers.js";
import { followDeletedPods } from "./deletedPods.js";
import { EvictionOrder } from "./evictionOrder.js";
import { EVICTING, Evictions, type Obstacle } from "./evictions.js";
import { IrreplaceablePods } from "./irreplaceablePods.js";
import { isInstanceManager, LAST_REPLICA_HINT } from "./longhorn.js";
import { isOpen, lacksRoom, type Move } from "./moves.js";
import { OrderedPods } from "./orderedPods.js";
import { isFollowed, movesTo, STORING } from "./pacing.js";
import {
  DRAIN_RULE,
  hasClaim,
  isActive,
  isPinned,
  isPodReady,
  isTerminating,
  judgePod,
  overdueIn,
  toleratesCordon,
  type Verdict,
} from "./podRules.js";
import { isUnschedulable } from "./podStatus.js";
import { PodSurge } from "./podSurge.js";
import { displacesPods } from "./replaceFirst.js";
import { ReturningPods } from "./returningPods.js";
import type { DrainScope } from "./scope.js";
import { describeDown, isRescheduled } from "./successors.js";
import { type Turn, turnOf } from "./turns.js";
import { drainFacts } from "./verdicts.js";

const UNREACHABLE_GRACE_SECONDS = 1;
const RECHECK_MS = 1000;
const FORCED_MARGIN_MS = 5000;
// Time for an operator to react to the new cordon, as by moving a database's primary.
const REDRAIN_BLOCKED_MS = 30_000;

/** Each pod has to be evicted, and then to stop. Either may take most of `drain.timeout`. */
const workLeft = (obstacles: Obstacle[]) => obstacles.reduce((sum, { pod }) => sum + (isTerminating(pod) ? 1 : 2), 0);

/** Empties a cordoned Node, evicting each pod the moment its budget allows. Call `end` when done with it. */
export class Drain {
  readonly returning = new ReturningPods();
  private readonly wakeup: Wakeup;
  private readonly evictions: Evictions;
  private readonly surge: PodSurge;
  private readonly ordered: OrderedPods;
  private readonly irreplaceable: IrreplaceablePods;
  private readonly claimsLast: EvictionOrder;
  private readonly subscriptions = new Map<string, () => void>();
  /** By UID, every pod that this drain has set out to evict. */
  private readonly targets = new Map<string, V1Pod>();
  private readonly forced = new Set<string>();
  private readonly moved = new Set<string>();
  /** By evicted pod, the workloads of the moves whose successor was still starting here. Their own Node may be gone. */
  private readonly inherited = new Map<string, string>();
  private wasEmptied = false;

  constructor(private readonly scope: DrainScope) {
    const { workloads, nodeName, clock } = scope;
    this.wakeup = new Wakeup(clock);
    this.evictions = new Evictions(scope, this.wakeup.wake);
    this.surge = new PodSurge(scope, this.evictions, this.wakeup.wake);
    this.ordered = new OrderedPods(scope);
    this.irreplaceable = new IrreplaceablePods(scope);
    this.claimsLast = new EvictionOrder(scope);
    this.subscriptions.set("pods", workloads.onPodsOf(nodeName, this.wakeup.wake));
    this.subscriptions.set("deleted", followDeletedPods(scope));
    this.subscriptions.set("node", scope.onNodeChange(this.wakeup.wake));
  }

  /** Resolves to the pods that stay, or to nothing if someone has uncordoned the Node. */
  async run(): Promise<V1Pod[] | undefined> {
    const { workloads, nodeName, clock, spec, signal, disruptions } = this.scope;
    this.returning.noteCordon(workloads.podsOn(nodeName));
    const startedAt = clock.now();
    let deadline = startedAt + spec.timeout;
    let leastLeft = Infinity;
    for (;;) {
      const failure = this.evictions.failure ?? disruptions?.failure;
      if (failure) throw failure;
      if (this.scope.node() && !this.scope.node()?.spec?.unschedulable) return undefined;
      this.scope.checkpoint();
      let obstacles = await this.pass(workloads.podsOn(nodeName), deadline);
      if (obstacles.length === 0) {
        const listed = await workloads.listPodsOn(nodeName);
        obstacles = (await this.pass(listed, deadline)).map((obstacle) => ({
          ...obstacle,
          retryAt: clock.now() + RECHECK_MS,
        }));
        this.wasEmptied ||= obstacles.length === 0;
        if (obstacles.length === 0) return listed;
      }
      // Pods that no drain has moved, as those of a scale-up, keep a PodDisruptionBudget closed too.
      const budgeted = this.workloadsOf(obstacles.filter(({ budgets }) => budgets?.length));
      // One with a claim would get its volume in the wrong zone, for good.
      const isHelped = (pod: V1Pod) => isUnschedulable(pod) && !hasClaim(pod);
      this.scope.makeWayFor(budgeted.flatMap((name) => workloads.podsOf(name).filter(isHelped)));
      const blocking = this.movesBlocking(obstacles);
      const isShortOfRoom = lacksRoom(blocking) || obstacles.some(({ awaitsRoom }) => awaitsRoom);
      if (isShortOfRoom && this.scope.onNoRoom(blocking) === "waitForMachine") deadline = clock.now() + spec.timeout;
      const left = workLeft(obstacles);
      if (!spec.force && (this.hasQueueMoved(obstacles) || left < leastLeft)) deadline = clock.now() + spec.timeout;
      leastLeft = Math.min(leastLeft, left);
      const until = this.isBackInUse(obstacles) ? Math.min(deadline, startedAt + REDRAIN_BLOCKED_MS) : deadline;
      if (clock.now() >= until) {
        if (spec.force) return this.force(obstacles);
        return this.giveUp(obstacles, until === deadline ? spec.timeout : REDRAIN_BLOCKED_MS);
      }
      this.scope.onProgress(summarise(obstacles, isShortOfRoom));
      const next = Math.min(until, ...obstacles.map(({ retryAt }) => retryAt ?? Infinity));
      await this.wakeup.wait(
        Math.min(next - clock.now(), isShortOfRoom || this.scope.isUrgent ? RECHECK_MS : Infinity),
        signal,
      );
    }
  }

  /** Asks the API server whether any pod is left to evict or to wait for. */
  async isEmpty(): Promise<boolean> {
    const pods = await this.scope.workloads.listPodsOn(this.scope.nodeName);
    return (await this.judge(pods)).length === 0;
  }

  /** The moves that began on this Node, in this run or an earlier one, and those that this drain has begun again. */
  moves(): Move[] {
    const { disruptions, nodeName } = this.scope;
    if (!disruptions) return [];
    const again = [...this.inherited].flatMap(([pod, workload]) =>
      disruptions.movesOf(workload).filter(({ eviction }) => eviction.pod === pod),
    );
    return [...disruptions.movesFrom(nodeName), ...again];
  }

  async end(): Promise<void> {
    for (const unsubscribe of this.subscriptions.values()) unsubscribe();
    await this.evictions.settled();
    this.surge.end();
    for (const pod of this.targets.values()) {
      if (!this.evictions.mayBeEvicted(pod) && !this.forced.has(uidOf(pod))) this.scope.disruptions?.abandon(pod);
    }
  }

  /** The pods that the drain has to do something about. */
  private async judge(pods: V1Pod[]): Promise<{ pod: V1Pod; verdict: Exclude<Verdict, { action: "skip" }> }[]> {
    const { workloads, spec, clock } = this.scope;
    await workloads.learnDaemonSets(pods);
    const facts = drainFacts(this.scope.node(), spec, workloads, clock.now());
    const returned = pods.filter((pod) => this.returning.hasReturned(pod));
    return pods.flatMap((pod) => {
      if (this.forced.has(uidOf(pod)) || this.scope.mayStay(pod)) return [];
      const verdict = judgePod(pod, facts);
      if (verdict.action === "skip") return [];
      return returned.includes(pod) ? this.judgeReturned(pod, returned) : [{ pod, verdict }];
    });
  }

  // They go down with the machine, which is one disruption each.
  private judgeReturned(pod: V1Pod, returned: V1Pod[]) {
    const { workloads, disruptions, removesAllCapacity, nodeName } = this.scope;
    const ready = returned.filter((other) => isPodReady(other) && !isTerminating(other) && !isPinned(other));
    const broken = workloads.budgetsOf(pod).find((budget) => {
      const covered = ready.filter((other) => workloads.budgetsOf(other).includes(budget));
      // Its only pod has been evicted once already, and would never be let go.
      const least = budget.status?.expectedPods === 1 ? 1 : 0;
      return covered.length > Math.max(least, disruptionsAllowed(budget));
    });
    const siblings = workloads.podsOf(workloadOf(pod) ?? "").filter(isActive);
    const isBack = (other: V1Pod) => !other.spec?.nodeName || other.spec.nodeName === nodeName;
    const takesAll =
      !!disruptions &&
      !removesAllCapacity &&
      toleratesCordon(pod) &&
      !isPinned(pod) &&
      siblings.length > 1 &&
      siblings.every(isBack);
    if (!(broken ?? takesAll) || this.scope.noWorkersRemain()) return [];
    const company = broken ? `more pods than PodDisruptionBudget ${keyOf(broken)} can lose` : "every other replica";
    const reason = `it keeps coming back to the cordoned Node, with ${company}; narrow its tolerations, or annotate it with ${DRAIN_RULE}=skip`;
    return [{ pod, verdict: { action: "wait", reason } as const }];
  }

  /** Starts what can start, and returns what is in the way. */
  private async pass(pods: V1Pod[], deadline: number): Promise<Obstacle[]> {
    const { workloads, spec, clock } = this.scope;
    const judged = await this.judge(pods);
    // While a pod makes the drain impossible, the others are not moved in vain.
    const refusals = judged.flatMap(({ pod, verdict }) => (verdict.action === "refuse" ? [{ pod, ...verdict }] : []));
    if (refusals.length > 0 && !spec.force && !this.scope.isUrgent) return refusals;
    const unreturned = judged.map(({ pod }) => pod).filter((pod) => !this.returning.hasReturned(pod));
    const isLastRound = unreturned.every((pod) => this.returning.goesLast(pod));
    if (isLastRound) this.returning.noteLast(unreturned);
    const stalledMs = clock.now() - (deadline - spec.timeout);
    const due = judged.flatMap(({ pod, verdict }) =>
      verdict.action === "evict" && !this.returning.goesLast(pod) ? pod : [],
    );
    const waiting = this.claimsLast.waitingAmong(due, stalledMs);

    if (displacesPods(spec)) await this.surge.learn(unreturned.filter((pod) => !isTerminating(pod)));
    const facts = drainFacts(this.scope.node(), spec, workloads, clock.now());
    const turn = turnOf(this.scope, { overdue: stalledMs >= spec.timeout / 2 });
    const obstacles: Obstacle[] = [];
    for (const { pod, verdict } of judged) {
      if (verdict.action !== "evict") {
        obstacles.push({ pod, reason: verdict.reason, retryAt: clock.now() + overdueIn(pod, facts) + 1 });
      } else if (!isLastRound && this.returning.goesLast(pod)) {
        obstacles.push({ pod, reason: "it may come back to this Node, so it is evicted last" });
      } else if (waiting.includes(pod)) {
        const reason = "it may be down until this Node is back or replaced, so the others go first";
        obstacles.push({ pod, reason, retryAt: clock.now() + RECHECK_MS });
      } else obstacles.push(await this.evict(pod, turn, verdict.warning));
    }
    if (displacesPods(spec)) await this.surge.write();
    return obstacles;
  }

  private async evict(pod: V1Pod, turn: Turn | undefined, warning: string | undefined): Promise<Obstacle> {
    const { workloads, spec, clock, log, nodeName } = this.scope;
    if (warning && !this.targets.has(uidOf(pod))) log.info(`Evicting ${keyOf(pod)} from ${nodeName}: ${warning}.`);
    this.targets.set(uidOf(pod), pod);
    const budgets = workloads.budgetsOf(pod);
    const workload = workloadOf(pod);
    for (const budget of budgets) this.subscribe(keyOf(budget), (wake) => workloads.onBudget(budget, wake));
    if (workload && (budgets.length === 0 || displacesPods(spec)))
      this.subscribe(workload, (wake) => workloads.onWorkload(workload, wake));

    if (this.scope.mayReconnect())
      return { pod, reason: "its Node may be about to reconnect", retryAt: clock.now() + RECHECK_MS };
    const node = this.scope.node();
    const kept =
      !isUnreachable(node) && ((await this.ordered.whyNotRecreated(pod)) ?? (await this.irreplaceable.whyKept(pod)));
    if (kept) return { pod, reason: kept, retryAt: clock.now() + RECHECK_MS };
    if (!this.scope.isFresh()) return { pod, reason: "the watches are catching up", retryAt: clock.now() + RECHECK_MS };
    // This pass may have waited long for an answer, and a pod that is down is evicted on easier terms.
    const current = workloads.pods.get(keyOf(pod));
    if (!isPodReady(pod) && current && uidOf(current) === uidOf(pod) && isPodReady(current))
      return { pod, reason: "it has just become Ready", retryAt: clock.now() + RECHECK_MS };
    const held = this.surge.hold(pod);
    if (held) return held;
    for (const move of isPodReady(pod) ? [] : movesTo(this.scope, pod))
      if (move.eviction.node !== nodeName && isRescheduled(this.scope, move))
        this.inherited.set(move.eviction.pod, workloadName(move.controller));
    return this.evictions.advance(pod, turn, isUnreachable(node) ? UNREACHABLE_GRACE_SECONDS : undefined);
  }

  private subscribe(key: string, subscribe: (wake: () => void) => () => void): void {
    if (!this.subscriptions.has(key)) this.subscriptions.set(key, subscribe(this.wakeup.wake));
  }

  private workloadsOf(obstacles: Obstacle[]): string[] {
    return [
      ...new Set(
        obstacles.flatMap(({ pod }) => (isTerminating(pod) ? [] : (workloadOf(pod) ?? displacedFrom(pod) ?? []))),
      ),
    ];
  }

  private movesBlocking(obstacles: Obstacle[]): Move[] {
    return this.workloadsOf(obstacles).flatMap((name) => this.scope.disruptions?.movesOf(name).filter(isOpen) ?? []);
  }

  /** Whether another pod of a workload that this drain waits for has got further in its move, from any Node. */
  private hasQueueMoved(obstacles: Obstacle[]): boolean {
    const before = this.moved.size;
    for (const name of this.workloadsOf(obstacles)) {
      for (const { state, eviction } of this.scope.disruptions?.movesOf(name) ?? [])
        if (state === "starting" || state === "ready") this.moved.add(`${eviction.pod} ${state}`);
    }
    return this.moved.size > before;
  }

  /** Someone has put the emptied Node back to use, for a pod that its PodDisruptionBudget will never let go. */
  private isBackInUse(obstacles: Obstacle[]): boolean {
    const isKept = ({ budgets }: Obstacle) => budgets?.some(allowsNoneAtFullHealth);
    return this.wasEmptied && !this.scope.spec.force && obstacles.some(isKept);
  }

  private async giveUp(obstacles: Obstacle[], waited: number): Promise<never> {
    const { disruptions, nodeName } = this.scope;
    // A webhook that hangs is named only in the answer.
    await this.evictions.settled();
    const left = `${plural(obstacles.length, "pod")} left after ${formatDuration(waited)}`;
    const reasons = obstacles.map(({ pod, reason }) => `${keyOf(pod)}: ${this.evictions.refusalOf(pod) ?? reason}`);
    const causes = this.workloadsOf(obstacles).flatMap((name) => {
      const down = describeDown(this.scope, name, nodeName);
      if (down.length > 0) return down;
      const absent = disruptions?.movesOf(name).find(({ state }) => state === "absent");
      return absent && disruptions ? [disruptions.tracker.describe(absent)] : [];
    });
    // A pod that is bound to another Node stays down for as long as that Node's drain waits.
    const holders = this.movesBlocking(obstacles).flatMap(({ eviction: { bound, node } }) => (bound ? node : []));
    const behind = [...new Set(holders)].flatMap((node) => disruptions?.movesFrom(node) ?? []);
    for (const move of behind.filter((move) => isOpen(move) && !move.eviction.bound))
      causes.push(disruptions?.tracker.describe(move) ?? "");
    if (obstacles.some(({ pod }) => isInstanceManager(pod))) causes.unshift(LAST_REPLICA_HINT);
    const lines = [abridged(reasons, 10, "\n  "), abridged([...new Set(causes)], 5, "\n  ")].filter(Boolean);
    throw new Error(`${left}\n  ${lines.join("\n  ")}\n`);
  }

  private async force(obstacles: Obstacle[]): Promise<V1Pod[]> {
    const { workloads, nodeName, clock, signal, log, disruptions } = this.scope;
    const pods = obstacles.map(({ pod }) => pod);
    log.warn(`The drain of ${nodeName} ran out of time, so drain.force deletes ${abridged(pods.map(keyOf))}.`);
    const running = pods.filter((pod) => !isTerminating(pod));
    const isStored = (pod: V1Pod) =>
      !isFollowed(this.scope, pod) ||
      disruptions?.request({ pod, paced: false, bound: this.scope.isBound(pod), wake: this.wakeup.wake }) !== "storing";
    while (!running.map(isStored).every(Boolean) && !disruptions?.failure) await this.wakeup.wait(RECHECK_MS, signal);
    const grace = isUnreachable(this.scope.node()) ? UNREACHABLE_GRACE_SECONDS : undefined;
    this.returning.noteLast(pods.filter((pod) => this.returning.goesLast(pod)));
    for (const pod of pods) this.forced.add(uidOf(pod));
    await Promise.all(running.map((pod) => this.evictions.stop(pod, grace)));

    const longest = grace ?? Math.max(...pods.map((pod) => pod.spec?.terminationGracePeriodSeconds ?? 30));
    const deadline = clock.now() + longest * 1000 + FORCED_MARGIN_MS;
    while (workloads.podsOn(nodeName).some((pod) => this.forced.has(uidOf(pod))) && clock.now() < deadline) {
      await this.wakeup.wait(deadline - clock.now(), signal);
    }
    return workloads.podsOn(nodeName);
  }
}

function summarise(obstacles: Obstacle[], isShortOfRoom: boolean): string {
  const left = `${plural(obstacles.length, "pod")} left${isShortOfRoom ? ", evicted pods are Pending" : ""}`;
  const budgets = [...new Set(obstacles.flatMap((obstacle) => obstacle.budgets?.map(keyOf) ?? []))];
  if (budgets.length > 0) return `${left}, waiting on PodDisruptionBudget ${abridged(budgets, 2)}`;
  const stuck = obstacles.find(({ pod, reason }) => !isTerminating(pod) && reason !== EVICTING && reason !== STORING);
  return stuck ? `${left}, waiting on ${keyOf(stuck.pod)}: ${stuck.reason}` : left;
}
