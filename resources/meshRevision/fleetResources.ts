// Google turns the mesh off when one of these is deleted, and its provider neither warns nor waits. The MeshRevision
// depends on them, so it is deleted before they leave the stack. Of their replacement it can warn only in a preview.
import { z } from "zod";
import { hasUnknowns } from "../../inputs/parse.js";
import type { Operation, Properties } from "../handler.js";

export const fleetResources = z.array(z.enum(["Membership", "FeatureMembership"]));

export type FleetResources = z.output<typeof fleetResources>;

const SWITCHES = { Membership: "fleet.createMembership", FeatureMembership: "fleet.setManagement" };

export function warnOfDropped({ log }: Operation, inputs: Properties, olds: Properties | undefined): void {
  if (hasUnknowns(inputs.fleetResources)) return;
  const declared = fleetResources.parse(inputs.fleetResources ?? []);
  for (const kind of fleetResources.parse(olds?.fleetResources ?? [])) {
    if (declared.includes(kind)) continue;
    log.warn(
      `The cluster's ${kind} leaves the stack. Deleting it turns the mesh off, and leaves its sidecars without a ` +
        `control plane. To keep it, set ${SWITCHES[kind]} to true.`,
    );
  }
}

/** Pulumi replaces the fleet resources when they are for another cluster, fleet or membership. */
export function warnOfReplaced({ log }: Operation, { fleetMember }: Properties, olds: Properties | undefined): void {
  const before = olds?.fleetMember;
  if (typeof before !== "string" || fleetMember === undefined || fleetMember === before) return;
  if (fleetResources.parse(olds?.fleetResources ?? []).length === 0) return;
  const cause = hasUnknowns(fleetMember)
    ? "The mesh's cluster and membership are not known yet. If either changes,"
    : "The mesh's cluster or membership changes, so";
  log.warn(
    `${cause} it is turned off for ${before}, and the sidecars there lose their control plane. To avoid that, ` +
      `revert the change, and give another cluster a ManagedMesh of its own.`,
  );
}
