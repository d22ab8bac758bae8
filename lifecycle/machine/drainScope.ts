// What a drain may ask of its pool while it runs. The drain itself knows only one Node and the cluster's pods.
import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { createdAt, nameOf } from "../../kube/kinds.js";
import { isUnreachable, versionOf } from "../../kube/nodes.js";
import { workloadName } from "../drain/controllers.js";
import { crashes, isOpen, type Move } from "../drain/moves.js";
import { isDaemon, isPinned, isPodReady, isUp } from "../drain/podRules.js";
import { isUnschedulable } from "../drain/podStatus.js";
import type { DrainScope, SuccessorScope } from "../drain/scope.js";
import { removesAllCapacity } from "../model/config.js";
import { type Action, hostOf, isGone, isMaintained, isPastSaving, type TrackedMachine } from "../model/machine.js";
import { isCordonedByOthers } from "../model/nodeState.js";
import { PATCH_ANNOTATION } from "../model/patch.js";
import type { NoRoomPolicy } from "../model/spec.js";
import { toleratesNewTaints } from "../model/taints.js";
import { isDeferred } from "../plan/deferral.js";
import { repairBrake } from "../plan/desiredSteps.js";
import { isAbandoned } from "../plan/order.js";
import type { MachineFacts, Step } from "../plan/types.js";
import {
  hasEnoughAvailable,
  isInService,
  needsAllRoom,
  type NoRoomFacts,
  prefersReplacement,
  uselessMachine,
  whenNoRoom,
  zoneAhead,
} from "../plan/underWay.js";
import { awaitsTakeOver, hasOtherTaker } from "../state/foreignNodes.js";
import { allFacts, factsOf, type Pool, wantedOf } from "../state/poolState.js";
import { hasFreshWatches } from "./freshness.js";
import { noWorkersRemain } from "./lastWorkers.js";
import { mayReconnect } from "./reconnect.js";
import type { Run } from "./rolloutState.js";
import { DrainCancelled, setStatus } from "./steps.js";
import { leaveTopology } from "./topology.js";

const MACHINES_PER_MS = 10;
const TIMESTAMP_MS = 1000;
// The scheduler's longest back-off.
const RESCHEDULE_MS = 10_000;
// The longest notice of an interruption. A failed run goes on with such a drain for this long.
const NOTICE_MS = 120_000;

export interface DrainRequest extends Pick<Step, "action" | "cause"> {
  /** Pods stay bound to this name even if someone deletes the Node. */
  nodeName: string;
  signal: AbortSignal;
  api: KubeApi;
}

export async function successorScope(run: Run, signal: AbortSignal, machine?: TrackedMachine): Promise<SuccessorScope> {
  const {
    config: { spec },
    services: { clock, log },
    state,
    rollout,
  } = run;
  const [workloads, disruptions] = await Promise.all([state.workloads(), rollout.disruptions()]);
  return {
    ...{ clock, signal, workloads },
    spec: spec.drain,
    disruptions: spec.drain.awaitWorkloads ? disruptions : undefined,
    templateOf: (nodeName) => {
      const { stored, observed, activity } = state.machines.onNodeNamed(nodeName) ?? {};
      const version = versionOf(observed?.node, spec.version);
      const patch = observed?.node?.metadata?.annotations?.[PATCH_ANNOTATION];
      return (
        stored &&
        `${stored.revision} ${version} ${stored.placement?.size} ${!!(stored.staged ?? stored.renews ?? activity?.isNew)} ${patch}`
      );
    },
    startsOutsidePool: ({ state: stage, successor, controller, eviction }) =>
      run.config.purpose !== "delete" &&
      stage === "starting" &&
      !state.machines.onNodeNamed(successor?.spec?.nodeName) &&
      // It may need one of those that are left with no Node.
      !disruptions.leavesPodsWithoutNode() &&
      // Or it may stand for a replica that was down by itself, and have taken the room of the real successor.
      !workloads
        .podsOf(workloadName(controller))
        .some((pod) => isUnschedulable(pod) && createdAt(pod) > eviction.at - TIMESTAMP_MS),
    hasNode: (name) => !!state.nodes.get(name),
    isNodeUnreachable: (name) => isUnreachable(state.nodes.get(name)),
    onNoRoom: () => onNoRoom(run, machine),
    checkpoint: () => {},
    onProgress: (status) => (machine ? setStatus(rollout, machine, status) : log.progress(status)),
  };
}

