import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Throttle } from "../../support/concurrency.js";
import { type Controller, topControllerOf, workloadName, workloadOf } from "./controllers.js";
import { type EvictionStore, type StoredEvictions, withUnasked } from "./evictionStore.js";
import {
  type Eviction,
  evictionOf,
  evictionsAllowed,
  isOpen,
  lacksRoom,
  type Move,
  podId,
  storedForm,
  type WorkloadEvictions,
} from "./moves.js";
import { EVICTION_LAPSES_MS, MoveTracker, type TrackerScope } from "./moveTracker.js";
import { controllerOf, isDaemon, isPodReady, isTerminating } from "./podRules.js";
import { isPreempted } from "./podStatus.js";
import { inTurn, nodeAhead, type Turn } from "./turns.js";

// A successor that has been Ready stays on watch in case it crashes: for this long, and while its old Node is kept.
const WATCH_SUCCESSOR_MS = 300_000;
const SUCCESSOR_LAG_MS = 2000;
const ANSWER_FRESH_MS = 100;
const FORGET_DELETED_WORKLOAD_MS = 86_400_000;
// A ConfigMap holds a megabyte. Above the first number only what is needed is stored, and at the second evictions wait.
const MANY_EVICTIONS = 2000;
const MOST_EVICTIONS = 20_000;

const noEvictions = (controller: Controller): WorkloadEvictions => ({
  controller,
  evictions: [],
  after: 0,
  seen: [],
  candidates: [],
});

export interface DisruptionScope extends TrackerScope {
  maxUnavailable: (replicas: number) => number;
  /** Whether drained machines are kept for a `rollout.soak`. */
  soaks: boolean;
  onPreempted: (victim: Preemption) => void;
}

/** A pod that a successor has preempted and that cannot move, with the moves that may be the cause. */
export interface Preemption {
  pod: V1Pod;
  forPodsOf: string;
  movedWorkloads: string[];
}

export interface EvictionRequest {
  pod: V1Pod;
  /** Whether `drain.maxUnavailable` applies. */
  paced: boolean;
  bound: boolean;
  doubtful?: boolean;
  turn?: Turn;
  /** Called when the answer may have changed. */
  wake: () => void;
}

/** Grants evictions within `drain.maxUnavailable`, stores each before it happens, and follows it to its successor. */
export class Disruptions {
  readonly tracker: MoveTracker;
  /** The workloads of which two pods that were down together might keep each other from coming back, and why. */
  readonly oneAtATime = new Map<string, string>();
  readonly preempted: Preemption[] = [];
  failure: Error | undefined;
  /** When this run's first eviction could be sent. */
  firstStoredAt: number | undefined;
  private requests = new Map<string, EvictionRequest & { controller: Controller }>();
  private writing: Promise<void> | undefined;
  private readonly pace = new Throttle();
  /** Pods that went with no eviction, as those that successors preempt. Each is here until it is stored. */
  private readonly unasked: StoredEvictions = {};
  private readonly downAt = new Map<string, number>();
  private withoutNode = { at: -Infinity, any: false };
  private highestPriority = 0;
  private count = 0;

  constructor(
    private readonly scope: DisruptionScope,
    private readonly store: EvictionStore,
  ) {
    this.tracker = new MoveTracker(scope, store);
    scope.workloads.pods.subscribe((pod, previous) => {
      if (!previous || !isPodReady(previous) || isPreempted(previous)) return;
      if (pod ? isPreempted(pod) : this.mayHaveBeenPreempted(previous)) this.notePreempted(pod ?? previous);
    });
  }

  get isCrowded(): boolean {
    return this.count > MANY_EVICTIONS;
  }

  movesOf(workload: string): Move[] {
    const stored = this.store.workloads[workload];
    return stored ? this.tracker.movesOf(stored) : [];
  }

  /** The moves that this pool's drains began, in this run or an earlier one. */
  ownMoves(): Move[] {
    const moves = this.followed().flatMap((stored) => this.tracker.movesOf(stored));
    return moves.filter(({ eviction }) => eviction.pool === this.scope.owner);
  }

