import type { Action } from "../model/machine.js";
import type { MachineFacts, Wanted } from "./types.js";
import { countIn, countZones, NO_SPREAD, type ZoneCounts } from "./zones.js";

export function isAvailable(machine: MachineFacts): boolean {
  return (
    machine.ready &&
    !machine.busy &&
    !machine.unhealthy &&
    !machine.hasBadCondition &&
    !machine.repelsPods &&
    !machine.lost &&
    !machine.patching &&
    !machine.interrupted
  );
}

/** What is left of an abandoned rollout may be the reason why pods are down, and so why other drains cannot end. */
export const isAbandoned = ({ staged, outdated }: MachineFacts): boolean =>
  !!staged && !!outdated && outdated.cause !== "patch";

/** A startup taint may be lifted at any moment, so a dead machine is the one to spare. */
const awaitsOnlyTaint = (machine: MachineFacts) =>
  !machine.outdated && !machine.staged && isAvailable({ ...machine, repelsPods: false });

/** The first that applies is a machine's tier. The planner stops at an ordinary machine that it cannot spare. */
const TIERS: ((machine: MachineFacts) => boolean | undefined)[] = [
  (machine) =>
    (!machine.joined && !isAvailable(machine) && !awaitsOnlyTaint(machine)) || (machine.ready && machine.isUseless),
  // The drain of an unhealthy one may need the pods that are stuck on a dead one to start again.
  ({ ready, unhealthy }) => !ready && !!unhealthy,
  (machine) => !machine.joined && !isAvailable(machine),
  ({ ready }) => !ready,
  // The pods of another could land on it, and crash there.
  (machine) => isAbandoned(machine) && machine.isEmpty && (machine.isOfFailedTemplate || !machine.awaitsPods),
  // Its replacement costs no pod its place, and brings room for the others.
  (machine) => machine.isEmpty && !machine.awaitsPods,
  (machine) => isAbandoned(machine) && machine.isOfFailedTemplate,
  // One that awaits its pods may be the only one that they can come back to.
  (machine) => isAbandoned(machine) && !machine.awaitsPods,
  isAbandoned,
  (machine) => !isAvailable(machine),
  ({ joined }) => !joined,
  ({ cordoned }) => cordoned,
  ({ holdsUpDrains }) => holdsUpDrains,
  ({ outdated }) => !!outdated,
  () => true,
];

const tierOf = (machine: MachineFacts) => TIERS.findIndex((applies) => applies(machine));

/** For each zone, how early the first of its machines leaves. */
export function firstTiers(leaving: MachineFacts[]): ZoneCounts {
  const tiers: ZoneCounts = new Map();
  for (const machine of leaving)
    tiers.set(machine.zone, Math.min(tiers.get(machine.zone) ?? Infinity, tierOf(machine)));
  return tiers;
}

// Looking further for a machine whose budgets are idle costs more than it gains.
const LOOK_AHEAD = 32;
const DRAINING: Action[] = ["delete", "upgrade", "patch", "takeOver"];

/**
 * The order in which machines leave: the least useful first, then from the zone that is furthest above its share, then
 * the one whose pods queue least behind the drains under way. It is lazy, since a plan needs only the first few.
 */
export function* inLeavingOrder(
  candidates: MachineFacts[],
  pool: MachineFacts[],
  { budgetsOn = () => [], spread: { had, shares } = NO_SPREAD, surge, inPlace }: Partial<Wanted>,
  drainObstacle?: Wanted["drainObstacle"],
): Generator<MachineFacts> {
  const zones = countZones(pool.filter((machine) => machine.busy !== "delete"));
  const starting = countZones(pool.filter(({ busy }) => busy === "provision"));
  const claimOf = (zone: string | undefined) => [
    countIn(shares, zone) - countIn(zones, zone),
    countIn(had, zone) - countIn(zones, zone),
    countIn(starting, zone),
  ];
  const queued = new Map<string, number>();
  const enqueue = (machine: MachineFacts) => {
    for (const budget of budgetsOn(machine.name)) queued.set(budget, (queued.get(budget) ?? 0) + 1);
  };
  const delayOf = (machine: MachineFacts) =>
    queued.size === 0 ? 0 : budgetsOn(machine.name).reduce((sum, budget) => sum + (queued.get(budget) ?? 0), 0);
  pool.filter(({ busy }) => busy && DRAINING.includes(busy)).forEach(enqueue);
  // Under surge and in a shrink the zone comes first, or pods with zonal volumes would have nowhere to go.
  const rankOf = (machine: MachineFacts) =>
    tierOf(surge === 0 || inPlace ? machine : { ...machine, holdsUpDrains: false });

  for (const [, tier] of [...Map.groupBy(candidates, rankOf)].sort(([a], [b]) => a - b)) {
    const byZone = Map.groupBy(tier, (machine) => machine.zone);
    while (byZone.size > 0) {
      const [zone, waiting] = least([...byZone], ([name]) => claimOf(name));
      const next = least(waiting.slice(0, LOOK_AHEAD), (machine) => [
        drainObstacle?.(machine.name) ?? 0,
        Number(!!machine.hasKubectlLabels),
        Number(!!machine.followsDownReplica),
        Number(!machine.holdsUpDrains),
        delayOf(machine),
      ]);
      waiting.splice(waiting.indexOf(next), 1);
      if (waiting.length === 0) byZone.delete(zone);
      zones.set(zone, countIn(zones, zone) - 1);
      enqueue(next);
      yield next;
    }
  }
}

/** The first of the items, of which there is at least one, with the lowest scores. A later score only breaks a tie. */
export function least<T>(items: T[], scoresOf: (item: T) => number[]): T {
  const isLower = (a: number[], b: number[]) => (a.map((score, at) => score - (b[at] ?? 0)).find(Boolean) ?? 0) < 0;
  const scored = items.map((item) => ({ item, scores: scoresOf(item) }));
  return scored.reduce((best, next) => (isLower(next.scores, best.scores) ? next : best)).item;
}
