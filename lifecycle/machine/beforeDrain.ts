// What the cluster's pods must be like before a drain begins.
import type { V1Pod } from "@kubernetes/client-node";
import { keyOf, nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { abridged } from "../../support/log.js";
import { workloadName, workloadOf } from "../drain/controllers.js";
import { evictIfDown } from "../drain/downPods.js";
import { drainFacts } from "../drain/verdicts.js";
import { beganBefore, lacksRoom, type Move } from "../drain/moves.js";
import { isDaemon, isFinished, isPodReady, judgePod, toleratesCordon } from "../drain/podRules.js";
import { hasRestarted } from "../drain/podStatus.js";
import { awaitSuccessors, isRescheduled } from "../drain/successors.js";
import { removesAllCapacity } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import { isCordonedByOthers } from "../model/nodeState.js";
import { isAbandoned } from "../plan/order.js";
import { type Cause, isProgramCause, type Step } from "../plan/types.js";
import { isInService } from "../plan/underWay.js";
import { factsOf, type Pool } from "../state/poolState.js";
import { needsSoundCanary, newMachines, recheckCanary, requireDaemonSets } from "./daemonSets.js";
import { noteDaemonSets } from "./drainedDaemonSets.js";
import { isBound, mayStayThrough, successorScope } from "./drainScope.js";
import { awaitDownSiblings } from "./downSiblings.js";
import { noteTaints, requireNoWarnedTaints } from "./initialization.js";
import { requireLabelledDaemonSetsStay } from "./labelledDaemonSets.js";
import { requireDaemonSetsOnNewerPools } from "./newerPools.js";
import type { Run } from "./rolloutState.js";
import { giveWayToInterruption } from "./steps.js";

/** Waits until what earlier steps have moved or started is running. */
export async function awaitWorkloadsReady(
  run: Run,
  machine: TrackedMachine,
  nodeName: string,
  cause: Cause,
): Promise<void> {
  await evictCrashingSiblings(run, machine, nodeName);
  await awaitEarlierMoves(run, machine, cause);
  await awaitDownSiblings(run, machine, nodeName, cause);
  if (cause === "scaleDown" || (cause !== "failedCanary" && isInService(factsOf(run, machine)))) {
    const unchecked = newMachines(run).filter(({ activity }) => activity.isUnchecked);
    await requireDaemonSets(run, unchecked, run.rollout.halted);
    for (const { activity } of unchecked) activity.isUnchecked = false;
    if (needsSoundCanary(run, machine, cause)) requireNoWarnedTaints(run);
    await recheckCanary(run, machine, cause, run.rollout.halted);
  }
  await requireDaemonSetsOnNewerPools(run, machine, nodeName);
  await requireLabelledDaemonSetsStay(run, machine, nodeName, cause);
  await noteDaemonSets(run, nodeName);
  noteTaints(run, machine);
}

export const isOfEarlierRun = ({ rollout }: Run, { eviction }: Move): boolean =>
  eviction.at < (rollout.openDisruptions?.tracker.startedAt ?? 0);

/** The pod's machine, if that is left from a reverted rollout and this run may remove it. */
export function abandonedHostOf(pool: Pool, pod: V1Pod | undefined): TrackedMachine | undefined {
  const host = pool.state.machines.onNodeNamed(pod?.spec?.nodeName);
  const facts = host && factsOf(pool, host);
  return facts && isAbandoned(facts) && !facts.handsOff && !facts.localClaims ? host : undefined;
}

/**
 * Pods that crash on the machines of a reverted rollout use up their workload's budget, and the limits may not let
 * those machines go before this one. So the pods are evicted, to start again elsewhere.
 */
async function evictCrashingSiblings(run: Run, machine: TrackedMachine, nodeName: string): Promise<void> {
  const { config, services, state, rollout } = run;
  const workloads = await state.workloads();
  // An ordered StatefulSet makes no successor while an earlier pod crashes.
  const moved = rollout.openDisruptions?.movesFrom(nodeName).map(({ controller }) => workloadName(controller)) ?? [];
  const names = new Set([...workloads.podsOn(nodeName).flatMap((pod) => workloadOf(pod) ?? []), ...moved]);
  const moves = [...names].flatMap((name) => rollout.openDisruptions?.movesOf(name) ?? []);
  // A pool's first template is never staged, although it may have failed the pods that another pool or run moved.
  const failedHostOf = (pod: V1Pod) => {
    const host = state.machines.onNodeNamed(pod.spec?.nodeName);
    const isMoved = moves.some(
      (move) => move.successor === pod && (move.eviction.pool !== config.owner || isOfEarlierRun(run, move)),
    );
    return isMoved && host && factsOf(run, host).outdated ? host : abandonedHostOf(run, pod);
  };
  for (const pod of [...names].flatMap((name) => workloads.podsOf(name))) {
    if (isPodReady(pod) || !hasRestarted(pod)) continue;
    const host = failedHostOf(pod);
    const isDrainedAnyway = host === machine ? machine.stored.staged : host?.activity.action;
    if (!host || isDrainedAnyway || !isReady(host.observed.node)) continue;
    const { action } = judgePod(
      pod,
      drainFacts(host.observed.node, config.spec.drain, workloads, services.clock.now()),
    );
    if (action === "evict") await evictIfDown(services.api, await successorScope(run, rollout.halted), pod);
  }
}

/** Where a drain had to continue without room, or failed, its pods come back before another Node is drained. */
export async function awaitEarlierMoves(run: Run, machine: TrackedMachine, cause: Cause): Promise<void> {
  if (removesAllCapacity(run.config) || cause === "failedCanary" || !isInService(factsOf(run, machine))) return;
  // It has no pods, and its place is what the earlier ones are waiting for.
  if (machine.activity.isUseless) return;
  const scope = await successorScope(run, run.rollout.halted, machine);
  const { disruptions } = scope;
  const { stored, activity } = machine;
  const isReplaced = activity.action === "delete" && isProgramCause(cause);
  // Only what an earlier rollout left, or was made since the eviction, may be to blame for the pod.
  const isStuckHere = (move: Move) =>
    (stored.staged || (isReplaced && beganBefore(move, stored) && !!move.successor && hasRestarted(move.successor))) &&
    !activity.isNew &&
    run.state.machines.onNodeNamed(move.successor?.spec?.nodeName) === machine;
  // The outdated machine that a pod crashes on may be unable to go until this one has.
  const isStuckOnOutdated = (move: Move) => {
    const host =
      move.successor && hasRestarted(move.successor) && run.state.machines.onNodeNamed(move.successor.spec?.nodeName);
    if (!host || !factsOf(run, host).outdated) return false;
    if (isAbandoned(factsOf(run, machine))) return !!abandonedHostOf(run, move.successor);
    return isReplaced && isOfEarlierRun(run, move) && host.stored.revision === stored.revision && host !== machine;
  };
  // An earlier run's pods have no room even on this empty machine, so only its replacement can bring some.
  const needsItsPlace = (move: Move) =>
    isReplaced &&
    isOfEarlierRun(run, move) &&
    lacksRoom([move]) &&
    scope.workloads.podsOn(nameOf(machine.observed.node ?? {})).every((pod) => isDaemon(pod) || isFinished(pod));
  const isAwaited = (move: Move) =>
    !needsItsPlace(move) &&
    !run.state.machines.isUnderDrain(move.eviction.node) &&
    !isStuckHere(move) &&
    // Another's cordon outlasts a run, and only this Node's drain makes way for the pods that it blocks.
    !(isCordonedByOthers(machine.observed.node) && run.state.machines.onNodeNamed(move.eviction.node) === machine) &&
    !isStuckOnOutdated(move) &&
    // Replacing what an abandoned rollout left may be the only way to bring that rollout's pods back.
    !(stored.staged && cause !== "taint" && isOfEarlierRun(run, move)) &&
    !isRescheduled(scope, move);
  const checkpoint = () => giveWayToInterruption(machine, cause);
  await awaitSuccessors({ ...scope, checkpoint }, () => disruptions?.ownMoves().filter(isAwaited) ?? []);
}

/** Muster leaves another's cordon in place, so a pod that can run only on that Node would stay Pending. */
export async function requireBoundPodsCanReturn(run: Run, machine: TrackedMachine, { action }: Step): Promise<void> {
  const { node } = machine.observed;
  const { awaitWorkloads, force } = run.config.spec.drain;
  if (!node || action === "delete" || !awaitWorkloads || force || !isCordonedByOthers(node)) return;
  const workloads = await run.state.workloads();
  const facts = drainFacts(node, run.config.spec.drain, workloads, run.services.clock.now());
  const isStranded = (pod: V1Pod) =>
    isPodReady(pod) &&
    judgePod(pod, facts).action === "evict" &&
    !toleratesCordon(pod) &&
    !mayStayThrough(action, run, machine, pod) &&
    isBound(run, machine, pod);
  const pods = workloads.podsOn(nameOf(node)).filter(isStranded).map(keyOf);
  if (pods.length > 0)
    throw new Error(`${abridged(pods)} can run only on this Node, which someone has cordoned; uncordon it first`);
}
