// Which steps wait for a window, for `muster resume`, or for the checks.
import type { PoolConfig } from "../model/config.js";
import { describeMoment, isFrozen, nextOpening, type Schedule } from "./schedule.js";
import { type Cause, type Deferral, isProgramCause, type MachineFacts } from "./types.js";

/** What a replacement may take, with a retry. */
const BEFORE_DEADLINE_MS = 2 * 3_600_000;

export interface OperatorWishes {
  paused: boolean;
  /** Whether the last rollout failed or was aborted, and no `up` has run since. */
  awaitsUp: boolean;
  /** Whether the program is back at its stable template, after one that failed. */
  revertsFailure: () => boolean;
}

const closings = new WeakMap<Schedule, { until: number; reason: string }>();

export function deferralOf(
  config: PoolConfig,
  { paused, awaitsUp, revertsFailure }: OperatorWishes,
  now: number,
): Deferral | undefined {
  const { purpose, rollsBack, isAgent, spec } = config;
  if (rollsBack) return undefined;
  if (paused) return { reason: "the pool is paused, until muster resume", lastsTo: now };
  if (purpose === "delete") return undefined;
  if (isAgent && awaitsUp) return { reason: "the last rollout did not finish, and awaits pulumi up", lastsTo: now };
  const until = nextOpening(spec.rollout, now);
  if (until <= now) return undefined;
  let closing = closings.get(spec.rollout);
  if (closing?.until !== until) {
    const by = isFrozen(spec.rollout, now) ? "a freeze is in force" : "no window is open";
    const reason = `${by}, and rollouts resume on ${describeMoment(spec.rollout, until)}`;
    closings.set(spec.rollout, (closing = { until, reason }));
  }
  return { ...closing, lastsTo: until, sparesRevert: revertsFailure() };
}

/** Whether the step changes what workloads run on, as against a repair, a shrink or the platform's demand. */
export const isRolloutCause = (cause: Cause): boolean =>
  isProgramCause(cause) || cause === "operator" || cause === "age" || cause === "taint" || cause === "takeOver";

export function isDeferred(deferral: Deferral | undefined, machine: MachineFacts, cause: Cause): boolean {
  // To remove a machine that never took pods disrupts nothing.
  if (!deferral || machine.patching || (!machine.joined && !machine.ready)) return false;
  if (deferral.sparesRevert && machine.staged && isProgramCause(cause)) return false;
  if (cause === "platform") return (machine.deadline ?? Infinity) - BEFORE_DEADLINE_MS > deferral.lastsTo;
  return isRolloutCause(cause) || cause === "surplus";
}

/** Whether the checks and the soak apply. They never hold up a return to the stable template. */
export function isChecked(isTargetStable: boolean, machine: MachineFacts, cause: Cause): boolean {
  // An old machine that an interrupted run left half joined may have pods too.
  const serves = machine.joined || (machine.ready && !machine.staged);
  return isRolloutCause(cause) && serves && !machine.patching && !(isTargetStable && machine.staged);
}
