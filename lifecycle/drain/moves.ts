// Follows evicted pods to their successors. Everything here is a function of the stored evictions and the pods.
import type { V1Pod } from "@kubernetes/client-node";
import { createdAt, nameOf, uidOf } from "../../kube/kinds.js";
import { type Controller, isArgoRollout, templateHashOf } from "./controllers.js";
import { hasFailed, isFinished, isPodReady, isTerminating, runsToCompletion, toleratesCordon } from "./podRules.js";
import { countPlaced, hasRestarted, hasStarted, isServing, isUnschedulable, type Placed } from "./podStatus.js";

const FORGET_READY_MS = 86_400_000;

/** A Ready pod that a drain is about to evict, or has evicted. */
export interface Eviction {
  pod: string;
  /** Where the successor takes the same name. */
  name?: string;
  node: string;
  /** The owner of the pool whose drain it is. */
  pool: string;
  at: number;
  /** Whether it can run on that Node only. */
  bound?: boolean;
  /** Whether it was down already, perhaps by itself. Only its own run waits for the successor. */
  doubtful?: boolean;
  /** Whether it runs to completion, so that it may have no successor by design. */
  finite?: boolean;
  /** Whether someone else deleted it, perhaps to scale its workload down. */
  deleted?: boolean;
  /** Whether its drain takes turns with others. */
  inTurn?: boolean;
  /** Of a Deployment's or an Argo Rollout's pod: its template's hash. */
  revision?: string;
  successor?: string;
  /** Whether that successor was Ready when this was last stored. */
  wasReady?: boolean;
  /** Whether that successor has run for long. The move is then open again only if it crashes and most replicas are down. */
  lasted?: boolean;
}

export interface WorkloadEvictions {
  controller: Controller;
  evictions: Eviction[];
  /** A successor was created after this time by the API server's clock, or at it and is not among `seen`. */
  after: number;
  seen: string[];
  /** Earlier pods that may yet turn out to be successors. */
  candidates: string[];
  /** The most pods that it has had Ready, or about to be, since it was last owed none. */
  ready?: number;
  /** As the run began that stored the first of these evictions. */
  placedAtFirst?: Placed;
  /** Of a Deployment: the revisions whose pods all crashed before the first of these evictions. */
  crashing?: string[];
}

export type MoveState =
  | "evicting"
  /** The controller has not created a successor, or the one that it made is lost with its Node. */
  | "absent"
  | "unscheduled"
  | "starting"
  | "ready"
  /** The successor needs a Node that is gone, or an unknown controller has made none. It counts against its workload, but is not waited for. */
  | "stranded"
  /** There is nothing to follow. */
  | "over";

export interface Move {
  controller: Controller;
  eviction: Eviction;
  state: MoveState;
  successor?: V1Pod;
  /** A successor that is lost with its Node, and has yet to be replaced. */
  lost?: V1Pod;
  /** While no successor runs: the latest that a kubelet has rejected or ended. */
  failed?: V1Pod;
  /** Whether the scheduler refuses the successor for a reason that is likely to pass. */
  isPutOff?: boolean;
}

export interface MoveFacts {
  now: number;
  nodeState(name: string): "gone" | "unreachable" | "reporting";
  /** Whether the pod is waited for although its Node is unreachable. */
  isStillAwaited(pod: V1Pod): boolean;
  /** Whether this run is going to drain the Node. */
  isLeaving(nodeName: string): boolean;
  /** Its place among the evictions as they happened, which is not the order in which they were stored. */
  turnOf(eviction: Eviction): number;
  /** Whether the drain gave this eviction up. */
  isAbandoned(eviction: Eviction): boolean;
  /** When this run began. */
  startedAt: number;
  /** Whether the user asked for the pool's room to go, so that no machine is kept for a Pending pod. */
  removesAllCapacity: boolean;
  /** Whether it has had a Ready successor. */
  hasRecovered(eviction: Eviction): boolean;
  /** Whether its workload is as well off without a successor. */
  isSettled(eviction: Eviction): boolean;
  /** Whether a successor may still be created, given how many pods the workload has or is owed already. */
  expectsSuccessor(eviction: Eviction, others: number): boolean | "overdue";
  /** Whether this successor's Node is going or gone, so that the next successor is waited for. */
  isLost(eviction: Eviction, successor: V1Pod): boolean;
  /** Whether the scheduler is known to have chosen its Node, as it can while someone has lifted the cordon. */
  wasPlaced(pod: V1Pod): boolean;
  /** Whether the scheduler's refusal is of a kind that passes, and has not lasted long. */
  isPutOff(pod: V1Pod): boolean;
  /** The workload's pods that had no room before any drain, or as a scale-up added them. */
  unschedulableBefore: string[];
  /** How many of those have got a Node since. The others may have been scaled away. */
  scheduledSince: number;
}