  /** Whether any pod that this pool has evicted has no Node to go to. It is asked for each move, so the answer is kept. */
  leavesPodsWithoutNode(): boolean {
    const at = this.scope.clock.now();
    if (at - this.withoutNode.at >= ANSWER_FRESH_MS) {
      const moves = this.ownMoves();
      this.withoutNode = { at, any: lacksRoom(moves) || moves.some(({ state }) => state === "stranded") };
    }
    return this.withoutNode.any;
  }

  movesFrom(nodeName: string): Move[] {
    const isFrom = ({ node }: Eviction) => node === nodeName;
    return this.followed()
      .filter(({ evictions }) => evictions.some(isFrom))
      .flatMap((stored) => this.tracker.movesOf(stored).filter(({ eviction }) => isFrom(eviction)));
  }

  /** Never blocks: `storing` turns into `granted` a moment later, unless another pool was quicker. */
  request(request: EvictionRequest): "granted" | "storing" | "refused" {
    const { pod, paced } = request;
    const controller = topControllerOf(pod);
    if (!controller) return "granted";
    this.highestPriority = Math.max(this.highestPriority, pod.spec?.priority ?? 0);
    const moves = this.movesOf(workloadName(controller));
    const own = moves.find(({ eviction, state }) => state === "evicting" && eviction.pod === podId(pod));
    // A stored eviction is judged again, since the write may have taken long.
    if (paced && this.isAtLimit(pod, own ? 1 : 0)) return "refused";
    if (own && this.scope.clock.now() - own.eviction.at < EVICTION_LAPSES_MS / 3) return "granted";
    this.requests.set(podId(pod), { ...request, controller });
    this.writing ??= this.writeRequests();
    return "storing";
  }

  /** Whether the pod's workload has as many pods unavailable as `drain.maxUnavailable` allows, beside its `own` move. */
  isAtLimit(pod: V1Pod, own = 0): boolean {
    const controller = topControllerOf(pod);
    if (!controller) return false;
    const workload = workloadName(controller);
    return this.allowed(controller, this.movesOf(workload), this.scope.workloads.podsOf(workload)) + own <= 0;
  }

  nodeAhead(turn: Turn, stored = this.store.workloads): string | undefined {
    return nodeAhead(this.scope, turn, (workload) => (stored[workload] ? this.tracker.movesOf(stored[workload]) : []));
  }

  /** A pod that is down is being evicted. For a moment neither it nor its successor may be there to show that. */
  noteDown(workload: string): void {
    this.downAt.set(workload, this.scope.clock.now());
  }

  wasDown(workload: string): boolean {
    return this.scope.clock.now() - (this.downAt.get(workload) ?? -Infinity) < SUCCESSOR_LAG_MS;
  }

  isStoring(workload: string): boolean {
    return [...this.requests.values()].some(({ controller }) => workloadName(controller) === workload);
  }

  /** Follows a pod that someone else has removed, unless it is followed already. */
  followUnasked(pod: V1Pod, terms: Pick<Eviction, "node" | "bound" | "deleted">): void {
    const { clock, owner, workloads } = this.scope;
    const controller = topControllerOf(pod);
    if (!controller || isDaemon(pod)) return;
    const workload = workloadName(controller);
    const before = withUnasked(this.store.workloads, this.unasked)[workload] ?? noEvictions(controller);
    if (before.evictions.some((eviction) => eviction.pod === podId(pod))) return;
    const pods = [...workloads.podsOf(workload).filter((other) => podId(other) !== podId(pod)), pod];
    const entry = storedForm(before, this.tracker.movesOf(before), pods, clock.now());
    entry.evictions.push({ ...evictionOf(pod, controller, { ...terms, pool: owner, at: clock.now() }), ...terms });
    this.unasked[workload] = entry;
    this.writing ??= this.writeRequests();
  }

