import { randomBytes } from "node:crypto";
import { mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { namesIn, readJson, writeWhole } from "../host/files.js";

export const DEFAULT_VERSION = "1.34.3";

export interface ClusterSettings {
  version: string;
  /** On loopback, with no bridge and so no real machines. */
  simulated: boolean;
  /** Whether machines are given their CNI configuration. */
  cni: boolean;
  controllerManagerFlags?: string[];
}

/** What is kept on disk about a cluster. It is written before anything starts, so nothing runs without it. */
export interface ClusterRecord extends ClusterSettings {
  format: 1;
  id: string;
  /** Names the declaration that the cluster was made for, so that an interrupted create is found again. */
  declaration?: string;
  /** The Pulumi resource that may delete it. */
  holder?: string;
  /** The second byte of its 10.x.0.0/16. */
  network?: number;
  server?: string;
  /** The UID of `kube-system`. */
  uid?: string;
}

export function stateFolder(): string {
  const { MUSTER_STATE, XDG_STATE_HOME } = process.env;
  return resolve(MUSTER_STATE || join(XDG_STATE_HOME || join(homedir(), ".local/state"), "muster"));
}

export const folderOf = ({ id }: { id: string }, ...path: string[]) => join(stateFolder(), "clusters", id, ...path);
export const kubeconfigPath = (cluster: { id: string }) => folderOf(cluster, "kubeconfig");

export function newCluster(settings: ClusterSettings, declaration?: string): ClusterRecord {
  const cluster: ClusterRecord = { format: 1, id: randomBytes(5).toString("hex"), declaration, ...settings };
  mkdirSync(folderOf(cluster), { recursive: true, mode: 0o700 });
  return amend(cluster, {});
}

export function amend(cluster: ClusterRecord, change: Partial<ClusterRecord>): ClusterRecord {
  writeWhole(folderOf(cluster, "cluster.json"), JSON.stringify(Object.assign(cluster, change)));
  return cluster;
}

export function readCluster(id: string): ClusterRecord | undefined {
  const cluster = readJson<ClusterRecord>(folderOf({ id }, "cluster.json"));
  return cluster?.id === id ? cluster : undefined;
}

export function allClusters(): ClusterRecord[] {
  return namesIn(join(stateFolder(), "clusters")).flatMap((id) => readCluster(id) ?? []);
}
