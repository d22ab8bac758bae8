// Which evicted pods must run again before their machine is deleted or changed.
import { createdAt } from "../../kube/kinds.js";
import { workloadName } from "../drain/controllers.js";
import type { Drain } from "../drain/drain.js";
import { beganBefore, keepsPodNames, type Move } from "../drain/moves.js";
import type { DrainScope, SuccessorScope } from "../drain/scope.js";
import { awaitedPodOf, isRescheduled } from "../drain/successors.js";
import type { Action, TrackedMachine } from "../model/machine.js";
import { isAbandoned } from "../plan/order.js";
import { isInService } from "../plan/underWay.js";
import type { MachineSet } from "../state/machineSet.js";
import { factsOf, isOfTarget } from "../state/poolState.js";
import { abandonedHostOf, isOfEarlierRun } from "./beforeDrain.js";
import { deathWatch } from "./reconnect.js";
import type { Run } from "./rolloutState.js";

/** Gives, each time that it is called, the moves that keep the drained machine from its step. */
export function awaitedMoves(
  run: Run,
  machine: TrackedMachine,
  action: Action,
  scope: DrainScope,
  drain: Drain,
): () => Move[] {
  // A dead Node cannot take its pods back, and those that are stuck on it may be what their successors wait for.
  const isDead = deathWatch(run, machine);
  // Until a Node has the new version, where the pods start says nothing about it.
  const isFirstUpgrade = () =>
    action === "upgrade" && !run.state.machines.serving().some((other) => other !== machine && isOfTarget(run, other));
  // The moved pods may need one that is bound here, and comes back only after the change.
  const holdsBoundPod = () =>
    (action === "upgrade" || action === "patch") && drain.moves().some(({ eviction }) => eviction.bound);
  return () => {
    if (isFirstUpgrade() || holdsBoundPod() || isDead()) return [];
    const own = drain.moves();
    return [
      ...own.flatMap((move) => withEarlierMoves(run.state.machines, scope, move)),
      ...(action === "delete" ? crowdedOut(run, machine, scope, own) : []),
    ].filter((move) => keepsMachine(run, machine, scope, action, move));
  };
}

/** A successor on a Node whose drain was called off has the room that the pods from there would go back to. */
function crowdedOut(run: Run, machine: TrackedMachine, { disruptions }: SuccessorScope, moves: Move[]): Move[] {
  if (!disruptions) return [];
  const { startedAt } = disruptions.tracker;
  const wasDrained = (nodeName: string) => {
    const host = run.state.machines.onNodeNamed(nodeName);
    return !!host && host !== machine && run.rollout.drainedFor.has(host);
  };
  // An earlier run's move begins again if this one evicts its successor before that is Ready.
  const isOfThisRun = (move: Move) =>
    !isOfEarlierRun(run, move) || (!!move.successor && createdAt(move.successor) >= startedAt);
  const hosts = new Set(moves.flatMap(({ successor }) => successor?.spec?.nodeName ?? []));
  return [...hosts]
    .filter(wasDrained)
    .flatMap((nodeName) => disruptions.movesFrom(nodeName))
    .filter((move) => move.state !== "evicting" && isOfThisRun(move));
}

/** Whether the drained machine stays for the sake of a pod that was evicted from it. */
function keepsMachine(run: Run, machine: TrackedMachine, scope: DrainScope, action: Action, move: Move): boolean {
  if (scope.removesAllCapacity && !scope.startsOutsidePool(move)) return false;
  // A pod that is bound to the Node can only come back to it, which a new taint would prevent for good.
  if (action !== "taint" && move.eviction.bound) return false;
  const nodeName = move.successor?.spec?.nodeName;
  // One that is starting on a Node under drain is about to be evicted again, and may then have no room.
  const mustMoveOn = move.state === "starting" && run.state.machines.isUnderDrain(nodeName);
  if (nodeName === scope.nodeName || (isRescheduled(scope, move) && !mustMoveOn)) return false;
  const isEarlier = beganBefore(move, machine.stored);
  if (isEarlier && isAbandoned(factsOf(run, machine))) return false;
  // A reverted rollout's machine may be unable to go until this one has.
  if (!abandonedHostOf(run, awaitedPodOf(scope, move))) return true;
  const wasGivenUp = machine.stored.phase === "deleting" && isOfEarlierRun(run, move);
  return !isEarlier && !wasGivenUp && isInService(factsOf(run, machine));
}

/** Until a successor is Ready there is no telling whose it is, so two drains must not both count on the same one. */
function withEarlierMoves(machines: MachineSet, { disruptions }: SuccessorScope, move: Move): Move[] {
  if (move.state !== "starting" || keepsPodNames(move.controller) || !disruptions) return [move];
  const moves = disruptions.movesOf(workloadName(move.controller));
  const position = moves.findIndex(({ eviction }) => eviction.pod === move.eviction.pod);
  const isConcurrent = ({ state, eviction: { node } }: Move) =>
    state === "starting" && node !== move.eviction.node && machines.isUnderDrain(node);
  // A displaced pod's replacement was made at about the same time, and is soon either placed or given up.
  const isRival = ({ state, eviction }: Move) => state === "unscheduled" && disruptions.tracker.stayingPod(eviction);
  return [move, ...moves.slice(0, position).filter(isConcurrent), ...moves.filter(isRival)];
}
