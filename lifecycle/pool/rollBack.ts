// `rollout.onFailure: rollBack`. It is a second run, with the stable template as its target.
import { messageOf } from "../../support/log.js";
import { CheckFailed, CheckUnavailable } from "../checks/monitor.js";
import { isRetry } from "../machine/initialization.js";
import type { Run } from "../machine/rolloutState.js";
import { StepFailure, storableMessage } from "../machine/steps.js";
import type { PoolConfig, PoolRequest } from "../model/config.js";
import { rollbackConfig, targetOf, templateName } from "../plan/stableTemplate.js";
import { type Pool, sizeOfPool, wantedOf } from "../state/poolState.js";
import { type MachineStatus, statusOf } from "../state/status.js";
import { closingApi, hasLostLease } from "./backOut.js";
import { StepsBlocked } from "./finish.js";
import { execute, requireNoAbort, withRun } from "./run.js";
import { validate } from "./validate.js";

/** The failure whose rollback was interrupted. It is finished before this template is tried again. */
export function unfinishedRollback(run: Pool): Error | undefined {
  const { rollingBack } = run.state.record.data;
  const applies = rollingBack?.from === templateName(targetOf(run)) && run.config.spec.rollout.onFailure === "rollBack";
  return applies ? new Error(rollingBack.reason) : undefined;
}

/** Decides whether this failure is rolled back, and notes that in the record, which the caller saves. */
export function planRollback(run: Run, failure: Error | undefined): PoolConfig | undefined {
  const { config, services, state, rollout } = run;
  const { data } = state.record;
  const wasUnderWay = !!unfinishedRollback(run);
  if (!wasUnderWay || !failure) data.rollingBack = undefined;
  if (!failure || config.spec.rollout.onFailure !== "rollBack" || !data.rollingOut) return undefined;
  const isInDoubt = rollout.failures.length > 0 && rollout.failures.every((error) => error instanceof CheckUnavailable);
  // A repair or a scale-up that fails says nothing about machines that an earlier run has rolled out.
  const hasGrown = rollout.canaryPassed && sizeOfPool(run) > rollout.sizeAtStart;
  const isOfScaleUp = (error: unknown) => hasGrown && error instanceof StepFailure && error.step === "create";
  const triesCanary = rollout.hasBegun || (isRetry(run) && !rollout.hadCanary);
  const isOfRollout = (error: unknown) =>
    error instanceof CheckFailed
      ? !wantedOf(run).deferral || rollout.hasBegun
      : triesCanary && !(error instanceof StepsBlocked) && !isOfScaleUp(error);
  if (services.signal.aborted || hasLostLease(run) || isInDoubt) return undefined;
  if (!wasUnderWay && !rollout.failures.some(isOfRollout)) return undefined;
  const machines = state.machines.all();
  const isShort = state.machines.serving().length < sizeOfPool(run);
  const rollback = (wasUnderWay || isShort || machines.some(({ stored }) => stored.staged)) && rollbackConfig(run);
  const from = templateName(targetOf(run));
  data.rollingBack = rollback ? { from, reason: wasUnderWay ? failure.message : storableMessage(failure) } : undefined;
  if (rollback) data.failedCanary = from;
  return rollback || undefined;
}

/** Never throws: the result has the first failure, and what became of its rollback. */
export async function rollBack(
  request: PoolRequest,
  applied: string,
  cause: Error,
): Promise<{ failure: Error; machines?: MachineStatus[] }> {
  const { version } = request.config.spec;
  const failing = (sentence: string) => new Error(`${cause.message.trimEnd()}\n${sentence}`, { cause });
  const unfinished = (error: unknown) =>
    failing(
      `The rollback did not finish, and the next pulumi up continues it, unless rollout.onFailure is set to "stop": ${messageOf(error)}`,
    );
  request.services.log.info("The rollout failed, and is being rolled back.");
  return withRun(request, async (run) => {
    const { record, machines, template } = run.state;
    if (record.data.applied !== applied) return { failure: failing("Another run has changed the pool since.") };
    requireNoAbort(run);
    await validate(run);
    const error = (await execute(run)) ?? whyIncomplete(run);
    const failure = error
      ? unfinished(error)
      : failing(`The pool was rolled back to version ${version}, revision ${template.revision}.`);
    const message = `${record.data.rollingBack?.reason ?? storableMessage(cause)} ${error ? "The rollback did not finish." : "The pool was rolled back."}`;
    if (!error) record.data.rollingBack = undefined;
    record.data.outcome = { result: error ? "failed" : "rolledBack", message };
    if (!hasLostLease(run)) await record.save(closingApi(run));
    return { failure, machines: statusOf(machines) };
  }).catch((error: unknown) => ({ failure: unfinished(error) }));
}

function whyIncomplete({ rollout: { left } }: Run): Error | undefined {
  return left.length > 0 ? new Error(`${left.join(", ")} could not be replaced.`) : undefined;
}
