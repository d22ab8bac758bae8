import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import type { EksCluster } from "./cluster.js";

const NODE_POLICIES = ["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryPullOnly"];

const TRUST_EC2 = JSON.stringify({
  Version: "2012-10-17",
  Statement: [{ Effect: "Allow", Action: "sts:AssumeRole", Principal: { Service: "ec2.amazonaws.com" } }],
});

export interface Identity {
  role: aws.iam.Role;
  profile: aws.iam.InstanceProfile;
  /** The resources that must exist before the first node joins, and until the last has left. */
  grants: pulumi.Resource[];
}

export function createIdentity(
  name: string,
  cluster: pulumi.Output<EksCluster>,
  policyArns: Record<string, pulumi.Input<string>>,
  parent: pulumi.ComponentResource,
): Identity {
  const role = new aws.iam.Role(name, { assumeRolePolicy: TRUST_EC2 }, { parent });
  const attach = (label: string, policyArn: pulumi.Input<string>) =>
    new aws.iam.RolePolicyAttachment(`${name}-${label}`, { role: role.name, policyArn }, { parent });
  const grants = [
    ...NODE_POLICIES.map((policy) =>
      attach(policy, pulumi.interpolate`arn:${cluster.partition}:iam::aws:policy/${policy}`),
    ),
    ...Object.entries(policyArns).map(([label, arn]) => attach(`extra-${label}`, arn)),
    new aws.eks.AccessEntry(name, { clusterName: cluster.name, principalArn: role.arn, type: "EC2_LINUX" }, { parent }),
  ];
  return { role, profile: new aws.iam.InstanceProfile(name, { role: role.name }, { parent }), grants };
}
