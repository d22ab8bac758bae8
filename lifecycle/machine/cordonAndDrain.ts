import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { nameOf, Nodes, uidOf } from "../../kube/kinds.js";
import { isUnreachable } from "../../kube/nodes.js";
import { abridged, messageOf } from "../../support/log.js";
import { Drain } from "../drain/drain.js";
import { DISPLACED } from "../drain/podRules.js";
import { displacesPods, restoreDisplaced } from "../drain/replaceFirst.js";
import { awaitSuccessors } from "../drain/successors.js";
import { awaitVolumes } from "../drain/volumeDetach.js";
import { keepsLocalData, type PoolRequest } from "../model/config.js";
import { type Action, hostOf, isAdopted, isPastSaving, type TrackedMachine } from "../model/machine.js";
import type { Cause, Step } from "../plan/types.js";
import { learnLocalVolumes, type Pool } from "../state/poolState.js";
import { awaitedMoves } from "./awaitedMoves.js";
import { awaitEarlierMoves, awaitWorkloadsReady, requireBoundPodsCanReturn } from "./beforeDrain.js";
import { recheckCanary } from "./daemonSets.js";
import {
  cancelDrain,
  type DrainRequest,
  drainScope,
  isDeferredNow,
  isRepairPausedNow,
  requireSpare,
} from "./drainScope.js";
import { awaitFreshWatches, freshnessFromNow } from "./freshness.js";
import { requireLabelledDaemonSetsStay } from "./labelledDaemonSets.js";
import { Exclusion, learnLocalEndpoints } from "./loadBalancers.js";
import { requirePreemptedDaemonSets } from "./lostDaemonSets.js";
import { requireDaemonSetsOnNewerPools } from "./newerPools.js";
import { markNode } from "./node.js";
import type { Run } from "./rolloutState.js";
import { takeSlot } from "./slot.js";
import { passChecks, postponeSoak, soak } from "./soak.js";
import { callHook, DrainCancelled, recordEvent, runStep, setStatus } from "./steps.js";
import { leaveBlockedTopologies } from "./topology.js";

const MOST_ROUNDS = 5;
const TAKES_NO_SLOT: Cause[] = ["interruption", "lost"];

/**
 * Does work on a machine once it has no pods: `rollout.budget`, the hooks and the drain come first. Resolves to false,
 * with the Node uncordoned, if the machine turns out to be needed.
 */
export async function withDrainedNode(
  run: Run,
  machine: TrackedMachine,
  step: Step,
  work: () => Promise<void>,
): Promise<boolean> {
  const { services, rollout } = run;
  // An interrupted machine goes anyway, so a replacement that cannot be made does not end its drain.
  const signal = step.cause === "interruption" ? services.signal : rollout.halted;
  const { observed } = machine;
  const nodeName = observed.node && nameOf(observed.node);
  let release: (() => Promise<void>) | undefined;
  const drain = async () => {
    if (!nodeName) return;
    await runStep(machine, "workloads", signal, () => awaitWorkloadsReady(run, machine, nodeName, step.cause));
    // An unreachable Node serves nothing, and the drain that has the slot may be waiting for the pods stuck there.
    // It may as well be waiting for the place of a machine whose delete is recorded.
    const slots = isUnreachable(observed.node) || TAKES_NO_SLOT.includes(step.cause) ? undefined : rollout.slots;
    const slot = slots && (await takeSlot(run, machine, step, slots));
    release = slot?.release;
    await Promise.all([requireNoLocalData(run, machine, step.action), learnLocalEndpoints(run)]);
    await runStep(machine, "drain", signal, () => requireBoundPodsCanReturn(run, machine, step));
    await passChecks(run, machine, step);
    if (isDeferredNow(run, machine, step)) cancelDrain(machine, "the rollout is deferred");
    await callHook(run, machine, "beforeDrain", signal);
    await awaitFreshWatches(run, signal);
    if (isRepairPausedNow(run, machine, step)) cancelDrain(machine, "repair is paused");
    requireSpare(run, machine, step);
    if (step.cause !== "lost") rollout.drainedFor.set(machine, step.cause);
    recordEvent(run, machine, "Draining", `Draining: ${step.reason}.`);
    const request = { ...step, nodeName, signal, api: services.api.guardedBy(slot?.confirm) };
    await cordonAndDrain(run, machine, request, () => callHook(run, machine, "afterDrain", signal));
    signal.throwIfAborted();
  };
  try {
    return await unlessCancelled(run, machine, () => drain().then(() => work()));
  } finally {
    await release?.();
  }
}

