import type { Clock } from "./clock.js";

/** Shares the latest read of each key, also while it is under way. One that has failed is not kept. */
export class RecentReads<T> {
  private readonly reads = new Map<string, { at: number; answer: Promise<T> }>();

  constructor(private readonly clock: Clock) {}

  get(key: string, maxAge: number, read: () => Promise<T>): Promise<T> {
    const at = this.clock.now();
    const latest = this.reads.get(key);
    if (latest && at - latest.at < maxAge) return latest.answer;
    const answer = read();
    this.reads.set(key, { at, answer });
    answer.catch(() => this.reads.delete(key));
    return answer;
  }
}
