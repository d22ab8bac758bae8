/** Time, as something a simulation can replace. */
export interface Clock {
  now(): number;
  /** Calls back after a delay, unless the returned function is called first. */
  after(ms: number, callback: () => void): () => void;
}

export const systemClock: Clock = {
  now: () => Date.now(),
  after(ms, callback) {
    const timer = setTimeout(callback, Math.min(ms, 2 ** 31 - 1));
    return () => clearTimeout(timer);
  },
};

export function sleep(clock: Clock, ms: number, signal: AbortSignal): Promise<void> {
  let cancel = () => {};
  return untilAborted(new Promise<void>((resolve) => (cancel = clock.after(ms, resolve))), signal).finally(cancel);
}

/** Stops waiting when the signal aborts, even for work that ignores it. */
export function untilAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason as Error);
    if (signal.aborted) abort();
    else signal.addEventListener("abort", abort, { once: true });
    void work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Runs work under a signal that also aborts after `ms`, with the error that `timedOut` makes then. */
export async function withDeadline<T>(
  { clock, signal }: { clock: Clock; signal: AbortSignal },
  ms: number,
  timedOut: () => Error,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  signal.throwIfAborted();
  const controller = new AbortController();
  const forward = () => controller.abort(signal.reason);
  signal.addEventListener("abort", forward, { once: true });
  const cancel = clock.after(ms, () => controller.abort(timedOut()));
  try {
    return await untilAborted(Promise.resolve(work(controller.signal)), controller.signal);
  } finally {
    cancel();
    signal.removeEventListener("abort", forward);
  }
}
