import { isRecord } from "../../inputs/parse.js";
import { expandPlacements, type PlacementChoices } from "../cloud/placements.js";
import type { MachineRequest, Placement } from "../contract.js";

/**
 * What the user set, in a form that only a real change alters: Azure returns the ids of resources in varying case, and
 * a switch that is off is the same as none.
 */
export function templateOf(value: unknown): unknown {
  if (typeof value === "string") return /^\/subscriptions\//i.test(value) ? value.toLowerCase() : value;
  if (Array.isArray(value)) return value.length ? value.map(templateOf).sort() : undefined;
  if (!isRecord(value)) return value === false ? undefined : value;
  const entries = Object.entries(value)
    .map(([key, entry]) => [key, templateOf(entry)] as const)
    .filter(([, entry]) => entry !== undefined);
  return entries.length ? Object.fromEntries(entries) : undefined;
}

/** Where a request goes: its placement, else the best one. */
export function placementFor({ placement }: MachineRequest, choices: PlacementChoices): Placement {
  const [best] = expandPlacements(choices);
  return placement ? { ...placement, size: placement.size ?? best?.size } : { ...best };
}

/** Where a machine is, with its size spelled as the user does. Azure's spelling could make it look outdated for ever. */
export function placementOf({ zone, size, spot }: Placement, { sizes }: PlacementChoices): Placement {
  const spelled = sizes?.find((listed) => listed.toLowerCase() === size?.toLowerCase()) ?? size;
  return { ...(zone && { zone }), ...(spelled && { size: spelled }), spot };
}

/** The `providerID` that Azure's cloud controller gives a Node. */
export function providerIdOf(resourceId: string): string {
  const fold = (_: string, subscription: string, group: string) =>
    `/subscriptions/${subscription.toLowerCase()}/resourceGroups/${group.toLowerCase()}`;
  return `azure://${resourceId.replace(/^\/subscriptions\/([^/]+)\/resourceGroups\/([^/]+)/i, fold)}`;
}
