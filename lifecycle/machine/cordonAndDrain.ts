import type { KubeApi } from "../../kube/api.js";
import { nameOf, Nodes } from "../../kube/kinds.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { versionOf } from "../../support/versions.js";
import { workloadName } from "../drain/controllers.js";
import { Drain } from "../drain/drain.js";
import { noWorkersRemain } from "../drain/lastWorkers.js";
import { keepsPodNames, type Move } from "../drain/moves.js";
import { isPinned } from "../drain/podRules.js";
import { blockingTopologyKeys } from "../drain/podStatus.js";
import { restoreDisplaced } from "../drain/replaceFirst.js";
import type { DrainScope, SuccessorScope } from "../drain/scope.js";
import { awaitSuccessors, hasLanded } from "../drain/successors.js";
import { awaitVolumes } from "../drain/volumeDetach.js";
import { isReady, isUnreachable } from "../health/conditions.js";
import { hostOf, type TrackedMachine, whyHandsOff } from "../model/machine.js";
import { toleratesNewTaints } from "../model/taints.js";
import { canSpare, givesUpRoom, isInService, noRoomPolicy } from "../plan/capacity.js";
import { keepsLocalData } from "../plan/observe.js";
import { isProgramCause, type Step } from "../plan/types.js";
import { learnLocalVolumes } from "../pool/load.js";
import type { Run } from "../pool/run.js";
import { abandonedHostOf, evictCrashingSiblings } from "./abandonedRollout.js";
import { callHook } from "./callHook.js";
import { markNode } from "./nodeWrites.js";
import { requireCanaryDaemonSets } from "./registration.js";
import { CalledOff, recordEvent, setStatus, step } from "./steps.js";

const MOST_ROUNDS = 5;

type Purpose = Pick<Step, "action" | "cause" | "reason">;

/**
 * Does work on a machine once it carries no pods: the shared budget, the hooks and the drain come first. Resolves to
 * false, with the Node back in service, if the machine turns out to be needed.
 */
export async function withDrainedNode(
  run: Run,
  member: TrackedMachine,
  purpose: Purpose,
  work: () => Promise<void>,
): Promise<boolean> {
  // Pods stay bound to this name even if someone deletes the Node.
  const nodeName = member.node && nameOf(member.node);
  let release: (() => Promise<void>) | undefined;
  const drain = async () => {
    if (!nodeName) return;
    await step(member, "workloads", run.halted, async () => {
      await evictCrashingSiblings(run, member, nodeName);
      await awaitEarlierMoves(run, member, purpose);
    });
    // A silent Node serves nothing, and the drain whose turn it is may be waiting for the pods that are stuck there.
    const slots = isUnreachable(member.node) ? undefined : run.slots;
    if (slots) setStatus(run, member, `waiting for a free slot in rollout.budget ${run.spec.rollout.budget?.name}`);
    const slot = await slots?.take();
    release = slot?.release;
    await requireRemovable(run, member, purpose);
    await callHook(run, member, "beforeDrain", run.halted);
    requireSpare(run, member, purpose);
    recordEvent(run, member, "Draining", `Draining: ${purpose.reason}.`);
    const afterDrain = () => callHook(run, member, "afterDrain", run.halted);
    await cordonAndDrain(run, member, {
      ...purpose,
      nodeName,
      signal: run.halted,
      api: run.api.guardedBy(slot?.confirm),
      afterDrain,
    });
    run.halted.throwIfAborted();
  };
  try {
    if (!(await unlessCalledOff(run, member, drain))) return false;
    await work();
    return true;
  } finally {
    await release?.();
  }
}

/** For a machine that never served, or has been drained before, but that pods may have reached all the same. */
export function clearNode(run: Run, member: TrackedMachine, signal: AbortSignal): Promise<boolean> {
  const purpose = { action: "delete", cause: "lost", reason: "" } as const;
  return unlessCalledOff(run, member, async () => {
    const nodeName = member.node && nameOf(member.node);
    await requireRemovable(run, member, purpose);
    if (nodeName) await cordonAndDrain(run, member, { ...purpose, nodeName, signal, api: run.api });
  });
}

async function unlessCalledOff(run: Run, member: TrackedMachine, drain: () => Promise<void>): Promise<boolean> {
  try {
    await drain();
    return true;
  } catch (error) {
    if (!(error instanceof CalledOff)) throw error;
    if (!member.marks.draining) return false;
    run.log.info(`${member.name} is uncordoned, since ${error.message}.`);
    if (run.spec.drain.startReplacementFirst && member.node)
      await restoreDisplaced(run.api, run.owner, nameOf(member.node));
    await markNode(run, member, { ...member.marks, draining: false });
    return false;
  }
}

