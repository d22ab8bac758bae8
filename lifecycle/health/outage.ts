// A small pool cannot tell a network failure from its own machines' by counting them, so it looks at the other workers.
import type { V1Node } from "@kubernetes/client-node";
import { isReporting, isUnreachable, readinessChangedAt } from "../../kube/nodes.js";
import { isControlPlane } from "../model/labels.js";

// A Node that has been unreachable for much longer may be what is left of a deleted machine.
const SAME_OUTAGE_MS = 300_000;

const silentSince = (node: V1Node) => readinessChangedAt(node) ?? -Infinity;

/** While no worker of the cluster posts status: how many outside the pool became unreachable along with its own. */
export function countOutage(nodes: V1Node[], isOwn: (node: V1Node) => boolean): number {
  const workers = nodes.filter((node) => !isControlPlane(node));
  if (workers.some(isReporting)) return 0;
  const silent = workers.filter(isUnreachable);
  const latest = Math.max(...silent.filter(isOwn).map(silentSince));
  return silent.filter((node) => !isOwn(node) && Math.abs(silentSince(node) - latest) <= SAME_OUTAGE_MS).length;
}
