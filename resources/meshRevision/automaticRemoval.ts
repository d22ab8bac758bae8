// An automatic mesh goes with its fleet resources, which Pulumi deletes only after the MeshRevision.
import { nameOf } from "../../kube/kinds.js";
import { automaticRevision, listRevisions } from "../../lifecycle/mesh/revision.js";
import { HOW_TO_LEAVE, whyInUse } from "../../lifecycle/mesh/usage.js";
import { messageOf } from "../../support/log.js";
import { type Connection, isSameCluster, LOOKING_RETRY_MS, withCluster } from "../clusterIdentity.js";
import type { Operation, Stored } from "../handler.js";

/** By run, the URNs of the components that the program has. */
const declared = new WeakMap<object, Set<string>>();

export function noteDeclared({ deployment, componentUrn }: Operation): void {
  declared.set(deployment, (declared.get(deployment) ?? new Set<string>()).add(componentUrn));
}

/** Fails an `up` that would turn off a mesh which is in use. A destroy needs no cluster. */
export async function refuseIfInUse(
  stored: Stored,
  revisionName: string | undefined,
  operation: Operation,
): Promise<void> {
  const { deployment, componentUrn } = operation;
  // A replacement of this resource alone leaves the fleet resources in place.
  if (declared.get(deployment)?.has(componentUrn) || !(await operation.programRan())) return;

  const look = async ({ api, tie }: Connection) => {
    if (!isSameCluster(stored, stored.inputs, tie)) return undefined;
    const revision = automaticRevision(await listRevisions(api), revisionName);
    const reason = revision && (await whyInUse(api, nameOf(revision)));
    return reason && `${reason}. ${HOW_TO_LEAVE} Then run again`;
  };
  const obstacle = await withCluster(stored.inputs, operation, look, LOOKING_RETRY_MS).catch((error: unknown) => {
    operation.signal.throwIfAborted();
    return `Muster cannot tell what uses it: ${messageOf(error)}`;
  });
  if (!obstacle) return;
  throw new Error(
    `The mesh was not turned off, since ${obstacle}. To turn it off regardless, run ` +
      `pulumi destroy --target '${componentUrn}' --target-dependents.`,
  );
}
