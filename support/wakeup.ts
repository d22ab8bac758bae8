import { type Clock, untilAborted } from "./clock.js";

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
