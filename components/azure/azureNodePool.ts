import { RoleAssignment } from "@pulumi/azure-native/authorization";
import { UserAssignedIdentity } from "@pulumi/azure-native/managedidentity";
import { NetworkSecurityGroup } from "@pulumi/azure-native/network";
import * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { InputError, parseInputs } from "../../inputs/parse.js";
import { subscriptionOf } from "../../providers/azure/fields.js";
import type { AzureMachineArgs, NodePoolArgs } from "../args.js";
import { blaming, isEventual } from "../earlyCheck.js";
import { NodePool } from "../nodePool/index.js";
import { checkPreset, within } from "../preset.js";
import { optionsForPool } from "../presetOptions.js";
import { withInheritedRetention } from "../resourceOptions.js";
import {
  azureNodePoolInputs,
  type InboundRule,
  inboundRules,
  machineShape,
  plainInputs,
  poolShape,
  ROLE_IDS,
  type RoleGrant,
  roleGrant,
} from "./inputs.js";

const FIRST_PRIORITY = 100;
const BLOCKS_LOAD_BALANCERS =
  "The pool's own network security group drops the traffic of public LoadBalancer Services, since Azure's cloud " +
  "controller opens their ports only in the cluster's group. Set networkSecurityGroupId to that group, or " +
  "attachSecurityGroup to false if it is on the subnet. To keep the pool's group, set attachSecurityGroup to true " +
  "and list the ports in inbound.";

export interface AzureNodePoolArgs
  extends
    Omit<NodePoolArgs, "machine">,
    Pick<AzureMachineArgs, Exclude<keyof typeof machineShape, "image" | "location">> {
  /** A Linux image that runs cloud-init. Default: the latest Ubuntu 24.04 for the first size's architecture. */
  image?: pulumi.Input<string>;
  /** The region of the subnet. Default: the azure-native provider's choice for the resource group. */
  location?: pulumi.Input<string>;
  /** The roles of the machines' identity, each under a name of your choice. Default: none. */
  roles?: Record<string, RoleGrant>;
  /**
   * Whether the machines are in the pool's own network security group. With false and no `networkSecurityGroupId`, the
   * subnet's group alone decides what reaches them. Default: true, unless `networkSecurityGroupId` is set.
   */
  attachSecurityGroup?: boolean;
  /** A group to put the machines in instead, such as the one in which the cloud controller opens Service ports. */
  networkSecurityGroupId?: pulumi.Input<string>;
  /** What may reach the machines, beyond the virtual network and Azure's load balancer probes. */
  inbound?: pulumi.Input<pulumi.Input<InboundRule>[]>;
}

/**
 * A pool of Azure virtual machines, with their managed identity, its roles, and a network security group. The resource
 * group is the user's: deleting one takes every machine in it, drained or not.
 */
export class AzureNodePool extends pulumi.ComponentResource {
  readonly pool: NodePool;
  /** Resolves once the pool is ready. */
  readonly kubeconfig: NodePool["kubeconfig"];
  readonly machines: NodePool["machines"];
  /** What the machines run as. */
  readonly identity: UserAssignedIdentity;
  /** Made even when it is not attached, since older machines may still be in it. */
  readonly securityGroup: NetworkSecurityGroup;

