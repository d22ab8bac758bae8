// The mesh goes with its fleet resources, and Google's provider deletes those without a look at the cluster. The
// MeshRevision depends on them, so Pulumi diffs or deletes it first, and there it can refuse.
import { isDeepStrictEqual } from "node:util";
import { hasUnknowns } from "../../inputs/parse.js";
import { loadKubeconfig } from "../../kube/kubeconfig.js";
import { listRevisions } from "../../lifecycle/mesh/revision.js";
import { HOW_TO_LEAVE, whyInUse } from "../../lifecycle/mesh/usage.js";
import { messageOf } from "../../support/log.js";
import { type ClusterTie, type Connection, isSameCluster, LOOKING_RETRY_MS, withCluster } from "../clusterIdentity.js";
import type { Operation, Properties, Stored } from "../handler.js";
import { type FleetResources, fleetResources } from "./inputs.js";

const SWITCHES = { Membership: "fleet.createMembership", FeatureMembership: "fleet.setManagement" };

/** By run, the inputs of the meshes and guards that the program has. */
const declared = new WeakMap<object, Map<string, Properties>>();

const keyOf = ({ guardOf }: Properties, { componentUrn }: Operation) =>
  typeof guardOf === "string" ? `${componentUrn}/${guardOf}` : componentUrn;

export function noteDeclared(inputs: Properties, operation: Operation): void {
  const all = declared.get(operation.deployment) ?? new Map<string, Properties>();
  declared.set(operation.deployment, all.set(keyOf(inputs, operation), inputs));
}

export function isDeclared({ deployment, componentUrn }: Operation): boolean {
  return declared.get(deployment)?.has(componentUrn) ?? false;
}

/** For the delete of a resource that is being replaced. */
export async function withDeclaredAccess(stored: Stored, operation: Operation): Promise<Stored> {
  const inputs = declared.get(operation.deployment)?.get(operation.componentUrn);
  return inputs ? withFreshAccess(stored, inputs, operation) : stored;
}

export const fleetOf = (inputs: Properties): FleetResources => fleetResources.parse(inputs.fleetResources ?? []);

/** A resource that has never reached its cluster knows it only as the fleet does. */
export function isItsCluster(stored: Stored, inputs: Properties, tie: ClusterTie): boolean {
  return stored.outputs.tie ? isSameCluster(stored, inputs, tie) : stored.inputs.fleetMember === inputs.fleetMember;
}

/** For the refusal of a run that is not known to be a destroy, but shows no program either. */
export async function adviceIfDestroy(operation: Operation): Promise<string> {
  return (await operation.programRan()) ? "" : " If this run is a destroy, repeat it with MUSTER_DESTROY=true.";
}

export function droppedFleetResources(stored: Stored, inputs: Properties): FleetResources {
  return fleetOf(stored.inputs).filter((kind) => !fleetOf(inputs).includes(kind));
}

export async function guardRemoval(stored: Stored, operation: Operation): Promise<void> {
  // A replacement of this resource alone leaves the fleet resources in place.
  if (isDeclared(operation)) return;
  await refuseIfInUse(stored, operation, "The program no longer has this ManagedMesh.");
}

/** For the delete of a guard, which comes before that of its fleet resource. */
export async function guardFleetResource(stored: Stored, operation: Operation): Promise<void> {
  if (declared.get(operation.deployment)?.has(keyOf(stored.inputs, operation))) return;
  const inputs = declared.get(operation.deployment)?.get(operation.componentUrn);
  await (inputs ? guardChange(stored, inputs, operation) : guardRemoval(stored, operation));
}

export async function guardChange(stored: Stored, inputs: Properties, operation: Operation): Promise<void> {
  // Both inputs are unknown while the cluster is.
  if (fleetOf(stored.inputs).length === 0 || hasUnknowns(inputs.fleetMember)) return;
  // Before Pulumi deletes a resource to replace it, it diffs the dependents with the inputs from that resource unknown.
  if (hasUnknowns(inputs.fleetResources)) {
    const cause =
      `This run would replace the fleet resources of ${String(stored.inputs.fleetMember)}. ` +
      "To keep them, revert the change, and give another cluster a ManagedMesh of its own.";
    return refuseIfInUse(stored, operation, cause);
  }
  const dropped = droppedFleetResources(stored, inputs);
  if (dropped.length === 0) return;
  const switches = dropped.map((kind) => SWITCHES[kind]).join(" and ");
  const cause = `This run would delete the cluster's ${dropped.join(" and ")}. To avoid that, set ${switches} to true.`;
  await refuseIfInUse(await withFreshAccess(stored, inputs, operation), operation, cause);
}

/** The stored credentials may have expired, so the program's are used where they reach the same cluster. */
async function withFreshAccess(stored: Stored, inputs: Properties, operation: Operation): Promise<Stored> {
  if (hasUnknowns([inputs.kubeconfig, inputs.context])) return stored;
  // A guard has no tie, and a mesh that drops `fleet` no longer names its cluster.
  const hasItsEndpoint = () =>
    !stored.outputs.tie && isDeepStrictEqual(loadKubeconfig(stored.inputs).cluster, loadKubeconfig(inputs).cluster);
  const look = ({ tie }: Connection) => Promise.resolve(isItsCluster(stored, inputs, tie) || hasItsEndpoint());
  const isSame = await withCluster(inputs, operation, look, LOOKING_RETRY_MS).catch(() => false);
  return isSame ? { ...stored, inputs } : stored;
}

/** A destroy goes on, since it cannot be told whether the workloads or the cluster are about to go too. */
async function refuseIfInUse(stored: Stored, operation: Operation, cause: string): Promise<void> {
  if (await operation.isDestroy()) return;
  const look = async ({ api, tie }: Connection) => {
    if (!isItsCluster(stored, stored.inputs, tie) || (await listRevisions(api)).length === 0) return undefined;
    return whyInUse(api);
  };
  const obstacle = await withCluster(stored.inputs, operation, look, LOOKING_RETRY_MS).catch((error: unknown) => {
    operation.signal.throwIfAborted();
    return `Muster cannot tell what uses it: ${messageOf(error)}. If the stored kubeconfig has expired, run pulumi up without this change first`;
  });
  if (!obstacle) return;
  throw new Error(
    `The mesh was not turned off, since ${obstacle}. ${cause}\n${HOW_TO_LEAVE} Then it can be turned off. To do so ` +
      `regardless, run pulumi destroy --target '${operation.componentUrn}' --target-dependents.` +
      (await adviceIfDestroy(operation)),
  );
}
