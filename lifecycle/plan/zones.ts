// How many of a pool's machines belong in each zone. A pod with a zonal volume needs a replacement in the same one.
import type { Placement } from "../../providers/contract.js";

export type ZoneCounts = Map<string | undefined, number>;

export interface Spread {
  /** What each zone had when the pool last had its size. */
  had: ZoneCounts;
  /** What each is to have. */
  shares: ZoneCounts;
}

export const NO_SPREAD: Spread = { had: new Map(), shares: new Map() };

export const countIn = (counts: ZoneCounts, zone: string | undefined): number => counts.get(zone) ?? 0;

const total = (counts: ZoneCounts) => [...counts.values()].reduce((sum, count) => sum + count, 0);

export function countZones(machines: { zone?: string }[]): ZoneCounts {
  const zones: ZoneCounts = new Map();
  for (const { zone } of machines) zones.set(zone, countIn(zones, zone) + 1);
  return zones;
}

/** What does not divide evenly stays in the zones that had the most. A zone with volumes is the last to be given up. */
export function spreadOver(
  placements: Placement[],
  size: number,
  had: ZoneCounts,
  hasVolumes: (zone: string) => boolean = () => false,
): Spread {
  const zones = [...new Set(placements.flatMap(({ zone }) => zone ?? []))];
  const kept = new Set(zones.length > size ? zones.filter((zone) => had.has(zone) && hasVolumes(zone)) : []);
  zones.sort((a, b) => Number(kept.has(b)) - Number(kept.has(a)) || countIn(had, b) - countIn(had, a));
  return { had, shares: new Map(zones.map((zone, rank) => [zone, Math.floor((size - rank - 1) / zones.length) + 1])) };
}

/** The autoscaler's sizes, which follow the pods, unless a zone's removal or a clamp has outdated them. */
export function withSizes(even: Spread, sizes: Record<string, number> = {}): Spread {
  const shares = new Map([...even.shares.keys()].map((zone) => [zone, sizes[zone ?? ""] ?? 0]));
  return total(shares) === total(even.shares) ? { ...even, shares } : even;
}

/** A zone keeps a machine for each that ran pods with volumes, since those may not fit on fewer. A shrink stays even. */
export function withFloors({ had, shares: even }: Spread, floors: ZoneCounts): Spread {
  const shares = new Map(even);
  const spare = (zone: string | undefined) => countIn(shares, zone) - countIn(floors, zone);
  const isLast = (zone: string | undefined) => had.has(zone) && countIn(shares, zone) === 1;
  const isShrink = total(shares) < total(had);
  for (const short of shares.keys()) {
    const mayGive = (zone: string | undefined) =>
      spare(zone) > 0 && !isLast(zone) && (!isShrink || countIn(shares, zone) > countIn(shares, short));
    while (spare(short) < 0) {
      const donors = [...shares.keys()].filter(mayGive);
      const [donor] = donors.reverse().sort((a, b) => countIn(shares, b) - countIn(shares, a));
      if (!donor) break;
      shares.set(donor, countIn(shares, donor) - 1).set(short, countIn(shares, short) + 1);
    }
  }
  return { had, shares };
}

/** The first machines of each zone that has more than its share, as after a stock-out in another. */
export function aboveShare<T>(machines: T[], zoneOf: (machine: T) => string | undefined, shares?: ZoneCounts): T[] {
  const excess = (zone: string | undefined, count: number) => Math.max(0, count - (shares?.get(zone) ?? count));
  return [...Map.groupBy(machines, zoneOf)].flatMap(([zone, own]) => own.slice(0, excess(zone, own.length)));
}
