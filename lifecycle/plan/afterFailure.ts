// Decisions about a rollout whose canary has failed.
import type { Wanted } from "./types.js";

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
