import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import { InputError } from "../../inputs/parse.js";

/** What nodes need to know of an EKS cluster. */
export interface EksCluster {
  name: string;
  partition: string;
  region: string;
  server: string;
  /** The base64 of PEM. */
  caCertificate: string;
  serviceCidr: string;
  vpcId: string;
  securityGroupId: string;
}

export function toEksCluster(found: aws.eks.GetClusterResult): EksCluster {
  const { name, endpoint, vpcConfig } = found;
  const refuse = (reason: string) => new InputError([{ property: "clusterName", reason: `${name} ${reason}` }]);
  if (found.accessConfigs[0]?.authenticationMode === "CONFIG_MAP") {
    throw refuse("does not support access entries; set its authentication mode to API_AND_CONFIG_MAP");
  }
  const network = found.kubernetesNetworkConfigs[0];
  const serviceCidr = network?.ipFamily === "ipv6" ? network.serviceIpv6Cidr : network?.serviceIpv4Cidr;
  const caCertificate = found.certificateAuthorities[0]?.data;
  if (!endpoint || !caCertificate || !serviceCidr) throw refuse(`is ${found.status}, and has no endpoint yet`);
  const [, partition = "", , region = ""] = found.arn.split(":");
  const { vpcId, clusterSecurityGroupId: securityGroupId } = vpcConfig;
  return { name, partition, region, server: endpoint, caCertificate, serviceCidr, vpcId, securityGroupId };
}

/** The image that AWS recommends today. */
export function recommendedImage(
  version: string,
  architecture: string,
  parent: pulumi.Resource,
): pulumi.Output<string> {
  const name = `/aws/service/eks/optimized-ami/${version}/amazon-linux-2023/${architecture}/standard/recommended/image_id`;
  // Every parameter comes as a secret, which would hide the pool's settings from a preview. This one is public.
  return pulumi.unsecret(aws.ssm.getParameterOutput({ name }, { parent }).value);
}
