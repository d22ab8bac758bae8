import * as pulumi from "@pulumi/pulumi";
import { createHash } from "node:crypto";
import type { z } from "zod";
import type { fleetInputs, FleetResources } from "../../resources/meshRevision/inputs.js";
import { createChild } from "../child.js";
import type { GkeCluster } from "./gkeCluster.js";
import { declareGoogle, lookUp } from "./google.js";
import { chooseMembership, requireMembershipOf } from "./membership.js";

// The lookup also finds what an earlier run created. This label marks those, so that they are still declared.
const OWNER_LABEL = "muster-mesh";
const FEATURE = "servicemesh";
const EXISTING_SETTING =
  'If creating the FeatureMembership fails with "already exists", set fleet.setManagement to false to keep that setting. ' +
  "If Muster made it already, set fleet.setManagement to true to hide this warning: false would turn the mesh off.";

export interface FleetRequest {
  name: string;
  urn: string;
  parent: pulumi.ComponentResource;
  cluster: GkeCluster;
  fleet: z.output<typeof fleetInputs>;
  automatic: boolean;
  /** How the guards reach the cluster, which is as the MeshRevision does. */
  access: { inputs: pulumi.Inputs; ignoreChanges?: string[] };
}

export interface Fleet {
  resources: pulumi.CustomResource[];
  /** Those that the mesh cannot do without. It depends on all, so the MeshRevision can refuse a replacement. */
  fleetResources: pulumi.Output<FleetResources>;
  fleetMember: string;
}

/** Declares what the fleet still lacks for this cluster's mesh. */
export async function declareFleet(request: FleetRequest): Promise<Fleet> {
  const { name, parent, cluster, fleet, access } = request;
  const owner = createHash("sha256").update(request.urn).digest("hex").slice(0, 16);
  const labels = { [OWNER_LABEL]: owner };
  const { membership, find } = await chooseMembership(request);
  const { project, location, membershipId } = membership;
  const feature = { project, location: "global", name: FEATURE };

  // With createMembership there is no need to look: Google rejects a name that is taken.
  const found = fleet.createMembership ? undefined : await find();
  const madeBy = found?.effectiveLabels?.[OWNER_LABEL];
  // Any owner counts: a cluster has one mesh, and renaming the component must not delete its membership.
  const createMembership = fleet.createMembership ?? (!found || madeBy !== undefined);
  // This component's own membership follows it to another cluster.
  if (found && !(createMembership && madeBy === owner)) requireMembershipOf(request, membership, found);

  const foundFeature =
    fleet.createFeature === undefined ? await lookUp("gcp:gkehub/getFeature:getFeature", feature, parent) : undefined;
  const createFeature = fleet.createFeature ?? (!foundFeature || foundFeature.effectiveLabels?.[OWNER_LABEL] === owner);

  // Google's provider cannot look up a cluster's mesh setting, and refuses to create one that exists.
  const hasFleetDefault = foundFeature?.fleetDefaultMemberConfigs?.some(({ meshes }) => meshes?.length > 0);
  const mayHaveSetting = createMembership ? !found && hasFleetDefault : !createFeature;
  if (fleet.setManagement === undefined && mayHaveSetting) {
    const cause = createMembership
      ? "The fleet gives new members a mesh setting by default"
      : `The membership ${membershipId} and the fleet's mesh feature were made elsewhere, so the cluster may have a mesh setting`;
    void pulumi.log.warn(`${cause}. ${EXISTING_SETTING}`, parent);
  }

  // A guard waits for its inputs, so its fleet resource must too. Unlike `apply`, this also settles for unknown ones.
  await pulumi.isSecret(pulumi.output(access.inputs));

  const declared: pulumi.CustomResource[] = [];
  const guards: pulumi.CustomResource[] = [];
  const fleetResources: FleetResources = [];
  const path = `projects/${cluster.project}/locations/${cluster.location}/clusters/${cluster.name}`;
  const fleetMember = `${path} (membership ${project}/${location}/${membershipId})`;
  const inTurn = () => ({
    parent,
    // Otherwise the new resource would exist before a refusal, and the old one be left pending deletion.
    deleteBeforeReplace: true,
    // Otherwise the failure of one could end the run between another and its guard.
    dependsOn: [...declared, ...guards],
  });
  const guarded = (kind: FleetResources[number], resource: pulumi.CustomResource) => {
    const inputs = { ...access.inputs, guardOf: kind, fleetResources: dependingOn([resource], [kind]), fleetMember };
    guards.push(
      createChild("MeshRevision", `${name}/${kind}-guard`, inputs, [], { parent, ignoreChanges: access.ignoreChanges }),
    );
    declared.push(resource);
    fleetResources.push(kind);
    return resource;
  };
  if (createFeature) {
    // Every cluster in the fleet shares the feature, and its other settings belong to whoever runs the fleet.
    const options = { ...inTurn(), retainOnDelete: true, ignoreChanges: ["fleetDefaultMemberConfig"] };
    declared.push(declareGoogle("gcp:gkehub/feature:Feature", name, { ...feature, labels }, options));
  }
  const ownMembership: pulumi.CustomResource[] = [];
  if (createMembership) {
    const endpoint = { gkeCluster: { resourceLink: `//container.googleapis.com/${path}` } };
    const authority = { issuer: `https://container.googleapis.com/v1/${path}` };
    const args = { ...membership, endpoint, authority, labels };
    ownMembership.push(guarded("Membership", declareGoogle("gcp:gkehub/membership:Membership", name, args, inTurn())));
  }
  if (fleet.setManagement !== false) {
    const args = {
      project,
      location: "global",
      feature: FEATURE,
      // A membership takes its mesh setting with it, even if the next one has the same id.
      membership: dependingOn(ownMembership, membershipId),
      membershipLocation: location,
      mesh: { management: request.automatic ? "MANAGEMENT_AUTOMATIC" : "MANAGEMENT_MANUAL" },
    };
    guarded("FeatureMembership", declareGoogle("gcp:gkehub/featureMembership:FeatureMembership", name, args, inTurn()));
  }
  return { resources: [...declared, ...guards], fleetResources: dependingOn(declared, fleetResources), fleetMember };
}

/** Through their URNs, which unlike their other outputs are known in a preview. */
function dependingOn<T>(resources: pulumi.Resource[], value: T): pulumi.Output<T> {
  return pulumi.all(resources.map(({ urn }) => urn)).apply(() => value);
}
