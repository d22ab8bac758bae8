// The order of every run: lock, load, validate, prepare, reconcile, and then finish or back out.
import { anySignal, giveWay, isLarge } from "../../support/concurrency.js";
import { abridged, messageOf } from "../../support/log.js";
import { CheckFailed } from "../checks/monitor.js";
import type { Move } from "../drain/moves.js";
import { hasRestarted } from "../drain/podStatus.js";
import { type Run, startRollout } from "../machine/rolloutState.js";
import { StepFailure, storableMessage } from "../machine/steps.js";
import type { PoolRequest } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import { describeDeferred, describeRepairPause } from "../plan/guards.js";
import { targetOf, templateName } from "../plan/stableTemplate.js";
import type { Plan } from "../plan/types.js";
import { PoolControl, wasAborted } from "../state/control.js";
import { lockPool, Preempted, SUPERVISOR } from "../state/locks.js";
import { isOfTarget, type Pool } from "../state/poolState.js";
import { LeaseLost, type Outcome } from "../state/record.js";
import { noteRenewed, noteRolledOut } from "../state/stagedMachines.js";
import { encodeActivity } from "../state/status.js";
import { backOut, closingApi, hasLostLease } from "./backOut.js";
import { finish } from "./finish.js";
import { loadPool } from "./load.js";
import { prepare } from "./prepare.js";
import { Reconciler } from "./reconcile.js";
import { hasRenewed } from "./returnPods.js";

const ABORTED = "muster abort was run";

/** For a run that follows another, since an abort between the two reaches neither. */
export function requireNoAbort({ state }: Pool): void {
  if (wasAborted(state.control.data, state.record.data)) throw new Error(`Stopped, since ${ABORTED}.`);
}

/** Takes the pool's lease, loads the pool, and does the work. Every watch ends with it. */
export async function withRun<T>({ config, services: outer }: PoolRequest, work: (run: Run) => Promise<T>): Promise<T> {
  const ended = new AbortController();
  const signal = anySignal(outer.signal, ended.signal);
  const services = { ...outer, signal, api: outer.api.with({ signal }) };
  const holder = `${config.purpose === "repair" || config.isAgent ? SUPERVISOR : "pulumi"}-${services.randomText(10)}`;
  const control = new PoolControl(config.owner);
  const reread = () =>
    void control.refresh(services.api).catch((error: unknown) => (run ? run.rollout.fail(error) : ended.abort(error)));
  let run: Run | undefined;
  const lease = await lockPool(services, config.owner, holder, {
    onLost: () => ended.abort(new LeaseLost()),
    onWanted: () => ended.abort(new Preempted("it was preempted by pulumi up")),
    onNotified: reread,
    status: () => encodeActivity(run?.state.machines),
  });
  const unsubscribe = services.onControlChange?.(reread);
  control.onChange = (before) => {
    if ((control.data.aborted ?? before.aborted) !== before.aborted) ended.abort(new Error(ABORTED));
    run?.rollout.onWish();
  };
  try {
    const guarded = { ...services, api: services.api.guardedBy(lease.confirm) };
    const pool = await loadPool({ config, services: guarded }, { watch: true, control });
    pool.state.record.data.writer = holder;
    return await work((run = startRollout(pool, holder, lease.resumedAt)));
  } finally {
    unsubscribe?.();
    ended.abort(new Error("the run has ended"));
    await lease.release();
  }
}

/**
 * Carries out a run that `validate` has passed. Resolves to what went wrong, if anything did, once it has backed out.
 * With a `postponed` plan, it starts no step.
 */
