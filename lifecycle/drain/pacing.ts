import type { V1Pod } from "@kubernetes/client-node";
import { createdAt, uidOf } from "../../kube/kinds.js";
import { isReady, isUnreachable, readinessChangedAt } from "../../kube/nodes.js";
import { whyAwaitsSibling } from "./awaitedSiblings.js";
import { type Budget, disruptionsAllowed, explainRefusal } from "./budgets.js";
import { revisionOf, templateHashOf, workloadOf } from "./controllers.js";
import type { Disruptions } from "./disruptions.js";
import type { Obstacle } from "./evictions.js";
import { isOpen, keepsPodNames, lacksRoom, type Move, podId } from "./moves.js";
import { isActive, isDaemon, isFinished, isPodReady, isTerminating, runsToCompletion } from "./podRules.js";
import {
  cannotStart,
  FALTERING_MS,
  hasRestarted,
  hasStoppedContainer,
  isRefusedAlone,
  isServing,
  restartsOften,
} from "./podStatus.js";
import type { DrainScope } from "./scope.js";
import { isRescheduled } from "./successors.js";
import type { Turn } from "./turns.js";

const RECHECK_MS = 1000;
const SUCCESSOR_START_MS = 10_000;
// The kubelet's five minutes, and time to start.
const LONGEST_BACK_OFF_MS = 360_000;
export const STORING = "its eviction is being recorded";

/** Whether evicting this pod takes anything from its workload, so that its successor is followed. */
export function isFollowed(scope: DrainScope, pod: V1Pod): boolean {
  const mayServe = isServing(pod, scope.clock.now()) || isFaltering(scope, pod) || isStartingAnew(scope, pod);
  return mayServe && !isDaemon(pod) && !isUnreachable(scope.node());
}

/** Whether someone has restarted pods that were Ready when the run began, and this one is yet to start. */
function isStartingAnew(scope: DrainScope, pod: V1Pod): boolean {
  const { workloads, disruptions } = scope;
  const workload = workloadOf(pod) ?? "";
  if (!isReady(scope.node()) || isPodReady(pod) || hasRestarted(pod) || runsToCompletion(pod) || isFinished(pod))
    return false;
  const isNew = createdAt(pod) >= (disruptions?.tracker.startedAt ?? Infinity) && movesTo(scope, pod).length === 0;
  if (!isNew || cannotStart(pod)) return false;
  return workloads.hasGoneDown(workload) || replacesReadyPod(scope, pod, workload);
}

/** Whether a pod that was Ready is gone with no move, and this one's revision is known to run. */
function replacesReadyPod({ workloads, disruptions }: DrainScope, pod: V1Pod, workload: string): boolean {
  const left = workloads.podsOf(workload).filter((other) => workloads.wasReady(other) && isActive(other));
  const moving = disruptions?.movesOf(workload).filter(isUnderWay) ?? [];
  const isKnownToRun = left.some((other) => revisionOf(other) === revisionOf(pod));
  return isKnownToRun && left.length + moving.length < workloads.readyAtFirst(workload);
}

/** Whether it has only just failed its readiness probe, or its Node is only just back, so that it may well be Ready again. */
function isFaltering(scope: DrainScope, pod: V1Pod): boolean {
  if (!isReady(scope.node()) || isFinished(pod)) return false;
  if (hasStoppedContainer(pod)) return stoppedInOutage(scope, pod) || hasJustGoneDown(scope, pod);
  const since = scope.clock.now() - FALTERING_MS;
  if (scope.workloads.hasJustTurnedUnready(pod)) return true;
  // Its own move is open already, and would keep it from ever being evicted.
  if (movesTo(scope, pod).length > 0) return false;
  if (failedSinceFirstEviction(scope, pod)) return true;
  const nodeReadyAt = readinessChangedAt(scope.node()) ?? -Infinity;
  return nodeReadyAt > since && createdAt(pod) < nodeReadyAt && pod.status?.phase === "Running";
}

/** One crash may be all, and then no other replica is left to try the new template. */
function hasJustGoneDown({ workloads }: DrainScope, pod: V1Pod): boolean {
  return workloads.hasJustTurnedUnready(pod) && !restartsOften(pod) && workloads.hasGoneDown(workloadOf(pod) ?? "");
}

