import { removeTree } from "../host/files.js";
import { startControlPlane, stopControlPlane } from "./controlPlane.js";
import { ensureNetwork, removeNetwork } from "./network.js";
import { type ClusterRecord, folderOf } from "./record.js";

/** Starts whatever of the cluster is not running. */
export async function startCluster(cluster: ClusterRecord, signal: AbortSignal): Promise<void> {
  await startControlPlane(cluster, await ensureNetwork(cluster), signal);
}

export async function removeCluster(cluster: ClusterRecord): Promise<void> {
  await stopControlPlane(cluster);
  await removeNetwork(cluster);
  await removeTree(folderOf(cluster));
}
