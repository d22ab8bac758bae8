import type { Amount } from "../../inputs/fields.js";
import type { RolloutSpec } from "../model/spec.js";

export interface Limits {
  surge: number;
  unavailable: number;
}

export const minAvailable = ({ size, unavailable }: Limits & { size: number }): number => size - unavailable;

export function resolveAmount(amount: Amount, size: number, round: (value: number) => number): number {
  return "count" in amount ? amount.count : round((amount.percent * size) / 100);
}

export function isZero(amount: Amount | undefined): boolean {
  return amount !== undefined && resolveAmount(amount, 100, Math.ceil) === 0;
}

/** Surge rounds up and unavailable down. `spare` is how many machines beyond `size` the provider can supply. */
export function resolveLimits(
  { strategy, maxSurge, maxUnavailable }: Pick<RolloutSpec, "strategy" | "maxSurge" | "maxUnavailable">,
  size: number,
  spare = Infinity,
): Limits {
  const inPlace = strategy === "inPlace";
  const wantedSurge = maxSurge ? resolveAmount(maxSurge, size, Math.ceil) : inPlace ? 0 : 1;
  const surge = Math.max(0, Math.min(wantedSurge, spare));
  const unavailable = maxUnavailable ? resolveAmount(maxUnavailable, size, Math.floor) : 0;
  // Without either allowance nothing could move, but a zero that the user wrote is a promise.
  const least = (surge === 0 || inPlace) && !isZero(maxUnavailable) ? 1 : 0;
  return { surge, unavailable: Math.min(size, Math.max(unavailable, least)) };
}