  /** Frees the share of a pod that is not going to be evicted after all. */
  abandon(pod: V1Pod): void {
    this.requests.delete(podId(pod));
    this.tracker.abandoned.add(podId(pod));
  }

  /** The same for a pod that is about to be asked for again, on other terms. */
  withdraw(pod: V1Pod): void {
    this.abandon(pod);
    this.tracker.forgetAnswers();
  }

  /** For a displaced pod that goes without a Ready successor, since its workload has as many Ready pods as it had. */
  settle(pod: V1Pod): void {
    const isOwn = (move: Move) => move.eviction.pod === podId(pod) && isOpen(move);
    if (!this.movesOf(workloadOf(pod) ?? "").some(isOwn)) return;
    this.tracker.settled.add(podId(pod));
    this.tracker.forgetAnswers();
  }

  /**
   * Ends a run. Moves that it left open stay stored for the next one, unless it has accepted them. If the next one
   * `goesOn` with Nodes that are empty by now, it also needs the moves that emptied them.
   */
  async close(api: KubeApi, { accepted, goesOn }: { accepted: boolean; goesOn: boolean }): Promise<void> {
    await this.writing;
    if (this.ownMoves().length === 0) return;
    const isWatched = ({ node, lasted }: Eviction) => goesOn && (lasted ?? !!this.scope.nodeNamed(node));
    // The watch may not show yet that a displaced pod has been handed back.
    const keep = ({ eviction, state }: Move) =>
      eviction.pool !== this.scope.owner ||
      (!accepted &&
        !eviction.doubtful &&
        (state !== "ready" || isWatched(eviction)) &&
        !this.tracker.sparedPod(eviction));
    await this.store.update(api, (stored) => this.withRequests(stored, [], (moves) => moves.filter(keep)));
  }

  private followed(): WorkloadEvictions[] {
    return Object.values(withUnasked(this.store.workloads, this.unasked));
  }

  /** For a Ready pod that is gone. If the watch was broken meanwhile, nothing shows why. */
  private mayHaveBeenPreempted(pod: V1Pod): boolean {
    const isUnexplained = !this.scope.workloads.pods.live && !isTerminating(pod) && !this.tracker.sent.has(podId(pod));
    return isUnexplained && (pod.spec?.priority ?? 0) < this.highestPriority;
  }

  private notePreempted(pod: V1Pod): void {
    const priority = pod.spec?.priority ?? 0;
    const outranks = ({ successor }: Move) =>
      (successor ? (successor.spec?.priority ?? 0) : this.highestPriority) > priority;
    const causes = this.ownMoves().filter((move) => isOpen(move) && !move.successor?.spec?.nodeName && outranks(move));
    const [cause] = causes;
    const movedWorkloads = causes.map(({ controller }) => workloadName(controller));
    // A negative priority marks a placeholder, which is there to be preempted.
    if (!cause || priority < 0) return;
    if (!isDaemon(pod) && controllerOf(pod)) return this.followUnasked(pod, { node: cause.eviction.node });
    const victim = { pod, forPodsOf: cause.eviction.node, movedWorkloads };
    this.preempted.push(victim);
    this.scope.onPreempted(victim);
  }

  private allowed(controller: Controller, moves: Move[], pods: V1Pod[]): number {
    const now = this.scope.clock.now();
    const workload = workloadName(controller);
    const isSerial = this.wasDown(workload) || this.oneAtATime.has(workload);
    return evictionsAllowed({ controller, moves, pods }, isSerial ? () => 1 : this.scope.maxUnavailable, now);
  }

