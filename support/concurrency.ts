import { setMaxListeners } from "node:events";
import { type Clock, sleep, untilAborted } from "./clock.js";

/** Makes something on first use and keeps it. After a failure, the next use tries again. */
export function lazily<T>(make: () => Promise<T>): () => Promise<T> {
  let made: Promise<T> | undefined;
  return () =>
    (made ??= make().catch((error: unknown) => {
      made = undefined;
      throw error;
    }));
}

export type Limiter = <T>(work: () => Promise<T>) => Promise<T>;

/** Lets at most `most` pieces of work run at once, in the order they were asked for. */
export function limiter(most: number): Limiter {
  let running = 0;
  const waiting: (() => void)[] = [];
  return async (work) => {
    if (running < most) running++;
    else await new Promise<void>((resolve) => waiting.push(resolve));
    try {
      return await work();
    } finally {
      const next = waiting.shift();
      if (next) next();
      else running--;
    }
  };
}

/** Lets a loop sleep until something happens. A wake-up that comes while the loop is at work is kept for it. */
export class Wakeup {
  private pending = false;
  private resolve = () => {};

  constructor(private readonly clock: Clock) {}

  readonly wake = (): void => {
    this.pending = true;
    this.resolve();
  };

  async wait(mostMs: number, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (!this.pending) {
      const woken = new Promise<void>((resolve) => (this.resolve = resolve));
      await untilAborted(woken, signal).finally(this.clock.after(Math.max(0, mostMs), this.wake));
    }
    this.pending = false;
  }
}

const MACHINES_PER_MS = 10;

/** Spaces out work that reads the whole pool, so that in a large one the changes of a moment share one turn. */
export class Throttle {
  private latest = -Infinity;

  async turn({ clock, signal }: { clock: Clock; signal: AbortSignal }, machines: number): Promise<void> {
    const interval = Math.floor(machines / MACHINES_PER_MS);
    const pause = Math.min(interval, this.latest + interval - clock.now());
    if (pause > 0) await sleep(clock, pause, signal);
    this.latest = clock.now();
  }
}

export const LARGE_POOL = 250;
const GIVE_WAY_MS = 5;

/** Whether a pass over this many machines takes so long that the process should serve other calls between two. */
export const isLarge = (machines: number): boolean => machines >= LARGE_POOL;

export const giveWay = ({ clock, signal }: { clock: Clock; signal: AbortSignal }): Promise<void> =>
  sleep(clock, GIVE_WAY_MS, signal);

/** Aborts when any of these does. Every step of a large pool may listen to it. */
export function anySignal(...signals: AbortSignal[]): AbortSignal {
  const signal = AbortSignal.any(signals);
  setMaxListeners(0, signal);
  return signal;
}
