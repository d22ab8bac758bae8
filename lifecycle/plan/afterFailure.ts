// Decisions about a rollout whose canary has failed.
import type { MachineFacts, Wanted } from "./types.js";

/** The new machines to delete so that the pool is back at its size, those with stuck pods first. */
export function chooseWithdrawn<Machine>(surplus: number, withStuckPods: Machine[], newestFirst: Machine[]): Machine[] {
  return [...new Set([...withStuckPods, ...newestFirst])].slice(0, Math.max(0, surplus));
}

/**
 * The limits for refilling the pool from its stable template. Without surge one place stays empty for the next canary,
 * so that a retry costs no other machine, and that place counts as unavailable.
 */
export function refillLimits({ size, surge, unavailable }: Wanted): Pick<Wanted, "size" | "unavailable"> {
  const gap = surge > 0 ? 0 : 1;
  return { size: size - gap, unavailable: Math.max(0, unavailable - gap) };
}

/** A new machine that is still coming up is kept for the next run, and a refill would delete it. */
export function needsRefill(size: number, machines: MachineFacts[]): boolean {
  const present = machines.filter(({ deleting }) => !deleting);
  return present.length < size && present.every(({ joined }) => joined);
}
