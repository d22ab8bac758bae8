import { isReady } from "../health/conditions.js";
import { messageOf } from "../../support/log.js";
import { infoOf, type TrackedMachine } from "../model/machine.js";
import type { Step } from "../plan/types.js";
import type { Run } from "../pool/run.js";
import { markNode } from "./nodeWrites.js";
import { changeMachine } from "../model/providerCall.js";
import { awaitHealth } from "./registration.js";
import { recordEvent, setStatus, StepFailure } from "./steps.js";
import { withDrainedNode } from "./cordonAndDrain.js";

const LEAST_TIMEOUT_MS = 20_000;

/** The first attempt at a repair. If the machine stays unhealthy, the planner has it replaced. */
export async function restartMachine(run: Run, member: TrackedMachine, step: Step): Promise<void> {
  const { reason } = step;
  const restart = async () => {
    setStatus(run, member, `restarting ${member.name}`);
    recordEvent(run, member, "Restarting", `Restarting the machine: ${reason}.`, "Warning");
    member.entry.restartedAt = run.clock.now();
    // This lifts the `out-of-service` taint, which would keep pods off the restarted Node.
    await Promise.all([run.record.save(run.api), markNode(run, member, member.marks)]);
    const machine = infoOf(run.owner, member);
    try {
      await changeMachine(run, async (signal) => member.source.provider.restart?.(machine, signal));
    } catch (error) {
      run.signal.throwIfAborted();
      return run.log.warn(`${member.name} could not be restarted: ${messageOf(error)}`);
    }
    member.info = { ...machine, state: "running" };
    const { health, rollout } = run.spec;
    const patience = Math.min(rollout.joinTimeout, Math.max(health.unhealthyAfter, LEAST_TIMEOUT_MS));
    const recovered = await awaitHealth(run, member, run.clock.now() + patience, run.halted);
    run.log.info(`Restarted ${member.name} (${reason}), ${recovered ? "and it recovered" : "which did not help"}.`);
  };
  const escalate = async (error: unknown) => {
    if (!(error instanceof StepFailure) || error.step === "hook") throw error;
    run.log.warn(`${member.name} cannot be drained for a restart, so it is replaced: ${messageOf(error.cause).trim()}`);
    member.entry.restartedAt = run.clock.now();
    await run.record.save(run.api);
  };
  // A machine that still serves pods is drained first, since a restart would take them down past their budgets.
  if (isReady(member.node) && member.info?.state !== "stopped")
    await withDrainedNode(run, member, step, restart).catch(escalate);
  else await restart();
  await markNode(run, member, {});
}
