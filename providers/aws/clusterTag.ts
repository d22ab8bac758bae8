import { connect } from "../../lifecycle/kube/api.js";
import { Nodes } from "../../lifecycle/kube/kinds.js";
import { loadKubeconfig } from "../../lifecycle/kube/kubeconfig.js";
import type { Tags } from "../cloud/tags.js";
import type { ProviderTraits } from "../contract.js";
import type { Blueprint } from "./blueprint.js";
import type { Ec2Client } from "./client.js";
import { Ec2Error } from "./errors.js";
import { instanceIdOf, type Instances, tagsOf } from "./instances.js";
import type { AwsSettings } from "./settings.js";

const PREFIX = "kubernetes.io/cluster/";
const LEGACY_KEY = "KubernetesCluster";
const MOST_ASKED = 20;
/** The cloud controller takes the cluster's name from the tags of its own instance, so the control plane comes first. */
const NODE_SELECTORS = ["node-role.kubernetes.io/control-plane", "!muster/pool"];

/** The cloud controller puts only instances with this tag behind load balancers. */
export const clusterTagKey = (cluster: string) => PREFIX + cluster;

export function clustersIn(tags: Tags): string[] {
  const names = Object.keys(tags).flatMap((key) => (key.startsWith(PREFIX) ? key.slice(PREFIX.length) : []));
  return [...new Set([...names, tags[LEGACY_KEY] || []].flat())];
}

/** The one cluster that the instances of the other Nodes are tagged for, if there is one. */
export async function findClusterName(kubeconfig: string, instances: Instances, signal: AbortSignal) {
  const api = connect(loadKubeconfig({ kubeconfig }), { signal });
  try {
    for (const labelSelector of NODE_SELECTORS) {
      const { items } = await api.list(Nodes, { labelSelector }, ({ spec }) => ({ spec }));
      const ids = items.flatMap(({ spec }) => instanceIdOf({ providerId: spec?.providerID }) ?? []);
      if (ids.length === 0) continue;
      const found = await instances.search({ "instance-id": ids.slice(0, MOST_ASKED) }, signal);
      const [name, ...others] = new Set(found.flatMap((instance) => clustersIn(tagsOf(instance))));
      if (name) return others.length === 0 ? name : undefined;
    }
    return undefined;
  } finally {
    api.close();
  }
}

/** The cluster tag for a new instance, unless it has one already, or EC2 would refuse it. */
export async function missingClusterTag(
  given: Tags,
  { launchTemplate }: Blueprint,
  clusterName: () => Promise<string | undefined>,
): Promise<Tags> {
  const { TagSpecifications = [], MetadataOptions } = launchTemplate?.data ?? {};
  const all = { ...tagsOf(TagSpecifications.find(({ ResourceType }) => ResourceType === "instance") ?? {}), ...given };
  // A tag that the metadata service serves may have no slash in its key.
  const isRefused = Object.keys(all).length >= 50 || MetadataOptions?.InstanceMetadataTags === "enabled";
  const name = clustersIn(all).length > 0 || isRefused ? undefined : await clusterName();
  return name ? { [clusterTagKey(name)]: "owned" } : {};
}

export function describeTaggedGroups(ids: string[], cluster: string): string {
  return (
    `${ids.join(" and ")} each have the tag ${clusterTagKey(cluster)}. The cloud controller and the AWS Load Balancer ` +
    "Controller open load balancer ports only on instances with exactly one such security group"
  );
}

export async function securityGroupProblems(
  client: Ec2Client,
  settings: AwsSettings,
  { launchTemplate }: Blueprint,
  signal: AbortSignal,
): Promise<ProviderTraits["problems"]> {
  const { SecurityGroupIds, NetworkInterfaces } = launchTemplate?.data ?? {};
  const ids = settings.securityGroupIds ?? SecurityGroupIds ?? NetworkInterfaces?.[0]?.Groups ?? [];
  if (new Set(ids).size < 2) return undefined;
  const answer = await client
    .call("read the security groups", signal, (api, options) =>
      api.describeSecurityGroups({ Filters: [{ Name: "group-id", Values: ids }] }, options),
    )
    .catch((error: unknown) => {
      // Nothing else needs this permission.
      if (!(error instanceof Ec2Error && error.code === "Auth")) throw error;
    });
  const ours = clustersIn(settings.tags ?? {});
  const tagged = (answer?.SecurityGroups ?? [])
    .flatMap((group) => clustersIn(tagsOf(group)).map((cluster) => ({ cluster, id: group.GroupId ?? "" })))
    .filter(({ cluster }) => ours.length === 0 || ours.includes(cluster));
  const property = `machine.aws.${settings.securityGroupIds ? "securityGroupIds" : "launchTemplate"}`;
  return [...Map.groupBy(tagged, ({ cluster }) => cluster)]
    .filter(([, groups]) => groups.length > 1)
    .map(([cluster, groups]) => ({
      property,
      reason: describeTaggedGroups(groups.map(({ id }) => id).sort(), cluster),
    }));
}
