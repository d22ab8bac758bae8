import type { V1Node, V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { createdAt, keyOf } from "../../kube/kinds.js";
import { isUnreachable } from "../../kube/nodes.js";
import type { Clock } from "../../support/clock.js";
import {
  type Controller,
  isArgoRollout,
  isVirtualMachine,
  ordinalOf,
  readReplicas,
  type Replicas,
  replicaSetOf,
  templateHashOf,
  workloadName,
  workloadOf,
} from "./controllers.js";
import { CrashedJobs } from "./crashedJobs.js";
import type { EvictionStore } from "./evictionStore.js";
import { type Eviction, followMoves, keepsPodNames, type Move, podId, type WorkloadEvictions } from "./moves.js";
import { PendingPods } from "./pendingPods.js";
import { isActive, isDisplaced, isPodReady, isTerminating, isUp } from "./podRules.js";
import { describeUnready, isPutOff, isUnschedulable, whyUnscheduled } from "./podStatus.js";
import type { Workloads } from "./workloads.js";

/** An eviction that was stored this long ago and has not happened was given up, perhaps by a run that died. */
export const EVICTION_LAPSES_MS = 60_000;
// A controller is asked what it wants only when a successor is late, which is rare.
const LATE_MS = 1000;
const LOOK_UP_EVERY_MS = 3000;
// A controller that cannot be read gets this long to create a successor. A Job waits ten seconds first.
const UNKNOWN_CONTROLLER_GRACE_MS = 20_000;
const MEMO_MS = 250;

export interface TrackerScope {
  api: KubeApi;
  clock: Clock;
  owner: string;
  drainTimeout: number;
  removesAllCapacity: boolean;
  workloads: Workloads;
  nodeNamed: (name: string) => V1Node | undefined;
  /** `deleted` is for a Node that this run has drained, from the order to delete its machine on. */
  kindOfNode: (name: string) => "own" | "deleted" | "takenOver" | "other";
  /** Whether this run is going to drain the Node. */
  isLeaving: (name: string) => boolean;
  /** Whether pods may find this Node unlike the one that they left, since it is of a rollout or not the pool's. */
  isUntried: (name: string) => boolean;
  /** Whether the pod is waited for although its Node is unreachable. */
  isStillAwaited: (pod: V1Pod) => boolean;
}

/** Supplies `followMoves` with what it needs from the cluster, and remembers its answers until something changes. */
export class MoveTracker {
  /** Pods that this run's drains have stopped trying to evict. */
  readonly abandoned = new Set<string>();
  /** Pods whose eviction may have been accepted, whatever the watch shows. */
  readonly sent = new Set<string>();
  /** Pods that are owed no successor. */
  readonly settled = new Set<string>();
  readonly startedAt: number;
  private readonly pending: PendingPods;
  private readonly crashedJobs: CrashedJobs;
  /** The pods that this run has seen the scheduler place. */
  private readonly placed = new Set<string>();
  /** For those of them that it refused at first, its reason. */
  private readonly refusals = new Map<string, string>();
  /** The evicted pods whose successor has been seen Ready. */
  private readonly recovered = new Set<string>();
  private readonly turns = new Map<string, number>();
  private nextTurn = 0;
  private readonly absentSince = new Map<string, number>();
  private readonly replicas = new Map<string, { askedAt: number; answer?: Replicas; answeredFor?: number }>();
  /** The Nodes that pods have been evicted from. */
  private readonly freed: Set<string>;
  private memo = new WeakMap<WorkloadEvictions, { pods: V1Pod[]; at: number; moves: Move[] }>();

  constructor(
    private readonly scope: TrackerScope,
    private readonly store: Pick<EvictionStore, "workloads">,
  ) {
    this.startedAt = scope.clock.now();
    this.freed = new Set(Object.values(store.workloads).flatMap(({ evictions }) => evictions.map(({ node }) => node)));
    this.pending = new PendingPods({
      workloads: scope.workloads,
      isSuccessor: (workload, pod) => {
        const stored = store.workloads[workload];
        return !!stored && this.movesOf(stored).some(({ successor }) => successor === pod);
      },
      isUntouched: (nodeName) => !this.freed.has(nodeName) && scope.isLeaving(nodeName),
    });
    this.pending.start();
    this.crashedJobs = new CrashedJobs(scope, (workload) =>
      Math.min(...(store.workloads[workload]?.evictions ?? []).map(({ at }) => (at < this.startedAt ? Infinity : at))),
    );
    this.forgetAnswers();
    scope.workloads.pods.subscribe((pod, previous) => {
      const workload = pod?.spec?.nodeName && !previous?.spec?.nodeName && workloadOf(pod);
      if (workload && previous && scope.nodeNamed(pod.spec?.nodeName ?? "")) this.placed.add(podId(pod));
      if (workload && previous && isUnschedulable(previous)) this.refusals.set(podId(pod), whyUnscheduled(previous));
    });
  }

  movesOf(stored: WorkloadEvictions): Move[] {
    const pods = this.scope.workloads.podsOf(workloadName(stored.controller));
    const at = this.scope.clock.now();
    const before = this.memo.get(stored);
    if (before?.pods === pods && at - before.at < MEMO_MS) return before.moves;
    const moves = this.follow(stored, pods);
    this.memo.set(stored, { pods, at, moves });
    return moves;
  }

  /** The pod of an eviction, if it is still on its Node. */
  stayingPod({ pod, node }: Eviction): V1Pod | undefined {
    return this.scope.workloads.podsOn(node).find((other) => podId(other) === pod && !isTerminating(other));
  }

  /** The same, for an eviction that its drain gave up. */
  sparedPod(eviction: Eviction): V1Pod | undefined {
    return this.abandoned.has(eviction.pod) ? this.stayingPod(eviction) : undefined;
  }

  forgetAnswers(): void {
    this.memo = new WeakMap();
  }

  describe({ controller, eviction, successor, lost, failed, state }: Move): string {
    const workload = workloadName(controller);
    const isHiddenJob = controller.kind === "Job" && this.replicas.get(workload)?.answer === "forbidden";
    const doubt = isHiddenJob
      ? " (Muster lacks the permission to get jobs, so it assumes that this one has failed)"
      : "";
    if (failed) return `${workload}: ${[successor ?? [], failed].flat().map(describeUnready).join("; ")}${doubt}`;
    // It may crash on the only Node that had room for it.
    const refusal = successor && this.refusals.get(podId(successor));
    if (refusal) return `${workload}: ${describeUnready(successor)}; before that it was Pending: ${refusal}`;
    if (successor) return `${workload}: ${describeUnready(successor)}`;
    if (lost) return `${workload}: pod ${keyOf(lost)} is on ${lost.spec?.nodeName}, which is unreachable or deleted`;
    if (state === "evicting") return `${workload}: a pod is being evicted from ${eviction.node}`;
    const permission = `${controller.kind.toLowerCase()}s`;
    const hint =
      this.replicas.get(workload)?.answer === "forbidden"
        ? `Muster cannot tell whether it was scaled down without the permission to get ${permission}`
        : controller.kind === "Job"
          ? "a Job that has lost many pods waits up to ten minutes, so see its events or raise drain.timeout"
          : "see its events";
    return `${workload} has not replaced the pod evicted from ${eviction.node}; ${hint}`;
  }

  private follow(stored: WorkloadEvictions, pods: V1Pod[]): Move[] {
    const { clock, nodeNamed } = this.scope;
    const now = clock.now();
    const staying = new Set(pods.filter((pod) => !isTerminating(pod)).map(podId));
    // Until a deletion is stored, other pools' evictions that came before it may be unknown.
    const isStored = this.store.workloads[workloadName(stored.controller)] === stored;
    for (const { pod, node, deleted } of stored.evictions) {
      this.freed.add(node);
      // A displaced pod that is handed back loses its turn, or it would take the successor of one that went before it.
      if (staying.has(pod)) this.turns.delete(pod);
      else if (!this.turns.has(pod) && (isStored || !deleted)) this.turns.set(pod, this.nextTurn++);
    }
    // A pod that has been handed back is not among its workload's pods until its ReplicaSet adopts it.
    const handedBack = stored.evictions
      .flatMap((eviction) => (staying.has(eviction.pod) ? [] : (this.sparedPod(eviction) ?? [])))
      .filter((pod) => !isDisplaced(pod));
    const moves = followMoves(stored, [...pods, ...handedBack], {
      now,
      startedAt: this.startedAt,
      removesAllCapacity: this.scope.removesAllCapacity,
      isLeaving: this.scope.isLeaving,
      isStillAwaited: this.scope.isStillAwaited,
      turnOf: (eviction) => this.turnOf(eviction),
      nodeState: (name) => (!nodeNamed(name) ? "gone" : isUnreachable(nodeNamed(name)) ? "unreachable" : "reporting"),
      isAbandoned: (eviction) => this.isAbandoned(eviction),
      expectsSuccessor: (eviction, others) => this.expectsSuccessor(stored, eviction, others, pods),
      isLost: (eviction, successor) => this.isLost(eviction, successor),
      hasRecovered: (eviction) => this.hasRecovered(eviction),
      isSettled: ({ pod }) => this.settled.has(pod),
      wasPlaced: (pod) => this.placed.has(podId(pod)),
      isPutOff: (pod) => isPutOff(pod) && now - createdAt(pod) < this.scope.drainTimeout / 4,
      ...this.pending.factsOf(workloadName(stored.controller)),
    });
    for (const move of moves) {
      const { eviction, successor, state } = move;
      if (state === "absent") move.failed ??= this.crashOf(stored.controller, eviction);
      if (successor) this.absentSince.delete(eviction.pod);
      if (state === "ready") this.recovered.add(eviction.pod);
    }
    return moves;
  }

  /** For a pod that the watch still shows, which after an outage says nothing. */
  private isAbandoned({ pod, pool, at }: Eviction): boolean {
    const { clock, owner, workloads } = this.scope;
    const hasLapsed = clock.now() - at > EVICTION_LAPSES_MS && workloads.pods.live && !this.sent.has(pod);
    return this.abandoned.has(pod) || hasLapsed || (pool === owner && at < this.startedAt);
  }

  /** What an earlier run left with no successor may have been scaled away, so it must not take one of this run's. */
  private turnOf({ pod, at }: Eviction): number {
    if (at < this.startedAt && this.absentSince.has(pod)) return this.nextTurn + 1;
    return this.turns.get(pod) ?? this.nextTurn;
  }

  // When a Node of the pool fails, the limits stop the drains and repair brings the pod back. Others have no such guard.
  private isLost({ pod, pool, at, bound }: Eviction, { spec }: V1Pod): boolean {
    const { owner, nodeNamed, kindOfNode } = this.scope;
    if (bound || pool !== owner || at < this.startedAt) return false;
    const kind = kindOfNode(spec?.nodeName ?? "");
    const node = nodeNamed(spec?.nodeName ?? "");
    return kind === "deleted" || (kind === "other" && (!node || isUnreachable(node)) && !this.recovered.has(pod));
  }

  private expectsSuccessor(
    { controller, evictions }: WorkloadEvictions,
    eviction: Eviction,
    others: number,
    pods: V1Pod[],
  ): boolean | "overdue" {
    const now = this.scope.clock.now();
    const isStillThere = pods.some((pod) => podId(pod) === eviction.pod);
    if (isStillThere && this.scope.nodeNamed(eviction.node)) return true;
    const since = this.absentSince.get(eviction.pod) ?? now;
    this.absentSince.set(eviction.pod, since);
    if (now - since < LATE_MS) return true;
    if (isArgoRollout(controller)) return this.isReplicaSetShort(controller, eviction, pods, since);
    const replicas = this.replicasSince(controller, since);
    const mayHaveGivenUp = typeof replicas === "object" ? replicas.hasGivenUp : replicas === "forbidden";
    const mayBackOff = isVirtualMachine(controller) && !pods.some(isUp);
    if ((mayHaveGivenUp || mayBackOff) && this.crashOf(controller, eviction)) return true;
    if (typeof replicas === "object") {
      const isScaledAway = !!eviction.name && ordinalOf(eviction.name) >= (replicas.endOrdinal ?? Infinity);
      if (isScaledAway || others < replicas.count) return !isScaledAway;
      // The unready pods of a Deployment's stuck rollout make up its numbers, but replace no pod of another revision.
      const isStuck = (pod: V1Pod) => isActive(pod) && templateHashOf(pod) !== eviction.revision && !isPodReady(pod);
      return pods.some(isStuck) && this.isReplicaSetShort(controller, eviction, pods, since);
    }
    if (replicas === undefined || (replicas === "forbidden" && keepsPodNames(controller) && !eviction.deleted))
      return true;
    const { drainTimeout } = this.scope;
    if (now - since < Math.min(UNKNOWN_CONTROLLER_GRACE_MS, drainTimeout / 2)) return true;
    // What Muster did not take down may have been scaled away. An operator may also just be slow.
    const hasLostSuccessor = (other: Eviction) =>
      other === eviction
        ? this.hasRecovered(other)
        : other.wasReady && !pods.some((pod) => podId(pod) === other.successor);
    const mayBeScaledAway = eviction.deleted ?? evictions.some(hasLostSuccessor);
    const isPrompt = eviction.deleted && controller.apiVersion === "apps/v1";
    return mayBeScaledAway && (isPrompt || now - since >= drainTimeout / 4) ? false : "overdue";
  }

  /** A Job that has failed never runs again, so it stops only the run that moved it. */
  private crashOf(controller: Controller, { at }: Eviction): V1Pod | undefined {
    return at < this.startedAt ? undefined : this.crashedJobs.crashOf(workloadName(controller));
  }

  private hasRecovered({ pod, successor, at }: Eviction): boolean {
    return this.recovered.has(pod) || (!!successor && at < this.startedAt);
  }

  private isReplicaSetShort(controller: Controller, { revision }: Eviction, pods: V1Pod[], since: number): boolean {
    if (!revision) return false;
    const live = pods.filter(isActive);
    const wanted = this.replicasSince(replicaSetOf(controller, revision), since);
    const { length } = live.filter((pod) => templateHashOf(pod) === revision);
    return wanted === undefined || (typeof wanted === "object" && length < wanted.count);
  }

  /** The latest answer to a question asked after `since`. It asks again in the background. */
  private replicasSince(controller: Controller, since: number): Replicas | undefined {
    const now = this.scope.clock.now();
    const known = this.replicas.get(workloadName(controller)) ?? { askedAt: -Infinity };
    this.replicas.set(workloadName(controller), known);
    if (now - known.askedAt >= LOOK_UP_EVERY_MS) {
      known.askedAt = now;
      readReplicas(this.scope.api, controller).then(
        (answer) => Object.assign(known, { answer, answeredFor: now }),
        // Without an answer the successor is waited for, and the question is asked again.
        () => {},
      );
    }
    return (known.answeredFor ?? -Infinity) >= since ? known.answer : undefined;
  }
}