/** A controller exits when it cannot renew its leader's lease, and is back after its back-off. */
function stoppedInOutage({ workloads, clock }: DrainScope, pod: V1Pod): boolean {
  const { resumedAt } = workloads;
  return (
    clock.now() - resumedAt < LONGEST_BACK_OFF_MS && Math.abs(workloads.unreadySince(pod) - resumedAt) < FALTERING_MS
  );
}

/** A whole workload that fails its probes once others have moved may need one that the new machines cut off. */
function failedSinceFirstEviction({ workloads, disruptions }: DrainScope, pod: V1Pod): boolean {
  const isSince = workloads.unreadySince(pod) > (disruptions?.firstStoredAt ?? Infinity);
  return isSince && !workloads.podsOf(workloadOf(pod) ?? "").some(isPodReady);
}

/** The moves whose successor is this pod. */
export function movesTo({ disruptions }: Pick<DrainScope, "disruptions">, pod: V1Pod): Move[] {
  const moves = disruptions?.movesOf(workloadOf(pod) ?? "") ?? [];
  return moves.filter(({ successor }) => successor && uidOf(successor) === uidOf(pod));
}

/** Holds a pod back until its eviction is stored and, without a PodDisruptionBudget, within `drain.maxUnavailable`. */
export function pacePod(
  scope: DrainScope,
  pod: V1Pod,
  budgets: Budget[],
  turn: Turn | undefined,
  wake: () => void,
): Obstacle | undefined {
  const { disruptions, clock } = scope;
  const workload = workloadOf(pod);
  if (workload && isStartingSuccessor(scope, pod)) {
    return { pod, reason: "it replaces an evicted pod, and is still starting", retryAt: clock.now() + RECHECK_MS };
  }
  if (workload && !isPodReady(pod) && !isFinished(pod)) disruptions?.noteDown(workload);
  const awaited = whyAwaitsSibling(scope, pod, budgets);
  if (awaited) return { pod, reason: awaited, retryAt: clock.now() + RECHECK_MS };
  if (!disruptions || !workload || !isFollowed(scope, pod)) return undefined;
  // Storing it while its budget is still closed saves the write later, when it would delay the eviction.
  if (disruptions.isCrowded && budgets.some((budget) => disruptionsAllowed(budget) === 0)) return undefined;

  if (isStillProving(scope, disruptions, workload)) {
    return {
      pod,
      reason: "its workload's first new pod has not lasted minReadySeconds",
      retryAt: clock.now() + RECHECK_MS,
    };
  }

  if (budgets.length === 0 && isLastWithoutRoom(scope, pod, workload)) {
    const reason = "it is its workload's last Ready pod, and another has no room";
    return { pod, reason, awaitsRoom: true, retryAt: clock.now() + RECHECK_MS };
  }

  const ahead = turn && disruptions.nodeAhead(turn);
  if (ahead) {
    const reason = `the drain of ${ahead} needs the same workloads, and goes first`;
    return { pod, reason, retryAt: clock.now() + RECHECK_MS };
  }

  const doubtful =
    isStartingAnew(scope, pod) ||
    (failedSinceFirstEviction(scope, pod) && scope.workloads.unreadySince(pod) <= clock.now() - FALTERING_MS);
  const whySerial = !scope.isUrgent && disruptions.oneAtATime.get(workload);
  const request = { pod, wake, bound: scope.isBound(pod), turn, paced: budgets.length === 0 || !!whySerial, doubtful };
  let answer = disruptions.request(request);
  if (answer === "refused") {
    const open = disruptions.movesOf(workload).filter(isOpen);
    const others = open.filter(({ eviction }) => eviction.pod !== podId(pod));
    if (cannotRecover(scope, disruptions, workload, others)) answer = disruptions.request({ ...request, paced: false });
    else if (others.length < open.length) disruptions.withdraw(pod);
  }
  if (answer === "granted") return undefined;
  const limit = whySerial
    ? `${workload} moves one pod at a time, since ${whySerial}`
    : `${workload} has as many pods unavailable as drain.maxUnavailable allows, or one if another is down by itself`;
  const reason = explainRefusal(pod, budgets) ?? (answer === "storing" ? STORING : limit);
  return { pod, reason, retryAt: clock.now() + RECHECK_MS };
}

