import { type Clock, sleep } from "./clock.js";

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
