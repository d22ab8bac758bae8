import type * as pulumi from "@pulumi/pulumi";
import { createHash } from "node:crypto";
import type { z } from "zod";
import type { fleetInputs } from "../../resources/meshRevision/inputs.js";
import type { GkeCluster } from "./gkeCluster.js";
import { declareGoogle, lookUp } from "./google.js";

// What an earlier run made is found by the next one's look-up. This label says to go on declaring it.
const OWNER_LABEL = "muster-mesh";
const FEATURE = "servicemesh";

export interface FleetRequest {
  name: string;
  urn: string;
  parent: pulumi.ComponentResource;
  cluster: GkeCluster;
  fleet: z.output<typeof fleetInputs>;
  automatic: boolean;
}

/** Declares what the fleet still lacks for this cluster's mesh. */
export async function declareFleet(request: FleetRequest): Promise<pulumi.CustomResource[]> {
  const { name, parent, cluster, fleet } = request;
  const registered = cluster.fleets?.find((entry) => entry.membershipId);
  const membershipId = fleet.membership ?? registered?.membershipId ?? `${cluster.name}-membership`;
  const location = fleet.membershipLocation ?? (registered?.membershipLocation || "global");
  const findMembership = (project?: string) =>
    lookUp("gcp:gkehub/getMembership:getMembership", { project, location, membershipId }, parent);
  // A cluster may name its fleet's project by number, so its own project keeps the spelling it had before it joined.
  const inOtherProject = !fleet.project && registered && !(await findMembership(cluster.project));
  const project = fleet.project ?? (inOtherProject ? registered.project : cluster.project);
  const owner = createHash("sha256").update(request.urn).digest("hex").slice(0, 16);
  const labels = { [OWNER_LABEL]: owner };
  const membership = { project, location, membershipId };
  const feature = { project, location: "global", name: FEATURE };

  // Any owner counts: a cluster has one mesh, and renaming the component must not delete its membership.
  const createMembership =
    fleet.createMembership ??
    (await findMembership(project).then((found) => !found || OWNER_LABEL in (found.effectiveLabels ?? {})));
  const createFeature =
    fleet.createFeature ??
    (await lookUp("gcp:gkehub/getFeature:getFeature", feature, parent).then(
      (found) => !found || found.effectiveLabels?.[OWNER_LABEL] === owner,
    ));

  const declared: pulumi.CustomResource[] = [];
  if (createMembership) {
    const path = `projects/${cluster.project}/locations/${cluster.location}/clusters/${cluster.name}`;
    const endpoint = { gkeCluster: { resourceLink: `//container.googleapis.com/${path}` } };
    const authority = { issuer: `https://container.googleapis.com/v1/${path}` };
    const args = { ...membership, endpoint, authority, labels };
    declared.push(declareGoogle("gcp:gkehub/membership:Membership", name, args, { parent }));
  }
  if (createFeature) {
    // Every cluster in the fleet shares the feature, and its other settings belong to whoever runs the fleet.
    const options = { parent, retainOnDelete: true, ignoreChanges: ["fleetDefaultMemberConfig"] };
    declared.push(declareGoogle("gcp:gkehub/feature:Feature", name, { ...feature, labels }, options));
  }
  if (fleet.setManagement) {
    const args = {
      project,
      location: "global",
      feature: FEATURE,
      membership: membershipId,
      membershipLocation: location,
      mesh: { management: request.automatic ? "MANAGEMENT_AUTOMATIC" : "MANAGEMENT_MANUAL" },
    };
    const options = { parent, dependsOn: [...declared], deleteBeforeReplace: true };
    declared.push(declareGoogle("gcp:gkehub/featureMembership:FeatureMembership", name, args, options));
  }
  return declared;
}