/** The other replicas stay where they run until one has lasted on the new template for as long as its controller asks. */
function isStillProving(scope: DrainScope, disruptions: Disruptions, workload: string): boolean {
  if (scope.removesAllCapacity || scope.isUrgent || scope.spec.force) return false;
  const moves = disruptions.movesOf(workload);
  // Asked from the first move on, so that the answer is there when its successor is Ready.
  if (!moves[0] || scope.workloads.minReadyOf(moves[0].controller) === 0) return false;
  const started = moves.filter(({ state }) => state === "ready");
  const byTemplate = Map.groupBy(started, ({ successor }) => scope.templateOf(successor?.spec?.nodeName ?? ""));
  return [...byTemplate.values()].some((alike) => !alike.some((move) => isRescheduled(scope, move)));
}

/** Its successor would be refused as its Pending twin is, and the workload be down until the drain gives up. */
function isLastWithoutRoom(scope: DrainScope, pod: V1Pod, workload: string): boolean {
  const revision = templateHashOf(pod);
  if (!revision || !isPodReady(pod) || scope.removesAllCapacity || scope.isUrgent) return false;
  const anyOther = (test: (other: V1Pod) => boolean) =>
    scope.workloads
      .podsOf(workload)
      .some((other) => uidOf(other) !== uidOf(pod) && !isTerminating(other) && test(other));
  if (anyOther(isPodReady) || scope.disruptions?.movesOf(workload).some(isUnderWay)) return false;
  const hasNoRoom = (other: V1Pod) => templateHashOf(other) === revision && isRefusedAlone(other);
  return anyOther(hasNoRoom) && scope.onNoRoom([]) !== "proceed";
}

// Such a move counts against `drain.maxUnavailable`, which knows when to go on without room.
const isUnderWay = (move: Move) => isOpen(move) && move.state !== "evicting";

/** Another drain may be about to delete its machine because this pod is scheduled, so it gets a moment to start. */
function isStartingSuccessor(scope: DrainScope, pod: V1Pod): boolean {
  const { clock, nodeName, startedAt } = scope;
  if (isPodReady(pod) || clock.now() - startedAt >= SUCCESSOR_START_MS) return false;
  if (hasRestarted(pod)) return false;
  return movesTo(scope, pod).some(({ state, eviction }) => state === "starting" && eviction.node !== nodeName);
}

/** Whether waiting for these moves would wait for the end of this very drain, or for room that was given up. */
function cannotRecover(scope: DrainScope, disruptions: Disruptions, workload: string, open: Move[]): boolean {
  if (open.every(({ eviction }) => eviction.bound && eviction.node === scope.nodeName)) return true;
  if (scope.mayHaveNewRoom()) return false;
  if (scope.removesAllCapacity) {
    if (open.some((move) => scope.startsOutsidePool(move))) return false;
    // A slow API server may have held up the first eviction, which is no time spent on its successor.
    const isOwn = open.every(({ eviction }) => eviction.at >= disruptions.tracker.startedAt);
    const since = Math.max(scope.startedAt, scope.resumedAt(), (isOwn && disruptions.firstStoredAt) || 0);
    const hasWaited = scope.clock.now() - since >= scope.spec.timeout / 2;
    return hasWaited || lacksRoom(open) || open.some(({ state }) => state === "stranded") || scope.noWorkersRemain();
  }
  const isRecovering = open.some(({ state }) => state === "starting");
  if (!lacksRoom(open) || isRecovering || disruptions.wasDown(workload)) return false;
  // A displaced pod whose replacement has no room is about to be handed back, and that replacement to go.
  const isHandedBack = ({ state, eviction }: Move) =>
    state === "unscheduled" && disruptions.tracker.stayingPod(eviction);
  if (open.some(isHandedBack)) return false;
  // An earlier Pending pod may be Pending for reasons of its own, so one pod of this drain is tried before the rest.
  const own = open.filter(({ eviction }) => eviction.at >= scope.startedAt);
  const isTrying = !lacksRoom(own) && (own.length > 0 || disruptions.isStoring(workload));
  if (isTrying && !open.some(({ controller }) => keepsPodNames(controller))) return false;
  return scope.onNoRoom(open) === "proceed" && scope.mayExceedLimit();
}

/** Kubernetes refuses to evict an unready pod whose PodDisruptionBudget wants none healthy, although nothing is at stake. */
export function isStuckSuccessor(
  scope: Pick<DrainScope, "disruptions">,
  pod: V1Pod,
  [budget, ...others]: Budget[],
): boolean {
  const { desiredHealthy, expectedPods = 0 } = budget?.status ?? {};
  if (!budget || others.length > 0 || isPodReady(pod) || desiredHealthy !== 0 || expectedPods === 0) return false;
  return movesTo(scope, pod).length > 0 && disruptionsAllowed(budget) === 0;
}
