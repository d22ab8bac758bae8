import { nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import type { MachineInfo } from "../../providers/contract.js";
import { messageOf } from "../../support/log.js";
import { displacesPods } from "../drain/replaceFirst.js";
import { RECONNECT_MS } from "../health/outage.js";
import { infoOf, isMaintained, type TrackedMachine } from "../model/machine.js";
import { changeMachine } from "../model/providerCall.js";
import { recoveryDeadline } from "../plan/classify.js";
import type { Step } from "../plan/types.js";
import { lookFor } from "../state/inventory.js";
import { handBackPods, withDrainedNode } from "./cordonAndDrain.js";
import { isRepairPausedNow } from "./drainScope.js";
import { awaitFreshWatches } from "./freshness.js";
import { awaitHealth, readySince } from "./initialization.js";
import { markNode } from "./node.js";
import type { Run } from "./rolloutState.js";
import { recordEvent, setStatus, StepFailure } from "./steps.js";

/** The first attempt at a repair. If the machine stays unhealthy, the planner has it replaced. */
export async function restartMachine(run: Run, machine: TrackedMachine, step: Step): Promise<void> {
  const { config, services, state, rollout } = run;
  const { api, clock, log } = services;
  const { name, stored, observed, activity } = machine;
  const awaitRecovery = (since?: number) =>
    awaitHealth(run, machine, recoveryDeadline(config.spec, since), rollout.halted);
  const restart = async () => {
    setStatus(rollout, machine, `restarting ${name}`);
    recordEvent(run, machine, "Restarting", `Restarting the machine: ${step.reason}.`, "Warning");
    const { restartedAt } = stored;
    stored.restartedAt = clock.now();
    stored.recovering = true;
    // This lifts the `out-of-service` taint, which would keep pods off the restarted Node.
    await Promise.all([state.record.save(api), markNode(run, machine, activity.marks)]);
    await awaitFreshWatches(run, services.signal);
    if (!step.drain && isRepairPausedNow(run, machine, step)) return void (stored.restartedAt = restartedAt);
    const info = infoOf(config.owner, machine);
    let [attempts, isSent] = [0, false];
    try {
      await changeMachine(services, async (signal) => {
        if (attempts++ > 0) await lookAgain(run, machine, signal);
        if ((isSent = isStillDue(machine, step, info))) await observed.via.provider.restart?.(info, signal);
      });
    } catch (error) {
      services.signal.throwIfAborted();
      // Only the answer may have been lost.
      if (info.state === "stopped") await lookFor(run, machine).catch(() => {});
      isSent = info.state === "stopped" && observed.info?.state === "running";
      if (!isSent) return log.warn(`${name} could not be restarted: ${messageOf(error)}`);
    }
    if (!isSent && (step.drain || isMaintained(observed.node))) return void (stored.restartedAt = restartedAt);
    observed.info = { ...info, state: "running" };
    const recovered = await awaitRecovery(clock.now());
    if (isSent)
      log.info(`Restarted ${name} (${step.reason}), ${recovered ? "and it recovered" : "which did not help"}.`);
  };
  const escalate = async (error: unknown) => {
    if (!(error instanceof StepFailure) || error.step === "hook" || error.isOfApi) throw error;
    log.warn(`${name} cannot be drained for a restart, so it is replaced: ${messageOf(error.cause).trim()}`);
    stored.restartedAt = clock.now();
    await state.record.save(api);
    if (displacesPods(config.spec.drain) && observed.node) await handBackPods(run, api, nameOf(observed.node));
  };
  if (step.cause === "unfinishedRestart") {
    setStatus(rollout, machine, `waiting for ${name} to recover from its restart`);
    await awaitRecovery(stored.restartedAt);
  } else if (step.drain) await withDrainedNode(run, machine, step, restart).catch(escalate);
  else if (!(await reconnects(run, machine))) await restart();
  stored.recovering = undefined;
  await markNode(run, machine, {});
}

/** After a network failure the kubelets come back one by one, and the first of them ends the pause of repair. */
async function reconnects(run: Run, machine: TrackedMachine): Promise<boolean> {
  const { node, info } = machine.observed;
  if (!node || isReady(node) || info?.state === "stopped") return false;
  const isBack = ({ observed, activity }: TrackedMachine) => isReady(observed.node) && !activity.isNew;
  const { clock } = run.services;
  // A Node that keeps flapping must not hold off the repair for good.
  const limit = clock.now() + run.config.spec.health.unhealthyAfter;
  for (;;) {
    const latest = Math.max(...run.state.machines.serving().filter(isBack).map(readySince));
    const until = Math.min(latest + Math.min(RECONNECT_MS, run.config.spec.health.unhealthyAfter), limit);
    if (clock.now() >= until) return false;
    setStatus(run.rollout, machine, `waiting for ${machine.name} to reconnect, as another Node just has`);
    if (await awaitHealth(run, machine, until, run.rollout.halted)) return true;
  }
}

/** A throttled restart is sent again after a pause, in which someone may have started the machine. */
async function lookAgain(run: Run, machine: TrackedMachine, signal: AbortSignal): Promise<void> {
  if (machine.observed.info?.state === "stopped") await lookFor(run, machine);
  await awaitFreshWatches(run, signal);
}

/** A provider resets a machine that runs, whatever pods it has by then. */
function isStillDue({ observed: { node, info } }: TrackedMachine, { drain }: Step, planned: MachineInfo): boolean {
  if (isMaintained(node)) return false;
  if (planned.state === "stopped") return info?.state === "stopped";
  return !isReady(node) || (!!drain && !!node?.spec?.unschedulable);
}
