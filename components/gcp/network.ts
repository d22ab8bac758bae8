import * as gcp from "@pulumi/gcp";
import * as pulumi from "@pulumi/pulumi";
import { nameIn, projectIn, regionIn, regionOfZone, withoutOrigin } from "../../providers/gcp/paths.js";
import type { Scope } from "./scope.js";

/** In a shared VPC its project is the host project, to which rules and routers belong too. */
export type Subnetwork = pulumi.Output<gcp.compute.GetSubnetworkResult>;

/** A bare name is looked for in the region of the zones, else in the Google provider's. */
export function findSubnetwork(
  { parent }: Scope,
  where: pulumi.Output<{ subnetwork: string; project: string; zones?: string[] }>,
): Subnetwork {
  return where.apply(({ subnetwork, project, zones: [zone] = [] }) => {
    const path = withoutOrigin(subnetwork);
    const region = regionIn(path) ?? (zone && regionOfZone(zone));
    return gcp.compute.getSubnetwork({ name: nameIn(path), project: projectIn(path) ?? project, region }, { parent });
  });
}

/** Lets the rest of the cluster reach the machines, with any protocol, since overlay networks use several. */
export function createFirewall(
  { parent, name, cloudName }: Scope,
  subnetwork: Subnetwork,
  serviceAccount: pulumi.Input<string>,
  clusterRanges: pulumi.Output<string[]>,
): pulumi.Resource {
  const sourceRanges = pulumi.all([subnetwork, clusterRanges]).apply(([{ ipCidrRange, secondaryIpRanges }, others]) => {
    return [...new Set([ipCidrRange, ...secondaryIpRanges.map((range) => range.ipCidrRange), ...others])];
  });
  return new gcp.compute.Firewall(
    name,
    {
      name: cloudName,
      project: subnetwork.project,
      network: subnetwork.network,
      direction: "INGRESS",
      allows: [{ protocol: "all" }],
      sourceRanges,
      targetServiceAccounts: [serviceAccount],
    },
    { parent, ignoreChanges: ["name"] },
  );
}

/** Internet access for machines that have no external address. */
export function createNat({ parent, name, cloudName }: Scope, subnetwork: Subnetwork): pulumi.Resource {
  const placed = { name: cloudName, project: subnetwork.project, region: subnetwork.region };
  const options = { parent, ignoreChanges: ["name"] };
  const router = new gcp.compute.Router(name, { ...placed, network: subnetwork.network }, options);
  return new gcp.compute.RouterNat(
    name,
    {
      ...placed,
      router: router.name,
      natIpAllocateOption: "AUTO_ONLY",
      // The pods of a node share its ports, and the fixed 64 soon run out.
      enableDynamicPortAllocation: true,
      enableEndpointIndependentMapping: false,
      sourceSubnetworkIpRangesToNat: "LIST_OF_SUBNETWORKS",
      subnetworks: [{ name: subnetwork.selfLink, sourceIpRangesToNats: ["ALL_IP_RANGES"] }],
    },
    options,
  );
}
