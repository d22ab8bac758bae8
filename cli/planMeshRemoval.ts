// What deleting a ManagedMesh would leave without a control plane.
import type { KubeApi } from "../kube/api.js";
import { nameOf } from "../kube/kinds.js";
import { hasStatus, ignoring } from "../kube/transport.js";
import { listRevisions } from "../lifecycle/mesh/revision.js";
import { CANNOT_LIST_USERS, HOW_TO_LEAVE, usersOf } from "../lifecycle/mesh/usage.js";
import { abridged } from "../support/log.js";
import { NotFound } from "./exitCodes.js";

/** Raised when a field of the JSON changes its meaning. */
const FORMAT = 1;
const MOST_USERS_NAMED = 20;

export interface MeshRemoval {
  format: number;
  operation: "delete";
  revision: string;
  users: string[];
}

export async function planMeshRemoval(api: KubeApi, revision: string): Promise<MeshRemoval> {
  const names = (await listRevisions(api).catch(ignoring(403)))?.map(nameOf);
  if (!names) throw new NotFound("To look for a ManagedMesh, the kubeconfig needs to list ControlPlaneRevisions.");
  if (!names.includes(revision))
    throw new NotFound(names.length > 0 ? `For a ManagedMesh, give its revisionName: ${abridged(names)}.` : "");
  const users = await usersOf(api, revision).catch((error: unknown) => {
    throw hasStatus(error, 403) ? new Error(`${CANNOT_LIST_USERS}.`, { cause: error }) : error;
  });
  return { format: FORMAT, operation: "delete", revision, users };
}

export function formatMeshRemoval({ revision, users }: MeshRemoval): string {
  const heading = `Plan for the ManagedMesh: remove revision ${revision}`;
  if (users.length === 0) return `${heading}\n  nothing uses it`;
  return (
    `${heading}\nwarning: These lose their control plane: ${abridged(users, MOST_USERS_NAMED)}. ` +
    `A destroy does not wait for them. ${HOW_TO_LEAVE}`
  );
}