/** For a machine that never served, or has been drained before, but that pods may have reached all the same. */
export function drainLeftovers(
  run: Run,
  machine: TrackedMachine,
  signal: AbortSignal,
  cause: Cause = "lost",
): Promise<boolean> {
  return unlessCancelled(run, machine, async () => {
    if (isAdopted(machine)) return;
    const nodeName = machine.observed.node && nameOf(machine.observed.node);
    await Promise.all([requireNoLocalData(run, machine, "delete"), nodeName && learnLocalEndpoints(run)]);
    if (!nodeName) return;
    if (cause !== "lost") await runStep(machine, "workloads", signal, () => awaitEarlierMoves(run, machine, cause));
    await cordonAndDrain(run, machine, { action: "delete", cause, nodeName, signal, api: run.services.api });
  });
}

/** Takes the Node out of load balancers, cordons it, evicts its pods, and waits for their successors and volumes. */
function cordonAndDrain(
  run: Run,
  machine: TrackedMachine,
  request: DrainRequest,
  afterDrain?: () => Promise<void>,
): Promise<void> {
  const { action, cause, nodeName, signal } = request;
  const { name, activity } = machine;
  return runStep(machine, "drain", signal, async () => {
    signal.throwIfAborted();
    const scope = await drainScope(run, machine, request);
    const exclusion = await Exclusion.of(run, machine, scope);
    const drain = new Drain(scope);
    const awaited = awaitedMoves(run, machine, action, scope, drain);
    const recheck = () => {
      scope.checkpoint();
      if (isRepairPausedNow(run, machine, request)) cancelDrain(machine, "repair is paused");
    };
    const whileSoaking = () => {
      scope.checkpoint();
      leaveBlockedTopologies(run, machine, scope.workloads);
    };
    let hasSoaked = false;
    try {
      for (let round = 0; round < MOST_ROUNDS; round++) {
        if (round > 0) recheck();
        activity.drain = "evicting";
        setStatus(run.rollout, machine, `draining ${name}`);
        await markNode(
          run,
          machine,
          { ...activity.marks, draining: true, staysBalanced: exclusion.isPutOff() },
          { api: recheckingRetries(run, signal, recheck), reread: round > 0 },
        );
        exclusion.noteCordon();
        const staying = await drain.run();
        hasSoaked &&= !!staying;
        if (!staying) continue;
        // The pods that tolerate a new taint go on serving.
        if (action !== "taint") await exclusion.complete();
        await runStep(machine, "workloads", signal, () => awaitSuccessors(scope, awaited));
        const deferred = awaited().length;
        await runStep(machine, "workloads", signal, async () => {
          await recheckCanary(run, machine, cause, signal);
          await requireDaemonSetsOnNewerPools(run, machine, nodeName);
          await requireLabelledDaemonSetsStay(run, machine, nodeName, cause);
          if (!scope.leavesPoolShort && !scope.isUrgent) await requirePreemptedDaemonSets(run, machine);
          machine.stored.preempted = undefined;
        });
        activity.drain = "done";
        await awaitVolumes(scope, await run.rollout.attachments(), staying);
        await exclusion.awaitDelay();
        // Pods that have no room until this machine is replaced must not wait out a soak.
        if (action === "delete" && deferred > 0) postponeSoak(run, machine, request);
        else if (action === "delete" && hasSoaked) await passChecks(run, machine, request);
        else if (action === "delete") await soak(run, machine, request, whileSoaking);
        await afterDrain?.();

        if (action === "delete") run.state.localVolumes?.leaving.set(nodeName, uidOf(machine.observed.node ?? {}));
        const { isCordoned, isEmpty } = await lookAgain(run, machine, request, drain);
        scope.checkpoint();
        const hasHeld = isCordoned && awaited().length <= deferred;
        if (hasHeld && isEmpty) return;
        // A pod that tolerates the cordon, such as a CronJob's, would otherwise start the soak again each time.
        hasSoaked = hasHeld && deferred === 0;
      }
      throw new Error(`its Node was uncordoned or given new pods ${MOST_ROUNDS} times during the drain`);
    } finally {
      exclusion.end();
      await drain.end();
    }
  });
}