export async function drainScope(run: Run, machine: TrackedMachine, request: DrainRequest): Promise<DrainScope> {
  const {
    config,
    services: { clock, log },
    state,
    rollout,
  } = run;
  const { action, nodeName, signal } = request;
  const { name, observed } = machine;
  const startedAt = clock.now();
  const isUrgent = request.cause === "interruption";
  const endIfFailed = () =>
    isUrgent && rollout.halted.aborted && !signal.aborted && cancelDrain(machine, "the run has failed");
  const hasLeftovers = state.machines.all().some(({ stored, activity }) => stored.staged && !activity.isNew);
  return {
    ...(await successorScope(run, signal, machine)),
    ...{ log, owner: config.owner, nodeName, startedAt, isUrgent, removesAllCapacity: removesAllCapacity(config) },
    api: request.api.with({ signal }),
    leavesPoolShort: action === "delete" ? wantedOf(run, rollout).surge === 0 : action !== "takeOver",
    resumedAt: rollout.resumedAt,
    isFresh: () => hasFreshWatches(run),
    node: () => observed.node,
    mayReconnect: () => !isUrgent && mayReconnect(run, machine, startedAt),
    onNodeChange: (listener) => state.machines.onChange(machine, listener),
    makeWayFor: (pods) => leaveTopology(run, machine, pods),
    isBound: (pod) => isBound(run, machine, pod),
    mayStay: (pod) => mayStayThrough(action, run, machine, pod),
    mayHaveNewRoom: () => clock.now() - rollout.uncordonedAt < RESCHEDULE_MS,
    mayExceedLimit: () => {
      if (!isUrgent && awaitsUncordon(run, machine, nodeName, startedAt)) return false;
      if (rollout.exceedsLimit?.activity.drain !== "evicting") rollout.exceedsLimit = machine;
      return rollout.exceedsLimit === machine;
    },
    checkpoint: () => {
      if (clock.now() - startedAt >= NOTICE_MS) endIfFailed();
      requireSpare(run, machine, request);
      if (hasLeftovers && action === "delete") giveWayToCrashingHost(run, machine, nodeName, startedAt);
    },
    onNoRoom: (moves) => {
      // Only the next run can make room.
      endIfFailed();
      leaveTopology(
        run,
        machine,
        moves.flatMap(({ successor }) => successor ?? []),
      );
      const policy = onNoRoom(run, machine, moves);
      // The pool needs this machine's place again. To keep it is quicker than to make its like.
      if (policy === "proceed" && request.cause === "scaleDown" && config.purpose === "repair")
        throw new Error("its pods have no room on other Nodes");
      return policy;
    },
    noWorkersRemain: () => noWorkersRemain(run),
    onProgress: (status) => setStatus(rollout, machine, `draining ${name}: ${status}`),
  };
}

/** A tool such as kured cordons a Node for minutes, and its room may be all that the pods lack. */
function awaitsUncordon(
  { config, services, state, rollout }: Run,
  draining: TrackedMachine,
  nodeName: string,
  startedAt: number,
): boolean {
  const since = services.clock.now() - config.spec.drain.timeout / 2;
  // To wait would only keep down a workload that has lost its last pod.
  const isDown = ({ controller }: Move) => !rollout.watchedPods?.podsOf(workloadName(controller)).some(isUp);
  if (startedAt <= since || rollout.openDisruptions?.movesFrom(nodeName).some((move) => isOpen(move) && isDown(move)))
    return false;
  const isLent = ({ observed: { node }, activity }: TrackedMachine) =>
    !activity.action && isCordonedByOthers(node) && (rollout.cordonedAt.get(nameOf(node ?? {})) ?? -Infinity) > since;
  return state.machines.serving().some((other) => other !== draining && isLent(other));
}

