// The order of every run: lock, load, validate, prepare, reconcile, and then finish or back out.
import { anySignal, giveWay, isLarge } from "../../support/concurrency.js";
import { abridged, messageOf } from "../../support/log.js";
import { type Run, startRollout } from "../machine/rolloutState.js";
import { storableMessage } from "../machine/steps.js";
import type { PoolRequest } from "../model/config.js";
import { describeDeferred, describeRepairPause } from "../plan/guards.js";
import type { Plan } from "../plan/types.js";
import { PoolControl, wasAborted } from "../state/control.js";
import { lockPool, Preempted, SUPERVISOR } from "../state/locks.js";
import { type Pool, sizeOfPool } from "../state/poolState.js";
import { LeaseLost, type Outcome } from "../state/record.js";
import { giveUpEmptyZones, noteZones } from "../state/spread.js";
import { encodeActivity } from "../state/status.js";
import { backOut, closingApi, hasLostLease } from "./backOut.js";
import { finish } from "./finish.js";
import { loadPool } from "./load.js";
import { prepare } from "./prepare.js";
import { Reconciler } from "./reconcile.js";
import { noteVerdict } from "./verdict.js";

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
    giveUpEmptyZones(run, sizeOfPool(run));
    noteZones(run.state, sizeOfPool(run));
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
  noteVerdict(run, failure, reconciler.plan);
  if (config.purpose === "update") state.record.data.outcome = outcomeOf(run, failure, reconciler.plan);
  const { repairPause } = reconciler.plan ?? {};
  if (!failure && repairPause) services.log.warn(describeRepairPause(repairPause));
  await Promise.all(rollout.background);
  return failure;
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
