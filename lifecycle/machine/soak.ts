// Where a rollout waits for `rollout.checks` and `rollout.soak`.
import { formatDuration } from "../../inputs/fields.js";
import { sleep } from "../../support/clock.js";
import { anySignal } from "../../support/concurrency.js";
import type { TrackedMachine } from "../model/machine.js";
import { isChecked } from "../plan/deferral.js";
import { rolloutName, targetOf } from "../plan/stableTemplate.js";
import type { Plan, Step } from "../plan/types.js";
import { isInService } from "../plan/underWay.js";
import { factsOf, wantedOf } from "../state/poolState.js";
import type { Run } from "./rolloutState.js";
import { DrainCancelled, giveWayToInterruption, setStatus } from "./steps.js";

const CHECKPOINT_MS = 1000;

interface Waiting {
  soakMs?: number;
  onWait?: (status: string) => void;
  /** Throws if the wait should be called off. */
  checkpoint?: () => void;
}

/** Resolves once every check has passed, and not before `soakMs` is over. */
export async function awaitChecks(
  { services: { clock, log }, rollout }: Pick<Run, "services" | "rollout">,
  { soakMs = 0, onWait = (status) => log.progress(status), checkpoint }: Waiting = {},
): Promise<void> {
  const ended = new AbortController();
  const signal = anySignal(rollout.halted, ended.signal);
  const passes = rollout.monitors.map((monitor) => monitor.awaitPass(soakMs, { signal, onWait }));
  const watch = async () => {
    for (; ; checkpoint?.()) await sleep(clock, CHECKPOINT_MS, signal);
  };
  try {
    await Promise.race([Promise.all([sleep(clock, soakMs, signal), ...passes]), watch()]);
  } catch (error) {
    // Other steps wait on the same checks, and one failure is enough to report.
    rollout.halted.throwIfAborted();
    throw error;
  } finally {
    ended.abort(new Error("the wait for the checks has ended"));
  }
}

/** The machine of a repair is out of service, and may be the very reason why a check fails. */
function isGated(run: Run, machine: TrackedMachine, { cause }: Pick<Step, "cause">): boolean {
  const { checks = [], soak } = run.config.spec.rollout;
  if (checks.length === 0 && soak === 0) return false;
  const facts = factsOf(run, machine);
  const reason = (cause === "lost" && run.rollout.drainedFor.get(machine)) || cause;
  return isChecked(run.rollout.isTargetStable, facts, reason) && isInService(facts);
}

/** Before a step of a rollout disturbs a machine. */
export async function passChecks(run: Run, machine: TrackedMachine, step: Pick<Step, "cause">): Promise<void> {
  if (!isGated(run, machine, step)) return;
  setStatus(run.rollout, machine, `running the checks before ${machine.name} is changed`);
  const { rollout } = run;
  const soakMs = rollout.owesSoak ? run.config.spec.rollout.soak : 0;
  const checkpoint = () => giveWayToInterruption(machine, step.cause);
  await awaitChecks(run, { soakMs, checkpoint, onWait: (status) => setStatus(rollout, machine, status) });
  if (soakMs > 0) rollout.owesSoak = false;
}

/** Whether an earlier run may have ended in the soak of a changed machine. A kept old machine soaks again by itself. */
export function hasUnfinishedSoak(run: Run): boolean {
  const { patch, rollout } = run.config.spec;
  const { record, machines } = run.state;
  if (rollout.soak === 0 || record.data.unchecked !== rolloutName(targetOf(run))) return false;
  const keepsOldMachine = rollout.strategy === "replace" && !patch && wantedOf(run).unavailable === 0;
  return !keepsOldMachine && machines.all().some(({ stored }) => stored.staged);
}

/** The soak then comes before the next step, or at the end of the run. */
export function postponeSoak(run: Run, machine: TrackedMachine, step: Pick<Step, "cause">): void {
  run.rollout.owesSoak ||= isGated(run, machine, step);
}

/** Where the limits let an old machine go before its replacement serves, no soak has seen the last new one. */
export async function passLastChecks(run: Run, plan: Plan | undefined): Promise<void> {
  const { config, state, rollout } = run;
  const { data } = state.record;
  const { soak: soakMs, strategy } = config.spec.rollout;
  if (rollout.monitors.length > 0 && !rollout.awaitsChecks) {
    const isLastUnsoaked = rollout.owesSoak || (strategy === "replace" && wantedOf(run).unavailable > 0);
    await awaitChecks(run, { soakMs: isLastUnsoaked ? soakMs : 0 });
  } else if (config.purpose !== "update" || (plan?.deferral && (!rollout.hasBegun || rollout.owesSoak))) return;
  // What it changed before its window closed has had its soak.
  else if (plan?.deferral) return void (data.unchecked = undefined);
  else if (rollout.monitors.length > 0 && data.unchecked === rolloutName(targetOf(run)) && !rollout.isTargetStable) {
    // An earlier run changed the last machine, and was killed or failed before the checks had passed.
    await awaitChecks(run, { soakMs });
  }
  if (config.purpose === "update") data.unchecked = undefined;
}

/** After a change in place. */
export async function soakInService(run: Run, machine: TrackedMachine, step: Pick<Step, "cause">): Promise<void> {
  await soak(run, machine, step, () => giveWayToInterruption(machine, step.cause)).catch((error: unknown) => {
    if (!(error instanceof DrainCancelled)) throw error;
    run.rollout.owesSoak = true;
  });
}

/** After its pods have moved. */
export async function soak(
  run: Run,
  machine: TrackedMachine,
  step: Pick<Step, "cause">,
  checkpoint?: () => void,
): Promise<void> {
  if (!isGated(run, machine, step)) return;
  const soakMs = run.config.spec.rollout.soak;
  const status = soakMs > 0 ? `soaking ${machine.name} for ${formatDuration(soakMs)}` : "running the checks";
  setStatus(run.rollout, machine, status);
  await awaitChecks(run, { soakMs, checkpoint, onWait: (why) => setStatus(run.rollout, machine, `${status}: ${why}`) });
}