function callOff(member: TrackedMachine, reason: string): never {
  member.drain = "calledOff";
  throw new CalledOff(reason);
}

// The plan allowed this step, but other machines may have failed since, and a person may have stepped in.
function requireSpare(run: Run, member: TrackedMachine, { action, cause }: Purpose): void {
  if (cause === "lost") return;
  if (run.purpose !== "delete" && whyHandsOff(member) === "maintenance")
    callOff(member, "it has muster/maintenance=true");
  if ((action === "delete" || action === "upgrade") && !canSpare(run, member)) {
    callOff(member, "too few other Nodes are available");
  }
}

async function requireRemovable(run: Run, member: TrackedMachine, { action }: Purpose): Promise<void> {
  const claims = (await learnLocalVolumes(run, [member])).claimsOn(hostOf(member));
  const keeps = action === "delete" && keepsLocalData(run) && member.entry.phase !== "deleting";
  if (keeps && claims.length > 0) callOff(member, `it holds the local volume of ${abridged(claims)}`);
}

export async function successorScope(run: Run, signal: AbortSignal, member?: TrackedMachine): Promise<SuccessorScope> {
  const [workloads, disruptions] = await Promise.all([run.workloads(), run.disruptions()]);
  return {
    ...{ clock: run.clock, signal, workloads },
    spec: run.spec.drain,
    disruptions: run.spec.drain.awaitWorkloads ? disruptions : undefined,
    templateOf: (nodeName) => {
      const host = run.roster.ofNode(run.nodes.get(nodeName));
      return (
        host && `${host.entry.revision} ${versionOf(host.node)} ${host.entry.placement?.size} ${!!host.entry.staged}`
      );
    },
    onNoRoom: () => noRoomPolicy(run, member),
    checkpoint: () => {},
    onProgress: (status) => (member ? setStatus(run, member, status) : run.log.progress(status)),
  };
}

/** Where a drain had to go on without room, or failed, its pods come back before another Node is drained. */
async function awaitEarlierMoves(run: Run, member: TrackedMachine, { cause }: Purpose): Promise<void> {
  if (givesUpRoom(run) || cause === "failedCanary" || !isInService(run, member)) return;
  const scope = await successorScope(run, run.halted, member);
  const { disruptions } = scope;
  const isAwaited = (move: Move) =>
    run.roster.ofNode(run.nodes.get(move.eviction.node))?.drain !== "evicting" &&
    (!move.successor?.spec?.nodeName || move.successor.spec.nodeName !== member.node?.metadata?.name) &&
    // Replacing what an abandoned rollout left may be the only way to bring that rollout's pods back.
    !(member.entry.staged && move.eviction.at < (disruptions?.tracker.startedAt ?? 0)) &&
    !hasLanded(scope, move);
  await awaitSuccessors(scope, () => disruptions?.ownMoves().filter(isAwaited) ?? []);
}

interface Emptying extends Purpose {
  nodeName: string;
  signal: AbortSignal;
  api: KubeApi;
  afterDrain?: () => Promise<void>;
}

