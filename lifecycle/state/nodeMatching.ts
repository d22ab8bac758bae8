import type { V1Node } from "@kubernetes/client-node";
import { LABEL } from "../model/labels.js";
import { nameOf, timeOf } from "../../kube/kinds.js";
import type { TrackedMachine } from "../model/machine.js";

const CLOCK_SKEW_MS = 120_000;

export const UNCLAIMED = "/unclaimed";

/** The machine of this pool that a Node's labels name, `UNCLAIMED` if they name none, or nothing for another pool's. */
export function claimOf(node: V1Node, owner: string): string | undefined {
  const labels = node.metadata?.labels ?? {};
  if (labels[LABEL.pool] !== undefined && labels[LABEL.pool] !== owner) return undefined;
  return (labels[LABEL.pool] && labels[LABEL.machine]) || UNCLAIMED;
}

/** Whether a Node without our labels is this machine's: by provider id, else name, else address. */
export function matchesMachine(node: V1Node, { name, info, entry }: TrackedMachine): boolean {
  const theirs = node.spec?.providerID?.toLowerCase();
  const ours = info?.providerId?.toLowerCase();
  if (theirs && ours && (theirs === ours || theirs.endsWith(`/${ours}`))) return true;
  if (theirs && ours?.includes("://")) return false;
  // Names and addresses are reused, so a Node that is older than the request belongs to an earlier machine.
  if ((timeOf(node.metadata?.creationTimestamp) ?? 0) < entry.requestedAt - CLOCK_SKEW_MS) return false;
  if (nameOf(node) === (info?.nodeName ?? name).toLowerCase()) return true;
  return node.status?.addresses?.some(({ address }) => info?.addresses?.includes(address)) ?? false;
}
