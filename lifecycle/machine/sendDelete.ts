import { sleep } from "../../support/clock.js";
import { anySignal } from "../../support/concurrency.js";
import { infoOf, type TrackedMachine } from "../model/machine.js";
import { changeMachine } from "../model/providerCall.js";
import { lookFor } from "../state/inventory.js";
import { awaitFreshWatches } from "./freshness.js";
import type { Run } from "./rolloutState.js";
import { DrainCancelled } from "./steps.js";

const HALTED_PATIENCE_MS = 30_000;

/**
 * Has the provider delete a machine. A throttled delete can take minutes, so it is given up once the Node is back in
 * use. It may have landed, so it stays recorded: the next plan resumes it, with a drain if the machine still runs.
 */
export async function sendDelete(run: Run, machine: TrackedMachine, whyInUse: () => string | undefined): Promise<void> {
  const { config, services, state, rollout } = run;
  const info = infoOf(config.owner, machine);
  const callOff = new AbortController();
  const unsubscribe = state.machines.onChange(machine, () => {
    const reason = whyInUse();
    if (reason) callOff.abort(new DrainCancelled(reason));
  });
  // An agent whose run has failed must be free for the next notice. Its next run resumes the delete.
  const leaveToNextRun = () => callOff.abort(new Error("the run failed while the provider was still deleting it"));
  const wait = () => sleep(services.clock, HALTED_PATIENCE_MS, callOff.signal).then(leaveToNextRun, () => {});
  if (config.isAgent && rollout.halted.aborted) void wait();
  else if (config.isAgent) rollout.halted.addEventListener("abort", () => void wait(), { signal: callOff.signal });
  let attempts = 0;
  const attempt = async (signal: AbortSignal) => {
    if (attempts++ > 0) await awaitFreshWatches(run, signal);
    signal.throwIfAborted();
    await machine.observed.via.provider.delete(info, signal);
  };
  try {
    const scope = { ...services, signal: anySignal(services.signal, callOff.signal) };
    await rollout.limitDeletes(() => changeMachine(scope, attempt));
  } catch (error) {
    // Without an answer the machine counts as running, which costs only a drain.
    if (error instanceof DrainCancelled) await lookFor(run, machine).catch(() => {});
    throw error;
  } finally {
    unsubscribe();
    callOff.abort(new Error("the delete has ended"));
  }
}