/** The end of a UID is enough within one workload, and keeps the stored evictions small. */
export const podId = (pod: V1Pod): string => uidOf(pod).slice(-12);
export const keepsPodNames = ({ kind }: Controller): boolean => kind === "StatefulSet";
export const isOpen = ({ state }: Move): boolean => state !== "ready" && state !== "over";
/** Whether the pod was evicted before this machine was requested, as from an earlier machine on the same host. */
export const beganBefore = ({ eviction }: Move, machine: { requestedAt: number }): boolean =>
  eviction.at < machine.requestedAt;

/** Whether the successor has a Node, and has crashed there. */
export const crashes = ({ state, successor }: Move): boolean =>
  state === "starting" && !!successor && hasRestarted(successor);

export function lacksRoom(moves: Move[]): boolean {
  return moves.some(
    ({ state, successor, isPutOff }) => state === "unscheduled" && successor && isUnschedulable(successor) && !isPutOff,
  );
}

const isLive = (pod: V1Pod) => !isTerminating(pod) && !hasFailed(pod);
const isCrashing = (pod: V1Pod, now: number) => hasRestarted(pod) && !hasStarted(pod, now);

function crashingRevisions(pods: V1Pod[], now: number): string[] {
  const byRevision = [...Map.groupBy(pods, templateHashOf)];
  return byRevision.flatMap(([revision, own]) =>
    revision && own.every((pod) => isCrashing(pod, now)) ? revision : [],
  );
}

/** The live pods that came after the stored evictions and belong to none yet, the furthest along first. */
function newcomers({ evictions, after, seen, candidates }: WorkloadEvictions, live: V1Pod[], now: number): V1Pod[] {
  const taken = new Set([...seen, ...evictions.flatMap(({ pod, successor }) => [pod, successor])]);
  const earlier = new Set(candidates);
  const progress = (pod: V1Pod) => (hasStarted(pod, now) ? 2 : pod.spec?.nodeName ? 1 : 0);
  return live
    .filter((pod) => earlier.has(podId(pod)) || (createdAt(pod) >= after && !taken.has(podId(pod))))
    .sort((a, b) => progress(b) - progress(a));
}

