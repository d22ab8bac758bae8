// Finds the pods that cannot fit, whatever the scheduler does. It compares selectors, taints and sums of requests, and
// places nothing, so a pod that it does not name may still stay Pending.
import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { keyOf, nameOf } from "../../kube/kinds.js";
import { admitsPod, combine, requiredAffinity, type Resources, resourcesOf } from "../../kube/scheduling.js";
import { controllerOf, isDaemon, isPinned } from "../drain/podRules.js";
import type { NodesAfter } from "./nodesAfter.js";
import type { HarmKind } from "./poolPlan.js";
import type { Tenant } from "./tenants.js";

export type Misfits = Record<Extract<HarmKind, "noNode" | "noRoom" | "unschedulable" | "daemonStopped">, string[]>;

/** One Node, or all the new ones. */
interface Place {
  /** Absent if it is not known what they will be like. */
  shapes?: V1Node[];
  count: number;
  /** On each Node. Absent if it is not known. */
  free?: Resources;
}

/** `evicted` has each pod as `namespace/name`. */
export function findMisfits(tenants: Tenant[], after: NodesAfter, evicted: Set<string>): Misfits {
  const isEvicted = ({ pod }: Tenant) => evicted.has(keyOf(pod));
  const staying = Map.groupBy(
    tenants.filter((tenant) => !isEvicted(tenant)),
    ({ pod }) => pod.spec?.nodeName,
  );
  const placesFor = matcher(placesOf(after, (name) => staying.get(name) ?? []));
  // A pinned pod is a cost of its own.
  const moving = tenants
    .filter(isEvicted)
    .filter(({ pod, isPerNode, namesNode }) => !isPerNode && controllerOf(pod) && !isPinned(pod) && !namesNode);
  const edited = after.edited.flatMap((edit) =>
    (staying.get(nameOf(edit.before)) ?? []).map((tenant) => ({ ...edit, ...tenant })),
  );
  const names = (some: Tenant[]) => some.map(({ pod }) => keyOf(pod));
  const groups = Map.groupBy(moving, ({ pod }) => placesFor(pod));
  return {
    noNode: names(moving.filter(({ pod }) => placesFor(pod).size === 0)),
    noRoom: names(overflowing([...groups].filter(([places]) => places.size > 0))),
    unschedulable: names(
      edited.filter(
        ({ pod, isPerNode, before, after }) =>
          !isPerNode && admitsPod(before, pod.spec) && !admitsPod(after, pod.spec) && placesFor(pod).size === 0,
      ),
    ),
    daemonStopped: names(
      edited.filter(
        ({ pod, before, after }) => isDaemon(pod) && keepsRunning(pod, before) && !keepsRunning(pod, after),
      ),
    ),
  };
}

function keepsRunning({ spec }: V1Pod, node: V1Node): boolean {
  return admitsPod(
    { ...node, spec: { taints: node.spec?.taints?.filter(({ effect }) => effect === "NoExecute") } },
    spec,
  );
}

function placesOf({ open, added }: NodesAfter, tenantsOn: (nodeName: string) => Tenant[]): Place[] {
  const freeOf = (quantities: Record<string, string> | undefined, tenants: Tenant[]): Resources => {
    const used = combine(tenants.map(({ requests }) => requests));
    const all = Object.entries({ pods: Infinity, ...resourcesOf(quantities) });
    return Object.fromEntries(all.map(([name, amount]) => [name, Math.max(0, amount - (used[name] ?? 0))]));
  };
  const places = open.map((node): Place => {
    return { shapes: [node], count: 1, free: freeOf(node.status?.allocatable, tenantsOn(nameOf(node))) };
  });
  if (!added) return places;
  const { count, models, resized } = added;
  if (models.size === 0) return [...places, { count }];
  const rooms = [...models].map(([name, { status }]) =>
    freeOf(
      status?.allocatable,
      tenantsOn(name).filter(({ isPerNode }) => isPerNode),
    ),
  );
  const largest = combine(rooms, Math.max);
  const free = resized ? resized.capacity && { ...largest, ...resourcesOf(resized.capacity) } : largest;
  const shapes = new Map([...models.values()].map((node) => [JSON.stringify(node.metadata?.labels), node]));
  return [...places, { shapes: [...shapes.values()], count, free }];
}

/** Gives the places that a pod may use: the same object for pods that may use the same ones. */
function matcher(places: Place[]): (pod: V1Pod) => Set<Place> {
  const byConstraints = new Map<string, Set<Place>>();
  const byPlaces = new Map<string, Set<Place>>();
  return ({ spec }) => {
    const constraints = JSON.stringify([spec?.nodeSelector, requiredAffinity(spec), spec?.tolerations]);
    const known = byConstraints.get(constraints);
    if (known) return known;
    const verdicts = places.map(({ shapes }) => Number(shapes?.some((node) => admitsPod(node, spec)) ?? true));
    const found = byPlaces.get(verdicts.join("")) ?? new Set(places.filter((_, index) => verdicts[index]));
    byPlaces.set(verdicts.join(""), found);
    byConstraints.set(constraints, found);
    return found;
  };
}

const fitsIn = (free: Resources, requests: Resources) =>
  Object.entries(requests).every(([name, amount]) => amount <= (free[name] ?? 0));

/** The pods that are larger than any of their places, and those beyond what a set of places holds in all. */
function overflowing(groups: [Set<Place>, Tenant[]][]): Tenant[] {
  const left = new Set<Tenant>();
  for (const [places] of groups.toSorted(([a], [b]) => a.size - b.size)) {
    const all = [...places];
    if (all.some(({ free }) => !free)) continue;
    const room = combine(all.map(({ free = {}, count }) => combine([free], (_, amount) => amount * count)));
    const confined = groups.filter(([other]) => [...other].every((place) => places.has(place)));
    for (const tenant of confined.flatMap(([, tenants]) => tenants).filter((tenant) => !left.has(tenant))) {
      const { requests } = tenant;
      if (!fitsIn(room, requests) || !all.some(({ free = {} }) => fitsIn(free, requests))) left.add(tenant);
      else for (const [name, amount] of Object.entries(requests)) room[name] = (room[name] ?? 0) - amount;
    }
  }
  return [...left];
}