  constructor(name: string, args: AzureNodePoolArgs, options?: pulumi.ComponentResourceOptions) {
    super("muster:azure:AzureNodePool", name, {}, withInheritedRetention(options));
    const attach = blaming(this, name, () => check(args)).attachSecurityGroup;
    if (attach === undefined && !args.networkSecurityGroupId) void pulumi.log.warn(BLOCKS_LOAD_BALANCERS, this);
    // An Output is checked once it is known.
    const checked = <Shape extends z.ZodType>(shape: Shape, part: object) =>
      pulumi.output(part).apply((known) => blaming(this, name, () => parseInputs(shape, known)));

    const placed = {
      resourceGroupName: args.resourceGroup,
      location: args.location,
      tags: checked(z.object({ tags: machineShape.tags }), { tags: args.tags }).apply(({ tags }) => tags),
    };
    this.identity = new UserAssignedIdentity(name, placed, { parent: this });
    const securityRules = checked(z.object({ inbound: inboundRules }), { inbound: args.inbound ?? [] }).apply(
      ({ inbound }) => inbound.map(securityRule),
    );
    this.securityGroup = new NetworkSecurityGroup(name, { ...placed, securityRules }, { parent: this });
    const grants = Object.entries(args.roles ?? {}).map(([key, given]) => {
      const assignment = {
        principalId: this.identity.principalId,
        // Without it, Azure refuses a new identity until its directory has caught up.
        principalType: "ServicePrincipal",
        scope: given.scope,
        roleDefinitionId: checked(roleGrant, given).apply(roleDefinitionId),
      };
      return new RoleAssignment(`${name}-${key}`, assignment, { parent: this });
    });

    // What this adds is in the pool's revision, so a change to it would replace users' machines.
    const azure = {
      ...within(args, machineShape),
      image: args.image ?? pulumi.output(args.sizes).apply(([first = ""]) => defaultImage(first)),
      location: args.location ?? this.identity.location,
      subscriptionId: this.identity.id.apply(subscriptionOf),
      identityIds: pulumi.all([this.identity.id, args.identityIds]).apply(([own, more = []]) => [own, ...more]),
      networkSecurityGroupId: args.networkSecurityGroupId ?? (attach === false ? undefined : this.securityGroup.id),
    };
    // The dependency also keeps the roles until the last machine is drained.
    this.pool = new NodePool(
      name,
      { ...within(args, poolShape), machine: { azure } },
      { ...optionsForPool(this, options, layoutOf(args)), parent: this, dependsOn: grants },
    );
    this.kubeconfig = this.pool.kubeconfig;
    this.machines = this.pool.machines;
    this.registerOutputs({ machines: this.machines });
  }
}

function layoutOf({ image }: AzureNodePoolArgs) {
  const ofIdentity = ["resourceGroup", "location", "identityIds"];
  return {
    inputs: azureNodePoolInputs,
    provider: "azure",
    machineKeys: [...Object.keys(machineShape).filter((key) => !ofIdentity.includes(key)), "networkSecurityGroupId"],
    renamed: { attachSecurityGroup: "machine.azure.networkSecurityGroupId" },
    derived: { sizes: !image && "machine.azure.image" },
  };
}

function check(args: AzureNodePoolArgs) {
  checkPreset(azureNodePoolInputs, args);
  const refusal = (property: string, reason: string) => new InputError([{ property, reason }]);
  if (isEventual(args.roles)) throw refusal("roles", "its keys name resources, so only its values may be Outputs");
  if (isEventual(args.attachSecurityGroup))
    throw refusal("attachSecurityGroup", "expected a plain value, not an Output");
  const plain = parseInputs(plainInputs, args);
  if (plain.attachSecurityGroup && args.networkSecurityGroupId) {
    throw refusal("networkSecurityGroupId", "a machine is in one group only, and attachSecurityGroup is true");
  }
  if (args.inbound && (plain.attachSecurityGroup === false || args.networkSecurityGroupId)) {
    throw refusal("inbound", "would have no effect, since the machines are not in the pool's own security group");
  }
  return plain;
}

function securityRule({ from, ports, protocol }: z.output<typeof inboundRules>[number], index: number) {
  return {
    name: `inbound-${index}`,
    priority: FIRST_PRIORITY + index,
    direction: "Inbound",
    access: "Allow",
    protocol,
    sourceAddressPrefix: from,
    sourcePortRange: "*",
    destinationAddressPrefix: "*",
    destinationPortRange: ports,
  };
}

function roleDefinitionId({ role, scope }: z.output<typeof roleGrant>): string {
  const definitions = `/subscriptions/${subscriptionOf(scope)}/providers/Microsoft.Authorization/roleDefinitions`;
  return `${definitions}/${ROLE_IDS.get(role) ?? role}`;
}

/** A `p` among the letters after a size's number, as in `Standard_D4ps_v5`, marks an Arm processor. */
function defaultImage(size: string): string {
  const arm = /^Standard_[a-z]+\d+[a-z]*p/i.test(size);
  return `Canonical:ubuntu-24_04-lts:${arm ? "server-arm64" : "server"}:latest`;
}
