import { connect } from "../../kube/api.js";
import { Nodes } from "../../kube/kinds.js";
import { loadKubeconfig } from "../../kube/kubeconfig.js";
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

/** The cluster tag for a new instance, unless it has one already, or has no room for it. */
export async function missingClusterTag(
  given: Tags,
  { launchTemplate }: Blueprint,
  clusterName: () => Promise<string | undefined>,
): Promise<Tags> {
  const { TagSpecifications = [], MetadataOptions } = launchTemplate?.data ?? {};
  const all = { ...tagsOf(TagSpecifications.find(({ ResourceType }) => ResourceType === "instance") ?? {}), ...given };
  const name = clustersIn(all).length > 0 || Object.keys(all).length >= 50 ? undefined : await clusterName();
  if (!name) return {};
  // A tag that the metadata service serves may have no slash in its key.
  return MetadataOptions?.InstanceMetadataTags === "enabled"
    ? { [LEGACY_KEY]: name }
    : { [clusterTagKey(name)]: "owned" };
}

export function describeTaggedGroups(ids: string[], cluster: string): string {
  return (
    `${ids.join(" and ")} each have the tag ${clusterTagKey(cluster)}. The cloud controller and the AWS Load Balancer ` +
    "Controller open load balancer ports only on instances with exactly one such security group"
  );
}

/**
 * Whether the cloud controller can tell in which of an instance's groups to open ports. While one instance with the
 * cluster's tag is ambiguous, it fails for every load balancer of the cluster.
 */
export async function hasOneGroupFor(cluster: string, ...lookUp: Parameters<typeof taggedGroups>): Promise<boolean> {
  const [, settings, blueprint] = lookUp;
  if (groupIdsOf(settings, blueprint).length < 2) return true;
  return (await taggedGroups(...lookUp))?.filter((group) => group.cluster === cluster).length === 1;
}

export async function checkSecurityGroups(
  client: Ec2Client,
  settings: AwsSettings,
  blueprint: Blueprint,
  signal: AbortSignal,
): Promise<Pick<ProviderTraits, "problems" | "advice">> {
  if (groupIdsOf(settings, blueprint).length < 2) return {};
  const ours = clustersIn(settings.tags ?? {});
  const all = await taggedGroups(client, settings, blueprint, signal);
  const tagged = all?.filter(({ cluster }) => ours.length === 0 || ours.includes(cluster));
  const property = `machine.aws.${settings.securityGroupIds ? "securityGroupIds" : "launchTemplate"}`;
  const problems = [...Map.groupBy(tagged ?? [], ({ cluster }) => cluster)]
    .filter(([, groups]) => groups.length > 1)
    .map(([cluster, groups]) => ({
      property,
      reason: describeTaggedGroups(groups.map(({ id }) => id).sort(), cluster),
    }));
  if (tagged?.length) return { problems };
  const effect =
    ours.length > 0
      ? "it fails for every load balancer while an instance has several groups and not exactly one with that tag"
      : "its load balancers do not reach these machines";
  const cause = tagged
    ? `none of the security groups has the tag ${clusterTagKey(ours[0] ?? "NAME")}`
    : `without ec2:DescribeSecurityGroups, Muster cannot tell which group has the tag ${clusterTagKey(ours[0] ?? "NAME")}`;
  return { problems, advice: [{ property, reason: `${cause}. If the cluster has a cloud controller, ${effect}` }] };
}

function groupIdsOf(settings: AwsSettings, { launchTemplate }: Blueprint): string[] {
  const { SecurityGroupIds, NetworkInterfaces } = launchTemplate?.data ?? {};
  return [...new Set(settings.securityGroupIds ?? SecurityGroupIds ?? NetworkInterfaces?.[0]?.Groups)];
}

/** Resolves to nothing without the permission, which is optional. */
async function taggedGroups(client: Ec2Client, settings: AwsSettings, blueprint: Blueprint, signal: AbortSignal) {
  const Filters = [{ Name: "group-id", Values: groupIdsOf(settings, blueprint) }];
  const answer = await client
    .call("read the security groups", signal, (api, options) => api.describeSecurityGroups({ Filters }, options))
    .catch((error: unknown) => {
      if (!(error instanceof Ec2Error && error.code === "Auth")) throw error;
    });
  return answer?.SecurityGroups?.flatMap((group) =>
    clustersIn(tagsOf(group)).map((cluster) => ({ cluster, id: group.GroupId ?? "" })),
  );
}
