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

const works = ({ observed }: TrackedMachine) => isReady(observed.node) && observed.notice?.kind !== "interruption";

const worksIn = ({ machines }: PoolState, zone: string) =>
  machines.serving().some((machine) => zoneOf(machine) === zone && works(machine));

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
  const down = new Set(
    state.machines
      .serving()
      .filter((machine) => !works(machine))
      .map(zoneOf),
  );
  // Without surge, its last machine is gone by now.
  const isRolled = (zone: string) => config.purpose === "update" && !!state.record.data.rollingOut && !down.has(zone);
  return (zone) => (worksIn(state, zone) || isRolled(zone)) && volumesNeedZone(state, zone);
}

/** Says so once a zone that volumes need has no working machine, and holds no later run to it. */
export function giveUpZone({ services, state }: Pick<Pool, "services" | "state">, zone: string): void {
  if (worksIn(state, zone) || !volumesNeedZone(state, zone)) return;
  delete state.record.data.zonesWithVolumes?.[zone];
  services.log.warn(
    `Zone ${zone} is left without a Node, so pods whose volumes are there stay Pending. Once it has capacity, raise ` +
      `size by one to give it a machine. Lower it again if the pool has more machines than zones.`,
  );
}

/** For the end of a run, in which a shrink may have taken a zone's last machine. */
export function giveUpEmptyZones(pool: Pick<Pool, "services" | "state">, size: number): void {
  const { machines, record, template } = pool.state;
  const zones = byZone(machines.all());
  const isListed = (zone: string) => template.traits.placements?.some((placement) => placement.zone === zone);
  for (const zone of size > 0 && machines.all().length === size ? Object.keys(record.data.zonesWithVolumes ?? {}) : [])
    if (!zones[zone] && isListed(zone)) giveUpZone(pool, zone);
}

/** Whether the pool's pods have volumes in the zone, and no Node outside the pool could take them. */
function volumesNeedZone({ record, localVolumes, nodes, machines }: PoolState, zone: string): boolean {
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
