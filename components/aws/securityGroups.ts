import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import { InputError, parseInputs } from "../../inputs/parse.js";
import { clusterTagKey, describeTaggedGroups } from "../../providers/aws/clusterTag.js";
import { TAG } from "../../providers/cloud/tags.js";
import { blaming } from "../earlyCheck.js";
import type { EksCluster } from "./cluster.js";
import { groupChoice } from "./inputs.js";

/** EC2 takes 200 filter values in a call, and each classic load balancer adds a group with the cluster's tag. */
const GROUPS_AT_ONCE = 100;

/** The groups beside the pool's own, checked against what the load balancer controllers and the other nodes need. */
export async function chooseSecurityGroups(
  parent: pulumi.ComponentResource,
  name: string,
  cluster: EksCluster,
  inputs: unknown,
): Promise<{ ofCluster: string[]; given: string[] }> {
  const choice = blaming(parent, name, () => parseInputs(groupChoice, inputs));
  const { clusterSecurityGroup, securityGroupIds: given = [] } = choice;
  const ofCluster = clusterSecurityGroup === false ? [] : [cluster.securityGroupId];
  const warn = (message: string) => void pulumi.log.warn(message, parent);
  const instancesIn = async (groups: string[], ...more: aws.types.input.ec2.GetInstancesFilter[]) => {
    const ids: string[] = [];
    for (let start = 0; start < groups.length; start += GROUPS_AT_ONCE) {
      const filters = [{ name: "instance.group-id", values: groups.slice(start, start + GROUPS_AT_ONCE) }, ...more];
      ids.push(...((await aws.ec2.getInstances({ filters }, { parent })).ids ?? []));
    }
    return ids;
  };

  const tag = clusterTagKey(cluster.name);
  const filters = [
    { name: "vpc-id", values: [cluster.vpcId] },
    { name: "tag-key", values: [tag] },
  ];
  const { ids: tagged = [] } = await aws.ec2.getSecurityGroups({ filters }, { parent });
  const ours = [...new Set([...ofCluster, ...given])].filter((id) => tagged.includes(id));
  const others = tagged.filter((id) => !ours.includes(id));

  if (ours.length > 1) {
    const wayOut = ours.includes(cluster.securityGroupId) ? "Set clusterSecurityGroup to false" : "Keep one of them";
    const reason = `${describeTaggedGroups(ours, cluster.name)}. ${wayOut}`;
    const members = await Promise.all(ours.map((id) => instancesIn([id], { name: "tag-key", values: [TAG.owner] })));
    // A pool that runs like this already must still be repairable.
    if (members[0]?.some((id) => members.every((ids) => ids.includes(id)))) warn(`securityGroupIds: ${reason}.`);
    else {
      blaming(parent, name, () => {
        throw new InputError([{ property: "securityGroupIds", reason }]);
      });
    }
  } else if (clusterSecurityGroup === false && ours.length === 0) {
    warn(
      `securityGroupIds: none has the tag ${tag}. The load balancer controllers then cannot update the security ` +
        "group rules of any load balancer that targets these nodes. Tag exactly one.",
    );
  } else if (clusterSecurityGroup === undefined && others.length > 0) {
    const [elsewhere, beside] = await Promise.all([instancesIn(others), instancesIn([...ofCluster, ...given])]);
    if (elsewhere.some((id) => !beside.includes(id))) {
      warn(
        `The cluster has nodes that share no security group with this pool, so pods may not reach theirs, CoreDNS ` +
          `included. Put their group (one of ${others.join(", ")}) in securityGroupIds and set clusterSecurityGroup ` +
          `to false. If rules of your own let the traffic through, set clusterSecurityGroup to true.`,
      );
    }
  }
  return { ofCluster, given };
}
