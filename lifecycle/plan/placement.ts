import type { Placement } from "../../providers/contract.js";
import { describePlacement } from "../model/template.js";
import { least } from "./order.js";
import type { Plan } from "./types.js";
import { countIn, NO_SPREAD, type Spread, type ZoneCounts } from "./zones.js";

const NO_CAPACITY_MS = 180_000;
const Need = { hasLostOne: 0, grows: 1, willLoseOne: 2, hasItsShare: 3 };

export interface Refusal {
  at: number;
  reason: string;
}

/** Spreads new machines over zones, and steers them away from placements that just had no capacity. */
export class Placer {
  private readonly refusals = new Map<string, Refusal>();
  /** By machine, the creates that the provider has yet to carry out or refuse. */
  private readonly open = new Map<string, { zone?: string; hasCapacity: Promise<boolean> }>();
  /** By machine, where those that were refused still count in a plan. */
  private readonly vacated = new Map<string, Placement>();
  /** As of the latest plan, and with what has been placed since. */
  zones: Plan["zones"] = { staying: new Map(), present: new Map(), firstTiers: new Map() };
  spread?: Spread;
  /** How many machines the autoscaler wants in each zone. A zone that is short of that is not given up for another. */
  wantedZones?: Record<string, number>;
  /** Whether pods would have no Node if this zone were left without a machine. */
  isNeeded: (zone: string) => boolean = () => false;

  constructor(private readonly placements: Placement[]) {}

  /** The best placement in the zone that needs a machine most, or nothing when all that were not `tried` are known to be full. */
  choose(now: number, tried: Placement[] = []): Placement | undefined {
    const skipped = new Set(tried.map(describePlacement));
    const short = this.placements.filter(
      ({ zone }) => zone && (this.wantedZones?.[zone] ?? 0) > countIn(this.zones.staying, zone),
    );
    const open = (short.length > 0 ? short : this.placements.length > 0 ? this.placements : [{}]).filter(
      (placement) => {
        const key = describePlacement(placement);
        return !skipped.has(key) && now - (this.refusals.get(key)?.at ?? -Infinity) >= NO_CAPACITY_MS;
      },
    );
    if (open.length === 0) return undefined;
    const chosen = least(open, ({ zone }) => this.scoresOf(zone));
    const takesNeededPlace = (counts: ZoneCounts) =>
      countIn(counts, chosen.zone) >= countIn(this.shares, chosen.zone) && this.neededZone(counts);
    if ([this.zones.staying, this.zones.present].some(takesNeededPlace)) return undefined;
    this.count(chosen, 1);
    return chosen;
  }

  follow(zones: Plan["zones"]): void {
    this.zones = zones;
    for (const placement of this.vacated.values()) this.count(placement, -1);
  }

  /** Notes the provider's answer, which is a refusal or nothing. Resolves to whether it had capacity. */
  track(name: string, placement: Placement, answer: Promise<Refusal | undefined>): Promise<boolean> {
    const hasCapacity = answer
      .finally(() => this.open.delete(name))
      .then((refusal) => {
        if (!refusal) return true;
        this.refusals.set(describePlacement(placement), refusal);
        this.vacated.set(name, placement);
        this.count(placement, -1);
        return false;
      });
    this.open.set(name, { zone: placement.zone, hasCapacity });
    return hasCapacity;
  }

  /** A refused machine may not go elsewhere if that leaves a needed zone with none, which the other creates will show. */
  async awaitOthersIn(zone: string | undefined): Promise<void> {
    const others = [...this.open.values()].filter((other) => other.zone === zone);
    if (zone && countIn(this.zones.staying, zone) <= others.length && this.isNeeded(zone))
      await Promise.allSettled(others.map(({ hasCapacity }) => hasCapacity));
  }

  /** For a refused machine that is about to be placed again, or given up. */
  release(name: string): void {
    this.vacated.delete(name);
  }

  describeRefusals(): string {
    const tried = [...this.refusals].map(([placement, { reason }]) => `${placement} (${reason})`);
    const zone = this.neededZone(this.zones.staying);
    const where = zone ? ` in zone ${zone}, whose PersistentVolumes need a Node there` : "";
    return `no placement has capacity${where}. Tried: ${tried.join("; ")}`;
  }

  private get shares(): ZoneCounts {
    return (this.spread ?? NO_SPREAD).shares;
  }

  /** A zone that no other can stand in for, and that has none of the counted machines. */
  private neededZone(counts: ZoneCounts): string | undefined {
    const isEmpty = (zone: string) => countIn(this.shares, zone) > 0 && countIn(counts, zone) === 0;
    return [...this.shares.keys()].find((zone) => zone && isEmpty(zone) && this.isNeeded(zone));
  }

  private scoresOf(zone: string | undefined): number[] {
    const [staying, present] = [countIn(this.zones.staying, zone), countIn(this.zones.present, zone)];
    const spread = this.spread ?? NO_SPREAD;
    const [had, share] = [countIn(spread.had, zone), countIn(spread.shares, zone)];
    // A zone whose machine leaves next, and has no replacement yet.
    const turn = [present - had, this.zones.firstTiers.get(zone) ?? Infinity];
    if (present < Math.min(had, share)) return [Need.hasLostOne, ...turn];
    // A pool that only grows may take the cheapest placement in any zone that is as empty.
    if (present < share || this.zones.firstTiers.size === 0) return [Need.grows, staying, ...turn];
    if (staying < share) return [Need.willLoseOne, ...turn, staying];
    return [Need.hasItsShare, staying, ...turn];
  }

  private count({ zone }: Placement, change: number): void {
    // The latest plan does not count a starting machine that has become surplus.
    for (const zones of [this.zones.staying, this.zones.present])
      zones.set(zone, Math.max(0, countIn(zones, zone) + change));
  }
}