  private async writeRequests(): Promise<void> {
    const { api } = this.scope;
    do {
      await this.pace.turn(api.options, this.count).catch(() => {});
      const requests = [...this.requests.values()];
      this.requests = new Map();
      const unasked = { ...this.unasked };
      await this.store
        .update(api, (stored) => this.withRequests(withUnasked(stored, unasked), requests))
        .catch((error: Error) => void (this.failure ??= error));
      for (const [workload, entry] of Object.entries(unasked))
        if (this.unasked[workload] === entry) delete this.unasked[workload];
      this.firstStoredAt ??= this.scope.clock.now();
      for (const { wake } of requests) wake();
    } while ((this.requests.size > 0 || Object.keys(this.unasked).length > 0) && !this.failure);
    this.writing = undefined;
  }

  private withRequests(
    stored: StoredEvictions,
    requests: (EvictionRequest & { controller: Controller })[],
    keep = (moves: Move[]) => this.worthKeeping(moves),
  ): StoredEvictions {
    const { clock, workloads, owner } = this.scope;
    const now = clock.now();
    const due = inTurn(requests, (turn) => !!this.nodeAhead(turn, stored));
    const asked = Map.groupBy(due, ({ controller }) => workloadName(controller));
    const result: StoredEvictions = {};
    let count = 0;
    for (const workload of new Set([...Object.keys(stored), ...asked.keys()])) {
      const wanted = asked.get(workload) ?? [];
      const controller = stored[workload]?.controller ?? wanted[0]?.controller;
      if (!controller) continue;
      const before = stored[workload] ?? noEvictions(controller);
      const pods = workloads.podsOf(workload);
      const moves = keep(this.tracker.movesOf(before).filter(({ state }) => state !== "over"));
      const entry = storedForm(before, moves, pods, now);
      if (moves.length === 0 || !entry.placedAtFirst) entry.placedAtFirst = workloads.placedAtFirst(workload);
      let allowed = wanted.length > 0 ? this.allowed(controller, moves, pods) : 0;
      for (const { pod, paced, bound, doubtful, turn } of wanted) {
        const id = podId(pod);
        const isRenewal = entry.evictions.some((eviction) => eviction.pod === id);
        if (!isRenewal && ((paced && allowed-- <= 0) || Math.max(count, this.count) >= MOST_EVICTIONS)) continue;
        // A successor that moves again is followed from here.
        entry.evictions = entry.evictions.filter((eviction) => eviction.pod !== id && eviction.successor !== id);
        const eviction = evictionOf(pod, controller, { node: pod.spec?.nodeName ?? "", pool: owner, at: now });
        const terms = { bound: bound || undefined, doubtful: doubtful || undefined, inTurn: turn && true };
        entry.evictions.push({ ...eviction, ...terms });
        this.tracker.abandoned.delete(id);
        this.tracker.settled.delete(id);
      }
      count += entry.evictions.length;
      if (entry.evictions.length > 0) result[workload] = entry;
    }
    this.count = count;
    return result;
  }

  /** A workload's first move is kept until the run ends, since it may take long for most of its pods to crash. */
  private worthKeeping(moves: Move[]): Move[] {
    const kept = moves.filter((move) => this.isWorthKeeping(move));
    const first = moves.find((move) => move.state === "ready" && !move.eviction.finite && !kept.includes(move));
    if (!first || this.count > MANY_EVICTIONS / 2) return kept;
    return [{ ...first, eviction: { ...first.eviction, lasted: true } }, ...kept];
  }

  private isWorthKeeping({ state, eviction, controller, successor }: Move): boolean {
    const { clock, workloads, nodeNamed, isLeaving, soaks } = this.scope;
    if (state !== "ready" || !successor) {
      const isRecent = clock.now() - eviction.at < FORGET_DELETED_WORKLOAD_MS;
      return isRecent || workloads.podsOf(workloadName(controller)).length > 0;
    }
    if (eviction.lasted) return false;
    const mayReturn = !!nodeNamed(eviction.node)?.spec?.unschedulable || isLeaving(eviction.node);
    if (this.isCrowded) return mayReturn && soaks && this.count < MOST_EVICTIONS / 2;
    return mayReturn || clock.now() - Math.max(eviction.at, workloads.readySince(successor)) < WATCH_SUCCESSOR_MS;
  }
}
