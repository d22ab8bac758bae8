import { untilAborted } from "../../support/clock.js";
import { pause } from "./waiting.js";

export type Lookup<T> = (id: string, signal: AbortSignal) => Promise<T | undefined>;

interface Batch<T> {
  ids: Set<string>;
  callers: number;
  abandoned: AbortController;
  found: Promise<Map<string, T>>;
}

/** Turns look-ups that come within `windowMs` into one request, so that a large pool stays inside a rate limit. */
export function batched<T>(
  windowMs: number,
  fetch: (ids: string[], signal: AbortSignal) => Promise<Map<string, T>>,
  mostIds = 100,
): Lookup<T> {
  let open: Batch<T> | undefined;

  function begin(): Batch<T> {
    const ids = new Set<string>();
    const abandoned = new AbortController();
    const found = pause(windowMs, abandoned.signal).then(() => {
      if (open?.ids === ids) open = undefined;
      return fetch([...ids], abandoned.signal);
    });
    return { ids, callers: 0, abandoned, found };
  }

  return async (id, signal) => {
    signal.throwIfAborted();
    if (!open || open.ids.size >= mostIds || open.abandoned.signal.aborted) open = begin();
    const batch = open;
    batch.ids.add(id);
    batch.callers++;
    try {
      return (await untilAborted(batch.found, signal)).get(id);
    } finally {
      if (--batch.callers === 0 && signal.aborted) batch.abandoned.abort(signal.reason);
    }
  };
}