/** Replicas are interchangeable, so the earliest eviction gets the successor that is furthest along. */
export function followMoves(stored: WorkloadEvictions, pods: V1Pod[], facts: MoveFacts): Move[] {
  const { controller } = stored;
  const live = pods.filter(isLive);
  const byId = new Map(live.map((pod) => [podId(pod), pod]));
  const revisions = new Set(stored.evictions.flatMap(({ revision }) => revision ?? []));
  const isOfEvictedRevision = (pod: V1Pod) => revisions.has(templateHashOf(pod) ?? "");
  // Such a pod stands for one that was down by itself, and is no successor.
  const crashedBefore = (pod: V1Pod) =>
    stored.crashing?.includes(templateHashOf(pod) ?? "") && isCrashing(pod, facts.now) && !isOfEvictedRevision(pod);
  // A crash on a Node that is yet to be drained may be that of a replica which was down by itself, so it is taken last.
  const crashesOnOldNode = (pod: V1Pod) => isCrashing(pod, facts.now) && facts.isLeaving(pod.spec?.nodeName ?? "");
  const free = newcomers(stored, live, facts.now)
    .filter((pod) => !crashedBefore(pod))
    .sort((a, b) => Number(crashesOnOldNode(a)) - Number(crashesOnOldNode(b)));
  // A successor that was Ready may have been scaled away for a new revision, whose faults are not the move's.
  const takeNewcomer = (eviction: Eviction) => {
    const isChoosy = facts.hasRecovered(eviction) && live.some(isOfEvictedRevision);
    // One of another revision that has not started may belong to a rollout that is stuck, so it is the last choice.
    const index = free.findIndex((pod) => isOfEvictedRevision(pod) || hasStarted(pod, facts.now));
    return index < 0 && isChoosy ? undefined : free.splice(Math.max(0, index), 1)[0];
  };
  // A ReplicaSet that has a pod too many, as after a scale-down, may keep an earlier Pending pod instead of a new one.
  const isAlike = (pod: V1Pod) => revisions.size === 0 || isOfEvictedRevision(pod);
  const kept = live.filter((pod) => isUnschedulable(pod) && isAlike(pod) && !free.includes(pod));
  let counted = live.filter((pod) => !isFinished(pod)).length;

  const progressOf = (pod: V1Pod): MoveState => {
    if (facts.nodeState(pod.spec?.nodeName ?? "") !== "reporting")
      return facts.isStillAwaited(pod) ? "starting" : "over";
    return hasStarted(pod, facts.now) ? "ready" : "starting";
  };
  const follow = (eviction: Eviction): Omit<Move, "controller" | "eviction"> => {
    if (byId.has(eviction.pod)) return { state: facts.isAbandoned(eviction) ? "over" : "evicting" };
    if (facts.isSettled(eviction)) return { state: "over" };
    // What an interrupted run has left says nothing about a crash days later.
    if (eviction.wasReady && facts.startedAt - eviction.at > FORGET_READY_MS) return { state: "over" };
    if (eviction.lasted) {
      const successor = byId.get(eviction.successor ?? "");
      if (!successor) return { state: "over" };
      const isDown = isCrashing(successor, facts.now) && live.filter(isPodReady).length < live.length / 2;
      return { state: isDown ? progressOf(successor) : "ready", successor };
    }
    const namesake = () => live.find((pod) => nameOf(pod) === eviction.name);
    const successor = eviction.name ? namesake() : (byId.get(eviction.successor ?? "") ?? takeNewcomer(eviction));
    const isStranded = eviction.bound && facts.nodeState(eviction.node) === "gone";
    if (!successor) {
      // A StatefulSet replaces no pod that is stuck on a dead Node, until that Node is deleted.
      const holder = eviction.name === undefined ? undefined : pods.find((pod) => nameOf(pod) === eviction.name);
      const isOnDeadNode = !!holder?.spec?.nodeName && facts.nodeState(holder.spec.nodeName) !== "reporting";
      const isStuck = isOnDeadNode && !facts.isLost(eviction, holder);
      const expected = !isStuck && facts.expectsSuccessor(eviction, counted++);
      const standIn = expected === true || eviction.name || eviction.finite || isStranded ? undefined : kept.shift();
      if (standIn) return { state: "unscheduled", successor: standIn };
      if (!expected || (expected === "overdue" && eviction.finite)) return { state: "over" };
      return { state: isStranded || expected === "overdue" ? "stranded" : "absent" };
    }
    const nodeName = successor.spec?.nodeName;
    if (!nodeName)
      return { state: isStranded ? "stranded" : "unscheduled", successor, isPutOff: facts.isPutOff(successor) };
    if (!facts.isLost(eviction, successor)) return { state: progressOf(successor), successor };
    // Only its controller can have put it back on a cordoned Node, and will do so again.
    const isPinned = nodeName === eviction.node && !toleratesCordon(successor) && !facts.wasPlaced(successor);
    return { state: isPinned ? "stranded" : "absent", lost: successor };
  };
  const boundLast = stored.evictions.toSorted(
    (a, b) => Number(!!a.bound) - Number(!!b.bound) || facts.turnOf(a) - facts.turnOf(b),
  );
  const moves: Move[] = boundLast.map((eviction) => ({ controller, eviction, ...follow(eviction) }));
  // The pod that went down with its Node may have stood for a replica that was down by itself.
  const leftOver = free.filter((pod) => isAlike(pod) && (!pod.spec?.nodeName || progressOf(pod) === "starting"));
  for (const move of moves.filter(({ state, successor }) => state === "over" && successor)) {
    const successor = move.eviction.name || facts.hasRecovered(move.eviction) ? undefined : leftOver.shift();
    const state = successor?.spec?.nodeName ? "starting" : "unscheduled";
    if (successor) Object.assign(move, { state, successor, isPutOff: facts.isPutOff(successor) });
  }
  const failures = pods.filter(
    (pod) => hasFailed(pod) && !isTerminating(pod) && pod.spec?.nodeName && createdAt(pod) >= stored.after,
  );
  const failed = failures.sort((a, b) => createdAt(a) - createdAt(b)).at(-1);
  for (const move of failed ? moves : [])
    if (["absent", "unscheduled", "starting"].includes(move.state)) move.failed = failed;

  // A pod that was waiting for room has taken a new machine's, so it stands in for the successor.
  // A StatefulSet's pods are not interchangeable.
  const waiting = moves.filter(
    ({ state, successor, eviction }) =>
      state === "unscheduled" && !eviction.name && successor && isUnschedulable(successor),
  );
  const othersWaiting = live.filter(isUnschedulable).length - waiting.length;
  const excused = Math.min(facts.scheduledSince, facts.unschedulableBefore.length - othersWaiting);
  // The successor that a stand-in left waiting may be the next to get room, and is followed until it has started.
  const starting = live.filter((pod) => !isFinished(pod) && !hasStarted(pod, facts.now) && facts.wasPlaced(pod));
  const standIns = [...new Set([...facts.unschedulableBefore.flatMap((id) => byId.get(id) ?? []), ...starting])].filter(
    (pod) => pod.spec?.nodeName && !moves.some(({ successor }) => successor === pod),
  );
  for (const move of waiting.slice(0, Math.max(0, excused))) {
    const successor = standIns.shift();
    Object.assign(move, successor ? { state: progressOf(successor), successor } : { state: "over" });
  }

  if (!facts.removesAllCapacity) claimPendingPods(moves, stored, live, isAlike, facts);

  // What an earlier run left is made up for once as many pods are Ready as before, whichever they are.
  const isUp = (pod: V1Pod) => progressOf(pod) === "ready";
  const isWhole = !keepsPodNames(controller) && live.filter(isUp).length >= (stored.ready ?? Infinity);
  for (const move of isWhole ? moves.filter(isOpen) : [])
    if (move.state !== "evicting" && move.eviction.at < facts.startedAt)
      Object.assign(move, { state: "over", successor: undefined });
  return moves;
}

