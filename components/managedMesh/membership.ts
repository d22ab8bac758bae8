import type * as gcp from "@pulumi/gcp";
import * as pulumi from "@pulumi/pulumi";
import type { FleetRequest } from "./fleet.js";
import { type GkeCluster, projectOf } from "./gkeCluster.js";
import { lookUp } from "./google.js";

type Membership = gcp.gkehub.GetMembershipResult;
interface MembershipRef {
  project?: string;
  location: string;
  membershipId: string;
}

interface Choice {
  membership: MembershipRef;
  find: () => Promise<Membership | undefined>;
}

/** The membership that the program names, else the one that the cluster has, else a new one. */
export async function chooseMembership({ parent, cluster, fleet }: FleetRequest): Promise<Choice> {
  const registered = cluster.fleets?.find((entry) => entry.membershipId);
  const membershipId = fleet.membership ?? registered?.membershipId ?? `${cluster.name}-membership`;
  const location = fleet.membershipLocation ?? (registered?.membershipLocation || "global");
  const inProject = (project: string | undefined) => {
    const membership = { project, location, membershipId };
    return { membership, find: () => lookUp("gcp:gkehub/getMembership:getMembership", membership, parent) };
  };
  const nearby = inProject(fleet.project ?? cluster.project);
  if (fleet.project || !registered) return nearby;
  // A cluster may name its fleet's project by number, so its own project keeps the spelling it had before it joined.
  const found = await nearby.find();
  // The cluster's fleet may be in another project, so here only the membership's link to the cluster counts.
  const linked = found && clusterIn(found)?.project;
  const isNearby = linked && [...spellingsOf(cluster), registered.project].includes(linked);
  return isNearby && belongsTo(cluster, nearby.membership, found) ? nearby : inProject(registered.project);
}

/** Membership ids are unique in a fleet and location, and cluster names are not. */
export function requireMembershipOf({ name, parent, cluster }: FleetRequest, ref: MembershipRef, found: Membership) {
  if (belongsTo(cluster, ref, found)) return;
  const membership = `projects/${ref.project}/locations/${ref.location}/memberships/${ref.membershipId}`;
  const reason =
    `${membership} belongs to ${linkOf(found) ?? "a cluster outside GKE"}, not to the cluster ${cluster.name} in ` +
    `${cluster.location} of ${cluster.project}. Set it to this cluster's membership, or to a name that is free`;
  throw new pulumi.ResourceError(`${name}: fleet.membership: ${reason}`, parent, true);
}

const linkOf = ({ endpoints }: Membership) => endpoints?.[0]?.gkeClusters?.[0]?.resourceLink || undefined;

const spellingsOf = (cluster: GkeCluster) => [cluster.project, projectOf({ ...cluster, project: undefined })];

function clusterIn(found: Membership) {
  const path = /projects\/([^/]+)\/(?:locations|zones)\/([^/]+)\/clusters\/([^/]+)$/;
  const [, project, location, name] = path.exec(linkOf(found) ?? "") ?? [];
  return project ? { project, location, name } : undefined;
}

function belongsTo(cluster: GkeCluster, ref: MembershipRef, found: Membership): boolean {
  const isRegistered = !!cluster.fleets?.some(
    (entry) => entry.membershipId === ref.membershipId && (entry.membershipLocation || "global") === ref.location,
  );
  const link = clusterIn(found);
  if (!link) return isRegistered;
  const { project, location, name } = link;
  // A project's number cannot be compared with its id, so the cluster's own fleet registration decides.
  const isSameProject = spellingsOf(cluster).includes(project) || (/^\d+$/.test(project) && isRegistered);
  return isSameProject && location === cluster.location && name === cluster.name;
}