export async function execute(run: Run, postponed?: Plan): Promise<Error | undefined> {
  const { config, services, state, rollout } = run;
  const reconciler = new Reconciler(run);
  try {
    await prepare(run);
    if (isLarge(state.machines.all().length)) await giveWay(services);
    if (postponed) reconciler.postpone(postponed);
    else await reconciler.reconcile();
    await finish(run, reconciler.plan);
  } catch (error) {
    rollout.fail(error);
  }
  let failure = failureOf(run);
  // The Nodes of a run that lost its lease are no longer its to touch.
  if (failure && !hasLostLease(run)) await backOut(run);
  if (!hasLostLease(run)) {
    // What stays stored is checked against the pods by whoever reads it next, so a failure here loses nothing.
    const accepted = !failure && config.purpose !== "repair" && !config.rollsBack;
    const goesOn = !!failure && (services.signal.aborted || config.spec.rollout.soak > 0);
    await rollout.openDisruptions?.close(closingApi(run), { accepted, goesOn }).catch((error: Error) => {
      // No run comes after a delete.
      if (config.purpose === "delete") failure ??= error;
    });
  }
  const { hasOutdated, repairPause, deferral } = reconciler.plan ?? {};
  const isTargetToBlame = config.purpose === "update" && state.record.data.rollingOut && !rollout.isTargetStable;
  if (isTargetToBlame && failure && hasTargetFailed(run)) {
    state.record.data.failedCanary = templateName(targetOf(run));
  }
  // A replacement from the same settings has worked after all.
  if (!failure && !state.record.data.rollingOut && hasRenewed(run)) state.record.data.failedCanary = undefined;
  if (!failure && !deferral && (config.purpose === "update" || hasRenewed(run))) noteRenewed(state.machines.all());
  if (!failure && config.purpose === "update") {
    // A run that only holds the rest back has proved nothing.
    if (!config.rollsBack && !deferral && (rollout.hasBegun || !hasOutdated))
      state.record.data.failedCanary = undefined;
    const serving = state.machines.serving();
    const isUnseen = serving.length > 0 && !serving.some(({ observed }) => observed.node);
    if (!hasOutdated && !isUnseen) noteRolledOut(state);
  }
  if (config.purpose === "update") state.record.data.outcome = outcomeOf(run, failure, reconciler.plan);
  if (!failure && repairPause) services.log.warn(describeRepairPause(repairPause));
  await Promise.all(rollout.background);
  return failure;
}

/** Whether a run that failed or was stopped has seen a check fail, a new machine fall ill, or moved pods crash on one. */
function hasTargetFailed(run: Run): boolean {
  const { state, rollout } = run;
  const serves = (machine?: TrackedMachine) => machine?.stored.phase === "serving" && isOfTarget(run, machine);
  const isIllness = (error: unknown) =>
    error instanceof StepFailure && error.step === "join" && serves(state.machines.get(error.machineName));
  const crashesThere = ({ state: stage, successor }: Move) =>
    stage === "starting" &&
    !!successor &&
    hasRestarted(successor) &&
    serves(state.machines.onNodeNamed(successor.spec?.nodeName));
  return (
    rollout.failures.some((error) => error instanceof CheckFailed || isIllness(error)) ||
    !!rollout.openDisruptions?.ownMoves().some(crashesThere)
  );
}

function outcomeOf({ services }: Run, failure: Error | undefined, plan: Plan | undefined): Outcome | undefined {
  if (failure) return { result: services.signal.aborted ? "stopped" : "failed", message: storableMessage(failure) };
  const message = plan && describeDeferred(plan);
  if (message) return { result: "deferred", message, until: plan.deferral?.until };
  // An upgrade in place passes over unhealthy machines, and the agent goes on with it once repair does.
  if (!plan?.hasOutdated || !plan.repairPause) return undefined;
  return { result: "deferred", message: describeRepairPause(plan.repairPause), awaitsRepair: true };
}

function failureOf({ services: { signal }, rollout: { failures } }: Run): Error | undefined {
  if (failures.length === 1) return failures[0] as Error;
  if (failures.length > 1) return new Error(abridged(failures.map(messageOf), 5, "\n"), { cause: failures[0] });
  if (!signal.aborted) return undefined;
  const reason = signal.reason as Error;
  if (reason instanceof LeaseLost || reason instanceof Preempted) return reason;
  return new Error(`Stopped, since ${messageOf(reason)}. The next run continues from here.`);
}