/** The replacement of a sibling that someone restarted has that sibling's room, and passes for a successor. */
function claimPendingPods(
  moves: Move[],
  stored: WorkloadEvictions,
  live: V1Pod[],
  isAlike: (pod: V1Pod) => boolean,
  facts: MoveFacts,
): void {
  const isPlaced = (pod: V1Pod | undefined) => !!pod?.spec?.nodeName;
  const owed = moves.filter((move) => isOpen(move) && move.state !== "evicting" && !isPlaced(move.successor)).length;
  if (!stored.placedAtFirst) return;
  const [before, now] = [stored.placedAtFirst, countPlaced(live)];
  // A pod that crashed by itself is owed no Node.
  const shortfall = before.all - now.all - owed - Math.max(0, before.crashing - now.crashing);
  const leftOver = shortfall > 0 ? live.filter((pod) => isUnschedulable(pod) && isAlike(pod)) : [];
  const unclaimed = leftOver.filter((pod) => !moves.some(({ successor }) => successor === pod)).slice(0, shortfall);
  for (const move of unclaimed.length > 0 ? moves.toReversed() : []) {
    const { name, finite, bound, lasted, node } = move.eviction;
    if ((name ?? finite ?? bound ?? lasted) || !isPlaced(move.successor) || facts.nodeState(node) === "gone") continue;
    const successor = unclaimed.shift();
    if (successor) Object.assign(move, { state: "unscheduled", successor, isPutOff: facts.isPutOff(successor) });
  }
}

