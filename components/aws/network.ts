import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { parseInputs } from "../../inputs/parse.js";
import { blaming } from "../earlyCheck.js";
import { type EksNodePoolArgs, ingressRule } from "./inputs.js";

const ingressInput = z.object({ ingress: z.record(z.string(), ingressRule) });

/** It has no egress rule: the cluster's group decides that, and may have been narrowed on purpose. */
export function createSecurityGroup(
  name: string,
  vpcId: pulumi.Input<string>,
  ingress: NonNullable<EksNodePoolArgs["ingress"]>,
  parent: pulumi.ComponentResource,
): { group: aws.ec2.SecurityGroup; rules: pulumi.Resource[] } {
  const group = new aws.ec2.SecurityGroup(name, { vpcId, description: "Kubernetes nodes" }, { parent });
  const rules = Object.entries(ingress).map(([label, given]) => {
    const rule = pulumi
      .output({ ingress: { [label]: given } })
      .apply((inputs) => blaming(parent, name, () => parseInputs(ingressInput, inputs)).ingress[label]!);
    const source = (pattern: RegExp) => rule.apply(({ from }) => (pattern.test(from) ? from : undefined));
    const args = {
      securityGroupId: group.id,
      ipProtocol: rule.protocol,
      fromPort: rule.port,
      toPort: rule.apply(({ port, toPort = port }) => toPort),
      cidrIpv4: source(/^[\d.]+\//),
      cidrIpv6: source(/:/),
      referencedSecurityGroupId: source(/^sg-/),
      prefixListId: source(/^pl-/),
    };
    return new aws.vpc.SecurityGroupIngressRule(`${name}-${label}`, args, { parent });
  });
  return { group, rules };
}