export const isBound = ({ state }: Pick<Pool, "state">, machine: TrackedMachine, pod: V1Pod): boolean =>
  isPinned(pod) || !!state.localVolumes?.binds(pod, hostOf(machine));

/** Whether the drain before this action leaves the pod where it is. */
export function mayStayThrough(action: Action, pool: Pool, machine: TrackedMachine, pod: V1Pod): boolean {
  const { node } = machine.observed;
  if (action === "evacuate") return isBound(pool, machine, pod);
  return action === "taint" && (!node || toleratesNewTaints(pool.config.spec, node, pod));
}

export function cancelDrain({ activity }: TrackedMachine, reason: string): never {
  activity.drain = "cancelled";
  throw new DrainCancelled(reason);
}

/** A step that has disturbed nothing yet does not begin to once its window has closed. */
export function isDeferredNow(run: Run, machine: TrackedMachine, { cause }: Pick<Step, "cause">): boolean {
  const { deferral } = wantedOf(run, run.rollout);
  return !!deferral && isDeferred(deferral, factsOf(run, machine), cause);
}

/** More machines may have failed while a repair waited for its turn. */
export function isRepairPausedNow(run: Run, machine: TrackedMachine, { cause }: Pick<Step, "cause">): boolean {
  if (cause !== "unhealthy") return false;
  const machines = allFacts(run).map((facts) => (facts.name === machine.name ? { ...facts, busy: undefined } : facts));
  return repairBrake(wantedOf(run, run.rollout), machines) !== undefined;
}

/** The plan allowed this step, but other machines may have failed since, and a person may have stepped in. */
export function requireSpare(
  run: Run,
  machine: TrackedMachine,
  { action, cause }: Pick<Step, "action" | "cause">,
): void {
  const mayStay = run.config.purpose !== "delete" && !isPastSaving(machine);
  if (mayStay && isMaintained(machine.observed.node) && !isGone(machine, run.services.clock.now())) {
    cancelDrain(machine, "it has muster/maintenance=true");
  }
  if (machine.isForeign && machine.observed.node && (!awaitsTakeOver(run, machine) || hasOtherTaker(run, machine))) {
    cancelDrain(machine, "it is no longer this pool's to take over");
  }
  if (cause === "surplus" && run.rollout.isShort && machine.stored.phase === "serving") {
    const facts = factsOf(run, machine);
    if (isInService(facts) && !facts.outdated) cancelDrain(machine, "the pool needs it again");
  }
  if (cause === "lost" || action === "restart") return;
  if (!(action === "taint" ? canSpareOne(run, machine) : canSpare(run, machine))) {
    cancelDrain(machine, "too few other Nodes are available");
  }
}

// A taint or a patch is applied Node by Node, also where the limits allow none to be unavailable.
function canSpareOne(run: Run, machine: TrackedMachine): boolean {
  const wanted = wantedOf(run, run.rollout);
  const limits = { ...wanted, unavailable: Math.max(1, wanted.unavailable) };
  return !isInService(factsOf(run, machine)) || hasEnoughAvailable(limits, allFacts(run));
}

export function canSpare(run: Run, machine: TrackedMachine): boolean {
  if (machine.activity.action === "patch") return canSpareOne(run, machine);
  const { rollout } = run;
  const now = run.services.clock.now();
  if (now < rollout.enoughAvailableUntil || !isInService(factsOf(run, machine))) return true;
  const machines = allFacts(run);
  if (!hasEnoughAvailable(wantedOf(run, rollout), machines)) return false;
  // Counting a large pool for every event of every drain would take longer than the drains.
  rollout.enoughAvailableUntil = now + Math.floor(machines.length / MACHINES_PER_MS);
  return true;
}