/** What to store so that these moves, and no others, are followed from here. */
export function storedForm(stored: WorkloadEvictions, moves: Move[], pods: V1Pod[], now: number): WorkloadEvictions {
  const isUnderWay = stored.evictions.some(({ lasted }) => !lasted);
  const awaitsSuccessor = moves.some(({ state }) => ["unscheduled", "starting", "stranded"].includes(state));
  const unready = newcomers(stored, pods.filter(isLive), now).filter((pod) => !hasStarted(pod, now));
  // One that is only down for a moment, as with its Node, must not make up for an evicted one when it is back.
  const successors = isUnderWay ? unready : [];
  const isDueBack = (pod: V1Pod) => !!pod.spec?.nodeName && !hasRestarted(pod) && !successors.includes(pod);
  const ready = pods.filter((pod) => isLive(pod) && (isPodReady(pod) || isFinished(pod) || isDueBack(pod))).length;
  const after = pods.reduce((latest, pod) => Math.max(latest, createdAt(pod)), stored.after);
  const seen = pods.filter((pod) => createdAt(pod) === after).map(podId);
  return {
    controller: stored.controller,
    evictions: moves.map(({ eviction, state, successor, lost }) => {
      if (state === "ready" && successor) return { ...eviction, successor: podId(successor), wasReady: true };
      return { ...eviction, ...(lost && { successor: podId(lost) }), wasReady: undefined, lasted: undefined };
    }),
    after,
    seen: [...new Set([...seen, ...(after === stored.after ? stored.seen : [])])],
    candidates: awaitsSuccessor ? unready.map(podId) : [],
    ready: Math.max(ready, moves.some(isOpen) ? (stored.ready ?? 0) : 0),
    placedAtFirst: stored.placedAtFirst,
    crashing: isUnderWay ? stored.crashing : crashingRevisions(pods, now),
  };
}

/** How many more Ready pods of a workload without a PodDisruptionBudget may be evicted now. */
export function evictionsAllowed(
  { controller, moves, pods }: { controller: Controller; moves: Move[]; pods: V1Pod[] },
  maxUnavailable: (replicas: number) => number,
  now: number,
): number {
  const open = moves.filter(isOpen);
  const ours = new Set(open.flatMap(({ eviction, successor }) => [eviction.pod, successor && podId(successor)]));
  // A StatefulSet does not replace a pod until it is gone.
  const others = pods.filter(
    (pod) => !isFinished(pod) && !ours.has(podId(pod)) && (!isTerminating(pod) || keepsPodNames(controller)),
  );
  const isDegraded = others.some((pod) => isTerminating(pod) || !isServing(pod, now));
  // A blue-green preview has as many pods again, and serves nothing.
  const revisions = isArgoRollout(controller) ? [...Map.groupBy(pods.filter(isLive), templateHashOf).values()] : [];
  const replicas =
    revisions.length > 1 ? Math.max(...revisions.map(({ length }) => length)) : others.length + open.length;
  return (isDegraded ? 1 : Math.max(1, maxUnavailable(replicas))) - open.length;
}

export function evictionOf(
  pod: V1Pod,
  controller: Controller,
  { node, pool, at }: Pick<Eviction, "node" | "pool" | "at">,
): Eviction {
  const name = keepsPodNames(controller) ? nameOf(pod) : undefined;
  const revision = controller.kind === "Deployment" || isArgoRollout(controller) ? templateHashOf(pod) : undefined;
  return { pod: podId(pod), name, node, pool, at, revision, finite: runsToCompletion(pod) || undefined };
}