/** A cordon may be sent again long after it was decided on, when its Node can no longer be spared or repaired. */
function recheckingRetries(run: Run, signal: AbortSignal, recheck: () => void): KubeApi {
  let attempts = 0;
  return run.services.api.guardedBy(async () => {
    if (attempts++ === 0) return;
    await awaitFreshWatches(run, signal);
    recheck();
  });
}

/** The last look before the step. What was read before a suspension is read again. */
async function lookAgain(
  run: Run,
  machine: TrackedMachine,
  request: DrainRequest,
  drain: Drain,
): Promise<{ isCordoned: boolean; isEmpty: boolean }> {
  const { action, nodeName, api, signal } = request;
  for (;;) {
    const isFresh = freshnessFromNow(run);
    const [node, isEmpty] = await Promise.all([
      api.with({ signal }).get(Nodes, { name: nodeName }),
      drain.isEmpty(),
      requireNoLocalData(run, machine, action),
    ]);
    if (isFresh()) return { isCordoned: !node || !!node.spec?.unschedulable, isEmpty };
    await awaitFreshWatches(run, signal);
  }
}

/** Resolves to false, with the Node uncordoned, if the work calls the drain off. */
export async function unlessCancelled(
  pool: Pool,
  machine: TrackedMachine,
  drain: () => Promise<void>,
): Promise<boolean> {
  const { spec } = pool.config;
  const { api, log } = pool.services;
  const { name, observed, activity } = machine;
  try {
    await drain();
    return true;
  } catch (error) {
    if (!(error instanceof DrainCancelled)) throw error;
    if (!activity.marks.draining) return false;
    log.info(`${name} is uncordoned, since ${error.message}.`);
    await markNode(pool, machine, { ...activity.marks, draining: false }, { reread: true });
    if (displacesPods(spec.drain) && observed.node) await handBackPods(pool, api, nameOf(observed.node));
    return false;
  }
}

/** A webhook that is down can refuse this. A displaced pod goes on serving, so that stops nothing else. */
export function handBackPods({ config, services }: PoolRequest, api: KubeApi, nodeName?: string): Promise<V1Pod[]> {
  return restoreDisplaced(api, config.owner, nodeName).catch((error: unknown) => {
    api.options.signal.throwIfAborted();
    const pods = `The pods labelled ${DISPLACED}=${config.owner}`;
    services.log.warn(`${pods} are not back in their ReplicaSets, so the next run will do it: ${messageOf(error)}`);
    return [];
  });
}

async function requireNoLocalData(
  { config, state }: Pick<Pool, "config" | "state">,
  machine: TrackedMachine,
  action: Action,
): Promise<void> {
  const claims = (await learnLocalVolumes(state, [machine])).claimsOn(hostOf(machine));
  const keeps = action === "delete" && keepsLocalData(config) && !isPastSaving(machine);
  if (keeps && claims.length > 0) cancelDrain(machine, `it holds the local volume of ${abridged(claims)}`);
}

/** Puts a new `NoExecute` taint on a Node once the pods that it would evict run elsewhere. */
export async function drainAndTaint(run: Run, machine: TrackedMachine, step: Step): Promise<void> {
  await withDrainedNode(run, machine, step, () => markNode(run, machine, {}, { declare: true, drained: true }));
}