function noRoomFacts(run: Run, asking: TrackedMachine | undefined): NoRoomFacts {
  const { state, rollout } = run;
  return {
    wanted: wantedOf(run, rollout),
    machine: asking && factsOf(run, asking),
    others: allFacts(run).filter(({ name }) => name !== asking?.name),
    halted: rollout.halted.aborted,
    canSpare: () => !asking || canSpare(run, asking),
    runsPods: (name) => {
      const node = state.machines.get(name)?.observed.node;
      return !!node && !!rollout.watchedPods?.podsOn(nameOf(node)).some((pod) => isPodReady(pod) && !isDaemon(pod));
    },
  };
}

/** What a reverted rollout has left goes first, once this drain's pods crash there and it runs no others. */
function giveWayToCrashingHost(run: Run, asking: TrackedMachine, nodeName: string, startedAt: number): void {
  const { state, rollout } = run;
  const isLate = run.services.clock.now() - startedAt >= run.config.spec.drain.timeout / 3;
  asking.activity.isHeldUp = isLate && asking.stored.phase === "deleting";
  const moves = rollout.openDisruptions?.movesFrom(nodeName).filter(crashes) ?? [];
  if (moves.length === 0 || asking.stored.phase !== "serving" || asking.activity.drain !== "evicting") return;
  const { others, halted, runsPods } = noRoomFacts(run, asking);
  const hosts = moves.flatMap(({ successor }) => state.machines.onNodeNamed(successor?.spec?.nodeName) ?? []);
  // To evict the pods from there has not helped by now, so that machine gets this drain's slot.
  const isQueued = (host: TrackedMachine) =>
    host.activity.awaitsSlot && isAbandoned(factsOf(run, host)) && !runsPods(host.name);
  const queued = isLate && hosts.find(isQueued);
  if (queued) cancelDrain(asking, `its pods crash on ${queued.name}, which goes first`);
  // Another step may yet let both go.
  if (halted || others.some(({ busy }) => busy)) return;
  const mayGo = (host: MachineFacts) => isAbandoned(host) && !host.isUseless && !host.handsOff && !host.localClaims;
  const host = others.find(
    (other) => hosts.some(({ name }) => name === other.name) && mayGo(other) && !runsPods(other.name),
  );
  const useless = host && state.machines.get(host.name);
  if (!useless) return;
  useless.activity.isUseless = true;
  cancelDrain(asking, `its pods crash on ${useless.name}, which goes first`);
}

function onNoRoom(run: Run, asking: TrackedMachine | undefined, moves: Move[] = []): NoRoomPolicy {
  const { state, rollout } = run;
  const facts = noRoomFacts(run, asking);
  const { wanted, machine } = facts;
  if (machine && prefersReplacement(wanted, machine)) throw new Error("its pods have no room on other Nodes");
  if (machine && needsAllRoom(wanted, machine)) rollout.needsAllRoom = true;
  const policy = whenNoRoom(facts);
  const ahead = policy === "wait" && !asking?.activity.gaveWayToZone && zoneAhead(facts);
  if (asking && ahead) {
    asking.activity.gaveWayToZone = true;
    cancelDrain(asking, `its pods have no room, and the surge machine is in zone ${ahead}, which goes first`);
  }
  // A drain that may go on without room still waits for a successor that crashes.
  const isHeldUp = policy === "wait" || (policy === "proceed" && moves.some(crashes));
  const name = isHeldUp && uselessMachine(facts)?.name;
  const useless = name && state.machines.get(name);
  if (!useless || !asking) return policy;
  // Successors that are starting there show that it has room.
  const isThere = ({ successor }: Move) => state.machines.onNodeNamed(successor?.spec?.nodeName) === useless;
  if (policy === "proceed" && moves.some(isThere)) return policy;
  useless.activity.isUseless = true;
  return cancelDrain(asking, `${name} has no room for its pods, and goes first`);
}