/** Takes the Node out of load balancers, cordons it, evicts its pods, and waits for their successors and volumes. */
function cordonAndDrain(run: Run, member: TrackedMachine, emptying: Emptying): Promise<void> {
  const { action, nodeName, signal } = emptying;
  return step(member, "drain", signal, async () => {
    signal.throwIfAborted();
    const scope = await drainScope(run, member, emptying);
    const drain = new Drain(scope);
    // A pod that is bound to the Node can only come back to it, which a new taint would prevent for good.
    const isAwaited = (move: Move) =>
      (action === "taint" || !move.eviction.bound) &&
      move.successor?.spec?.nodeName !== nodeName &&
      !hasLanded(scope, move) &&
      // Those machines go next, and the limits may not let them go before a sick one.
      (isInService(run, member) || !abandonedHostOf(run, move.successor));
    // A dead Node cannot take its pods back, and those that are stuck on it may be what their successors wait for.
    const isDead = () => !!member.node && !isReady(member.node);
    const awaited = () =>
      action === "upgrade" || scope.givesUpRoom || isDead()
        ? []
        : drain
            .moves()
            .flatMap((move) => withRivals(run, scope, move))
            .filter(isAwaited);
    try {
      for (let round = 0; round < MOST_ROUNDS; round++) {
        member.drain = "evicting";
        setStatus(run, member, `draining ${member.name}`);
        await markNode(run, member, { ...member.marks, draining: true }, { reread: round > 0 });
        const cordonedAt = run.clock.now();
        const staying = await drain.run();
        if (!staying) continue;
        await step(member, "workloads", signal, () => awaitSuccessors(scope, awaited));
        const deferred = awaited().length;
        if (action === "delete" && isProgramCause(emptying.cause) && !member.entry.staged && scope.disruptions) {
          await step(member, "workloads", signal, () => requireCanaryDaemonSets(run, signal));
        }
        member.drain = "done";
        await awaitVolumes(scope, await run.attachments(), staying);
        await awaitLoadBalancers(scope, cordonedAt);
        await emptying.afterDrain?.();

        if (action === "delete") run.localVolumes?.leaving.add(nodeName);
        const [node, isEmpty] = await Promise.all([
          scope.api.get(Nodes, { name: nodeName }),
          drain.isEmpty(),
          requireRemovable(run, member, emptying),
        ]);
        scope.checkpoint();
        if (isEmpty && (!node || node.spec?.unschedulable) && awaited().length <= deferred) return;
      }
      throw new Error(`its Node was uncordoned or given new pods ${MOST_ROUNDS} times during the drain`);
    } finally {
      await drain.end();
    }
  });
}

/** The scheduler counts a cordoned Node as a domain with no pods, which a strict topology spread can never balance. */
function leaveTopology(run: Run, member: TrackedMachine, moves: Move[]): void {
  const { hiddenLabels = [] } = member.marks;
  const keys = moves.flatMap(({ successor }) => (successor ? blockingTopologyKeys(successor) : []));
  if (keys.every((key) => hiddenLabels.includes(key))) return;
  const marks = { ...member.marks, hiddenLabels: [...new Set([...hiddenLabels, ...keys])] };
  markNode(run, member, marks).catch((error: unknown) => run.fail(error));
}

/** Until a successor is Ready there is no telling whose it is, so two drains must not both count on the same one. */
function withRivals(run: Run, { disruptions }: SuccessorScope, move: Move): Move[] {
  if (move.state !== "starting" || keepsPodNames(move.controller) || !disruptions) return [move];
  const moves = disruptions.movesOf(workloadName(move.controller));
  const earlier = moves.slice(
    0,
    moves.findIndex(({ eviction }) => eviction.pod === move.eviction.pod),
  );
  const isRival = ({ state, eviction: { node } }: Move) =>
    state === "starting" && node !== move.eviction.node && run.roster.ofNode(run.nodes.get(node))?.drain === "evicting";
  return [move, ...earlier.filter(isRival)];
}

async function awaitLoadBalancers(scope: DrainScope, excludedAt: number): Promise<void> {
  const delay = excludedAt + scope.spec.loadBalancerDelay - scope.clock.now();
  if (delay <= 0) return;
  scope.onProgress("waiting for load balancers");
  await sleep(scope.clock, delay, scope.signal);
}

async function drainScope(run: Run, member: TrackedMachine, emptying: Emptying): Promise<DrainScope> {
  const { action, nodeName, signal } = emptying;
  return {
    ...(await successorScope(run, signal, member)),
    ...{ log: run.log, owner: run.owner, nodeName, startedAt: run.clock.now(), givesUpRoom: givesUpRoom(run) },
    api: emptying.api.with({ signal }),
    node: () => member.node,
    onNodeChange: (listener) => run.roster.onChange(member, listener),
    isBound: (pod) => isPinned(pod) || !!run.localVolumes?.binds(pod, hostOf(member)),
    mayStay: (pod) => action === "taint" && (!member.node || toleratesNewTaints(run.spec, member.node, pod)),
    mayExceedLimit: () => {
      if (run.exceedsLimit?.drain !== "evicting") run.exceedsLimit = member;
      return run.exceedsLimit === member;
    },
    checkpoint: () => requireSpare(run, member, emptying),
    onNoRoom: (moves) => (leaveTopology(run, member, moves), noRoomPolicy(run, member)),
    noWorkersRemain: () => noWorkersRemain(run),
    onProgress: (status) => setStatus(run, member, `draining ${member.name}: ${status}`),
  };
}
