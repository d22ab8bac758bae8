import { anySignal } from "../../support/concurrency.js";
import { infoOf, type TrackedMachine } from "../model/machine.js";
import { changeMachine } from "../model/providerCall.js";
import { awaitFreshNodes } from "./freshness.js";
import type { Run } from "./rolloutState.js";

export interface CalledOff {
  reason: string;
  /** Whether the provider was at work, so that the machine may be going all the same. */
  mayHaveLanded: boolean;
}

/** Has the provider delete a machine. A throttled delete can take minutes, so it ends once the Node is back in use. */
export async function sendDelete(
  run: Run,
  machine: TrackedMachine,
  whyInUse: () => string | undefined,
): Promise<CalledOff | undefined> {
  const { config, services, state, rollout } = run;
  const info = infoOf(config.owner, machine);
  const callOff = new AbortController();
  let calledOff: CalledOff | undefined;
  let [isRetry, isAtWork] = [false, false];
  const unsubscribe = state.machines.onChange(machine, () => {
    const reason = whyInUse();
    if (!reason) return;
    calledOff ??= { reason, mayHaveLanded: isAtWork };
    callOff.abort();
  });
  const attempt = async (signal: AbortSignal) => {
    if (isRetry) await awaitFreshNodes(run, signal);
    signal.throwIfAborted();
    isRetry = isAtWork = true;
    await machine.observed.via.provider.delete(info, signal).finally(() => (isAtWork = false));
  };
  try {
    const scope = { ...services, signal: anySignal(services.signal, callOff.signal) };
    await rollout.limitDeletes(() => changeMachine(scope, attempt));
    return undefined;
  } catch (error) {
    if (!calledOff) throw error;
    return calledOff;
  } finally {
    unsubscribe();
  }
}
