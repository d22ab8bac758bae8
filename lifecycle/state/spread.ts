// What the record remembers of a pool's zones, and the shares that follow from it.
import type { V1Node } from "@kubernetes/client-node";
import { isReady } from "../../kube/nodes.js";
import { ZONE_LABEL } from "../../kube/scheduling.js";
import { namesZone } from "../drain/volumeAffinity.js";
import { type TrackedMachine, zoneOf } from "../model/machine.js";
import { countZones, type Spread, spreadOver, withFloors, withSizes } from "../plan/zones.js";
import type { Pool, PoolState } from "./poolState.js";

function byZone(machines: TrackedMachine[]): Record<string, number> {
  const counts = countZones(machines.map((machine) => ({ zone: zoneOf(machine) })));
  return Object.fromEntries([...counts].flatMap(([zone, count]) => (zone ? [[zone, count]] : [])));
}

const hasVolumes = ({ observed }: TrackedMachine) => !!observed.node?.status?.volumesAttached?.length;

/** A run that is interrupted leaves too many machines or too few, so the next one goes by the record. */
export function noteZones({ machines, record: { data } }: PoolState, size: number): void {
  const all = machines.all();
  const had = Object.values(data.zones ?? {}).reduce((sum, count) => sum + count, 0);
  const isWhole = had === 0 || all.length === size;
  // A change of size is planned by where the volumes are now.
  if (!isWhole && (all.length !== had || all.some(({ observed }) => observed.node?.spec?.unschedulable))) return;
  if (isWhole) data.zones = byZone(all);
  if (!data.zonesWithVolumes && !all.some(hasVolumes)) return;
  // A Node that is down or gone may have lost its attachments, and so may one whose pods are on the move.
  const counts = byZone(all.filter((machine) => hasVolumes(machine) || !isReady(machine.observed.node)));
  for (const [zone, before] of Object.entries(data.unfinished ? (data.zonesWithVolumes ?? {}) : {}))
    counts[zone] = Math.max(before, counts[zone] ?? 0);
  data.zonesWithVolumes = Object.keys(counts).length > 0 ? counts : undefined;
}

/** A zone that volumes need is given up only if its machines are lost anyway, since other pods need room then. */
export function zonesToKeep({ config, state }: Pick<Pool, "config" | "state">): (zone: string) => boolean {
  const works = ({ observed }: TrackedMachine) => isReady(observed.node) && observed.notice?.kind !== "interruption";
  const down = new Set(
    state.machines
      .serving()
      .filter((machine) => !works(machine))
      .map(zoneOf),
  );
  const hasOne = (zone: string) =>
    state.machines.serving().some((machine) => zoneOf(machine) === zone && works(machine));
  // Without surge, its last machine is gone by now.
  const isRolled = (zone: string) => config.purpose === "update" && !!state.record.data.rollingOut && !down.has(zone);
  return (zone) => (hasOne(zone) || isRolled(zone)) && volumesNeedZone(state, zone);
}

/** Whether the pool's pods have volumes in the zone, and no Node outside the pool could take them. */
export function volumesNeedZone({ record, localVolumes, nodes, machines }: PoolState, zone: string): boolean {
  const couldTake = (node: V1Node) =>
    namesZone(node.metadata?.labels?.[ZONE_LABEL] ?? "", zone) &&
    !machines.hasNode(node) &&
    !node.spec?.taints?.some(({ effect }) => effect !== "PreferNoSchedule");
  const hasVolumes = !!record.data.zonesWithVolumes?.[zone] && (localVolumes?.hasVolumeIn(zone) ?? true);
  return hasVolumes && !nodes.all().some(couldTake);
}

export function spreadOf({ config, state }: Pick<Pool, "config" | "state">, size: number): Spread {
  const { template, record, control, localVolumes } = state;
  const had = new Map(Object.entries(record.data.zones ?? {}));
  const even = spreadOver(template.traits.placements ?? [], size, had, (zone) => !!localVolumes?.hasVolumeIn(zone));
  const kept = withFloors(even, new Map(Object.entries(record.data.zonesWithVolumes ?? {})));
  return config.spec.autoscaling ? withSizes(kept, control.data.sizes) : kept;
}
