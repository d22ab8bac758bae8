import type { PoolConfig } from "../model/config.js";
import { resolveAmount, resolveLimits } from "./limits.js";
import type { Adoptable, Deferral, Wanted } from "./types.js";
import type { Spread } from "./zones.js";

const REPAIR_ROUNDS = 3;

/** What a run has learned so far. */
export interface RolloutProgress {
  canaryPassed: boolean;
  needsAllRoom: boolean;
  awaitsChecks?: boolean;
  isTargetStable?: boolean;
}

interface PoolCounts extends RolloutProgress {
  size: number;
  spread: Spread;
  deferral?: Deferral;
  machines: number;
  freeNames: number;
  adoptable?: Adoptable[];
  recentRepairs: number;
  countOutage?: () => number;
  drainObstacle?: Wanted["drainObstacle"];
  /** Whether the last update or delete did not finish. */
  wasInterrupted: boolean;
}

/** The size and the limits that apply now. */
export function resolveWanted({ spec, purpose, backedOff, rollsBack }: PoolConfig, pool: PoolCounts): Wanted {
  const { size, deferral, awaitsChecks, isTargetStable, countOutage } = pool;
  const maxUnhealthy = resolveAmount(spec.health.maxUnhealthy, size, Math.ceil);
  return {
    ...{ size, backedOff, deferral, awaitsChecks, isTargetStable },
    ...resolveLimits(spec.rollout, size, pool.machines + pool.freeNames + (pool.adoptable?.length ?? 0) - size),
    ...(pool.needsAllRoom && { unavailable: 0 }),
    autoscaled: !!spec.autoscaling,
    holdBack: spec.rollout.holdBack,
    inPlace: spec.rollout.strategy === "inPlace",
    repair: spec.health.repair,
    maxUnhealthy,
    countOutage,
    drainObstacle: pool.drainObstacle,
    repairsLeft: REPAIR_ROUNDS * Math.max(1, maxUnhealthy) - pool.recentRepairs,
    // A killed run may have grown the pool to a size that the state never learned of.
    // A shrink that came with a change waits when that is rolled back.
    scaleDown: !rollsBack && (purpose !== "repair" || !pool.wasInterrupted),
    keepsCordoned: purpose === "repair",
    canaryPassed: pool.canaryPassed,
    freeNames: pool.freeNames,
    adoptable: pool.adoptable,
    spread: pool.spread,
  };
}
