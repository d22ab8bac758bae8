import { sleep, systemClock } from "../../support/clock.js";
import { ProviderError } from "../builtIn.js";
import type { MachineInfo, MachinePromise } from "../contract.js";

/** The pause between two polls starts at `firstMs` and grows by half each time, up to `longestMs`. */
export interface Pace {
  firstMs: number;
  longestMs: number;
}

export const pause = (ms: number, signal: AbortSignal): Promise<void> => sleep(systemClock, ms, signal);

/** Resolves with the first result of `probe` that is not undefined. A `Throttled` error only slows it down. */
export async function pollUntil<T>(probe: () => Promise<T | undefined>, pace: Pace, signal: AbortSignal): Promise<T> {
  for (let ms = pace.firstMs; ; ms = Math.min(ms * 1.5, pace.longestMs)) {
    signal.throwIfAborted();
    try {
      const result = await probe();
      if (result !== undefined) return result;
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof ProviderError) || error.code !== "Throttled") throw error;
      ms = Math.max(ms * 2, error.retryAfterMs ?? 0);
    }
    // Jitter, so that machines that were created together do not poll together.
    await pause(ms * (1 + Math.random() / 5), signal);
  }
}

/** A `wait` that caches its success or `NoCapacity`. After an abort or another error, the next call polls again. */
export function memoisedWait(wait: MachinePromise["wait"]): MachinePromise["wait"] {
  let verdict: Promise<MachineInfo> | undefined;
  return async (signal) => {
    signal.throwIfAborted();
    if (verdict) return verdict;
    const outcome = wait(signal);
    await outcome.catch((error: unknown) => {
      if (!(error instanceof ProviderError) || error.code !== "NoCapacity") throw error;
    });
    return (verdict ??= outcome);
  };
}
