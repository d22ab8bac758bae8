import type { Action } from "../model/machine.js";
import type { MachineFacts, Wanted } from "./types.js";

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

export function countZones(machines: MachineFacts[]): Map<string | undefined, number> {
  const zones = new Map<string | undefined, number>();
  for (const { zone } of machines) zones.set(zone, (zones.get(zone) ?? 0) + 1);
  return zones;
}

/** What is left of an abandoned rollout may be the reason why pods are down, and so why other drains cannot end. */
export const isAbandoned = ({ staged, outdated }: MachineFacts): boolean =>
  !!staged && !!outdated && outdated.cause !== "patch";

function tierOf(machine: MachineFacts): number {
  // Abandoned ones aside, unavailable machines come first, since the planner stops at the first that it cannot spare.
  // A dead one goes before an unhealthy one, whose drain may need the pods that are stuck there to start again.
  if (!machine.ready) return machine.joined ? 1 : 0;
  if (machine.isUseless || (!isAvailable(machine) && !machine.joined)) return 0;
  if (isAbandoned(machine)) return tierOfAbandoned(machine);
  if (!isAvailable(machine)) return 6;
  if (!machine.joined) return 7;
  if (machine.cordoned) return 8;
  if (!machine.outdated) return 11;
  // Its replacement costs no pod its place, and brings room for the others.
  return machine.isEmpty ? 9 : 10;
}

function tierOfAbandoned({ isEmpty, isOfFailedTemplate, awaitsPods }: MachineFacts): number {
  // It may be the only one that its pods can come back to.
  if (awaitsPods && !isOfFailedTemplate) return 5;
  // The pods of another could land on an empty one, and crash there.
  return isEmpty ? 2 : isOfFailedTemplate ? 3 : 4;
}

// Looking further for a machine whose budgets are idle costs more than it gains.
const LOOK_AHEAD = 32;
const DRAINING: Action[] = ["delete", "upgrade", "patch", "takeOver"];

/**
 * The order in which machines leave: the least useful first, then from the fullest zone, then the one whose pods queue
 * least behind the drains under way. It is lazy, since a plan seldom needs more than the first few.
 */
export function* inLeavingOrder(
  candidates: MachineFacts[],
  pool: MachineFacts[],
  budgetsOn: Wanted["budgetsOn"] = () => [],
): Generator<MachineFacts> {
  const zones = countZones(pool.filter((machine) => machine.busy !== "delete"));
  const queued = new Map<string, number>();
  const enqueue = (machine: MachineFacts) => {
    for (const budget of budgetsOn(machine.name)) queued.set(budget, (queued.get(budget) ?? 0) + 1);
  };
  const delayOf = (machine: MachineFacts) =>
    queued.size === 0 ? 0 : budgetsOn(machine.name).reduce((sum, budget) => sum + (queued.get(budget) ?? 0), 0);
  pool.filter(({ busy }) => busy && DRAINING.includes(busy)).forEach(enqueue);

  for (const [, tier] of [...Map.groupBy(candidates, tierOf)].sort(([a], [b]) => a - b)) {
    const byZone = Map.groupBy(tier, (machine) => machine.zone);
    while (byZone.size > 0) {
      const [zone, waiting] = least([...byZone], ([name]) => -(zones.get(name) ?? 0));
      const next = least(waiting.slice(0, LOOK_AHEAD), delayOf);
      waiting.splice(waiting.indexOf(next), 1);
      if (waiting.length === 0) byZone.delete(zone);
      zones.set(zone, (zones.get(zone) ?? 0) - 1);
      enqueue(next);
      yield next;
    }
  }
}

/** The first of the items, of which there is at least one, with the lowest score. */
export function least<T>(items: T[], score: (item: T) => number): T {
  return items.map((item) => ({ item, score: score(item) })).reduce((a, b) => (b.score < a.score ? b : a)).item;
}
