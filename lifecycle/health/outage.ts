// Tells a failure of the network or the control plane from that of a machine, by looking at the cluster's other Nodes.
import type { V1Node } from "@kubernetes/client-node";
import { createdAt } from "../../kube/kinds.js";
import { isReady, isReporting, isUnreachable, readinessChangedAt } from "../../kube/nodes.js";
import { isControlPlane } from "../model/labels.js";

// A Node that has been unreachable for much longer may be what is left of a deleted machine.
const SAME_OUTAGE_MS = 300_000;
/** After an outage the kubelets come back one by one, up to this far apart. */
export const RECONNECT_MS = 60_000;

const changedAt = (node: V1Node) => readinessChangedAt(node) ?? -Infinity;

/** While no worker of the cluster posts status: how many outside the pool became unreachable along with its own. */
export function countOutage(nodes: V1Node[], isOwn: (node: V1Node) => boolean): number {
  const workers = nodes.filter((node) => !isControlPlane(node));
  if (workers.some(isReporting)) return 0;
  const silent = workers.filter(isUnreachable);
  const latest = Math.max(...silent.filter(isOwn).map(changedAt));
  return silent.filter((node) => !isOwn(node) && Math.abs(changedAt(node) - latest) <= SAME_OUTAGE_MS).length;
}

/**
 * Until when a Node that stopped being Ready along with others may yet come back, with its pods still running. It gets
 * `patience`, more while the others reconnect, and no end while no worker posts status.
 */
export function reconnectsBy(nodes: V1Node[], node: V1Node, patience: number): number {
  const since = changedAt(node);
  const others = nodes.filter((other) => other !== node && createdAt(other) < since);
  const returns = others.filter((other) => isReady(other) && changedAt(other) > since).map(changedAt);
  const isDownToo = (other: V1Node) => !isReady(other) && Math.abs(changedAt(other) - since) <= RECONNECT_MS;
  if (returns.length === 0 && !others.some(isDownToo)) return -Infinity;
  if (!nodes.some((other) => !isControlPlane(other) && isReporting(other))) return Infinity;
  return Math.max(since + patience, ...returns.map((at) => at + RECONNECT_MS));
}
