import type * as gcp from "@pulumi/gcp";
import { InputError } from "../../inputs/parse.js";

export type GkeCluster = gcp.container.GetClusterResult;

export function projectOf(cluster: GkeCluster): string | undefined {
  return cluster.project || /\/projects\/([^/]+)/.exec(cluster.selfLink)?.[1];
}

/** GKE also has `EXTENDED` and no channel at all, for which the mesh uses the regular one. */
export function channelOf(cluster: GkeCluster): string {
  const channel = cluster.releaseChannels?.[0]?.channel.toLowerCase();
  return channel === "rapid" || channel === "stable" ? channel : "regular";
}

/** What `gcloud container clusters get-credentials` would write. */
export function kubeconfigOf(cluster: GkeCluster, internalIp = false): string {
  const endpoint = internalIp ? cluster.privateClusterConfigs?.[0]?.privateEndpoint : cluster.endpoint;
  if (!endpoint) {
    const property = internalIp ? "cluster.internalIp" : "cluster";
    const reason = `the cluster has no ${internalIp ? "private " : ""}endpoint; set kubeconfig instead`;
    throw new InputError([{ property, reason }]);
  }
  const { name } = cluster;
  // The DNS endpoint has a publicly trusted certificate.
  const authority = endpoint.endsWith(".gke.goog") ? undefined : cluster.masterAuths?.[0]?.clusterCaCertificate;
  const exec = { apiVersion: "client.authentication.k8s.io/v1beta1", command: "gke-gcloud-auth-plugin" };
  return JSON.stringify({
    apiVersion: "v1",
    kind: "Config",
    "current-context": name,
    contexts: [{ name, context: { cluster: name, user: name } }],
    clusters: [{ name, cluster: { server: `https://${endpoint}`, "certificate-authority-data": authority } }],
    users: [{ name, user: { exec } }],
  });
}
