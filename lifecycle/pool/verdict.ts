// What a run has shown about its template, which decides what repair builds from.
import { CheckFailed } from "../checks/monitor.js";
import { crashes, type Move } from "../drain/moves.js";
import type { Run } from "../machine/rolloutState.js";
import { StepFailure } from "../machine/steps.js";
import type { TrackedMachine } from "../model/machine.js";
import { isBuiltFrom, targetOf, templateName } from "../plan/stableTemplate.js";
import type { Plan } from "../plan/types.js";
import { isOfTarget } from "../state/poolState.js";
import { noteRenewed, noteRolledOut } from "../state/stagedMachines.js";
import { hasRenewed } from "./returnPods.js";

/** Changes the record, which the caller saves. */
export function noteVerdict(run: Run, failure: Error | undefined, plan: Plan | undefined): void {
  if (failure) noteFailure(run);
  else noteSuccess(run, plan);
}

function noteFailure(run: Run): void {
  const { data } = run.state.record;
  if (run.config.purpose !== "update") return;
  data.passedCanary = undefined;
  if (data.rollingOut && !run.rollout.isTargetStable && hasTargetFailed(run))
    data.failedCanary = templateName(targetOf(run));
}

function noteSuccess(run: Run, { hasOutdated, deferral }: Partial<Plan> = {}): void {
  const { config, state, rollout } = run;
  const { data } = state.record;
  // A replacement from the same settings has worked after all.
  if (!data.rollingOut && hasRenewed(run)) data.failedCanary = undefined;
  if (!deferral && (config.purpose === "update" || hasRenewed(run))) noteRenewed(state.machines.all());
  if (config.purpose !== "update") return;
  // A run that only holds the rest back has proved nothing.
  if (!config.rollsBack && !deferral && (rollout.hasBegun || !hasOutdated)) data.failedCanary = undefined;
  const serving = state.machines.serving();
  const isProof = (machine: TrackedMachine) => isBuiltFrom(machine, targetOf(run)) && !machine.stored.unproven;
  if (rollout.canaryPassed && serving.some(isProof)) data.passedCanary = templateName(targetOf(run));
  const isUnseen = serving.length > 0 && !serving.some(({ observed }) => observed.node);
  if (!hasOutdated && !isUnseen) noteRolledOut(state);
}

/** Whether a run that failed or was stopped has seen a check fail, a new machine fall ill, or moved pods crash on one. */
function hasTargetFailed(run: Run): boolean {
  const { state, rollout } = run;
  const serves = (machine?: TrackedMachine) => machine?.stored.phase === "serving" && isOfTarget(run, machine);
  const isIllness = (error: unknown) =>
    error instanceof StepFailure && error.step === "join" && serves(state.machines.get(error.machineName));
  const crashesThere = (move: Move) =>
    crashes(move) && serves(state.machines.onNodeNamed(move.successor?.spec?.nodeName));
  return (
    rollout.failures.some((error) => error instanceof CheckFailed || isIllness(error)) ||
    !!rollout.openDisruptions?.ownMoves().some(crashesThere)
  );
}
