// Stand-ins for the cloud controllers: how each finds a Node's instance, and which Nodes its load balancers reach.
// They follow the functions named below, as of cloud-provider-aws 63ec440c, -gcp 4e245312 and -azure 7b31c76c.
const { Nodes } = require("../../dist/kube/kinds");
const { PROJECT } = require("../gcp/fakeProject");
const { GROUP } = require("../azure/fakeResourceManager");

function awsController(ec2, { cluster }) {
  const all = async () => (await ec2.api.describeInstances({})).Reservations.flatMap(({ Instances }) => Instances);
  // hasClusterTag
  const isTagged = ({ Tags = [] }) =>
    Tags.some(
      ({ Key, Value }) =>
        Key === `kubernetes.io/cluster/${cluster}` || (Key === "KubernetesCluster" && Value === cluster),
    );
  const idOf = ({ spec }) => /^aws:\/\/.*\/(i-[^/]+)$/.exec(spec.providerID ?? "")?.[1];
  return {
    // InstanceExists, getInstanceByNodeName. A name that finds nothing is an error, and so the Node stays.
    async exists(node) {
      const alive = (await all()).filter(({ State }) => State.Name !== "terminated");
      if (node.spec.providerID) return alive.some(({ InstanceId }) => InstanceId === idOf(node));
      const { name } = node.metadata;
      const byName = (found) =>
        name.startsWith("i-")
          ? name.split(".")[0] === found.InstanceId
          : isTagged(found) && name === found.PrivateDnsName;
      if (alive.some(byName)) return true;
      throw new Error("instance not found");
    },
    // findInstancesForELB, findSecurityGroupForInstance. One instance with unclear groups fails the whole update.
    async balanced(nodes) {
      const targets = (await all()).filter((found) => isTagged(found) && nodes.map(idOf).includes(found.InstanceId));
      const groups = (await ec2.api.describeSecurityGroups({})).SecurityGroups.filter(isTagged);
      for (const { InstanceId, SecurityGroups = [] } of targets) {
        const tagged = SecurityGroups.filter((own) => groups.some(({ GroupId }) => GroupId === own.GroupId));
        if ((tagged.length || SecurityGroups.length) > 1)
          throw new Error(`cannot choose a security group of ${InstanceId}`);
      }
      return nodes.filter((node) => targets.some(({ InstanceId }) => InstanceId === idOf(node)));
    },
  };
}

function gcpController({ project }, { managedZones }) {
  const byName = ({ metadata }) =>
    managedZones.map((zone) => project.find(metadata.name.split(".")[0], zone)).find(Boolean);
  return {
    // InstanceExists, instanceByProviderID, getInstanceByName
    async exists(node) {
      if (!node.spec.providerID) return byName(node) !== undefined;
      const [, id, zone, name] = /^gce:\/\/([^/]+)\/([^/]+)\/([^/]+)$/.exec(node.spec.providerID);
      return id === PROJECT && project.find(name, zone) !== undefined;
    },
    // getInstancesByNames, computeHostTags. One instance without such a tag stops the firewall rule for all.
    async balanced(nodes) {
      const found = nodes.filter(byName);
      const hasTag = ({ name, tags }) => tags?.items.some((tag) => name.startsWith(tag));
      return found.map(byName).every(hasTag) ? found : [];
    },
  };
}

function azureController(fake, { resourceGroup }) {
  // GetNodeResourceGroup. The group in a provider id plays no part.
  const groupOf = ({ metadata }) => metadata.labels?.["kubernetes.azure.com/resource-group"] || resourceGroup;
  const find = (node, name) => groupOf(node).toLowerCase() === GROUP.toLowerCase() && fake.vms.has(name);
  return {
    // InstanceExists, GetNodeNameByProviderID, GetInstanceIDByNodeName
    async exists(node) {
      const fromId = /\/subscriptions\/.*\/Microsoft\.Compute\/virtualMachines\/(.+)$/.exec(node.spec.providerID ?? "");
      return find(node, fromId?.[1] ?? node.metadata.name);
    },
    // ShouldNodeExcludedFromLoadBalancer, EnsureHostInPool
    async balanced(nodes) {
      const isInGroup = (node) => groupOf(node).toLowerCase() === resourceGroup.toLowerCase();
      return nodes.filter((node) => isInGroup(node) && find(node, node.metadata.name));
    },
  };
}

/** One pass of MonitorNodes in k8s.io/cloud-provider. Resolves to the names of the Nodes that it deleted. */
async function monitorNodes(api, controller) {
  const deleted = [];
  for (const node of (await api.list(Nodes)).items) {
    if (node.status.conditions?.some(({ type, status }) => type === "Ready" && status === "True")) continue;
    if (await controller.exists(node).catch(() => true)) continue;
    await api.delete(Nodes, { name: node.metadata.name });
    deleted.push(node.metadata.name);
  }
  return deleted;
}

module.exports = { awsController, azureController, gcpController, monitorNodes };
