import { RoleAssignment } from "@pulumi/azure-native/authorization";
import { UserAssignedIdentity } from "@pulumi/azure-native/managedidentity";
import { NetworkSecurityGroup } from "@pulumi/azure-native/network";
import * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { InputError, parseInputs } from "../../inputs/parse.js";
import { subscriptionOf } from "../../providers/azure/fields.js";
import type { AzureMachineArgs, NodePoolArgs } from "../args.js";
import { blaming, checkEarly, isEventual } from "../earlyCheck.js";
import { NodePool } from "../nodePool/index.js";
import { within } from "../preset.js";
import { optionsForPool } from "../presetOptions.js";
import {
  azureNodePoolInputs,
  type InboundRule,
  inboundRules,
  machineShape,
  poolShape,
  ROLE_IDS,
  type RoleGrant,
  roleGrant,
} from "./inputs.js";

const FIRST_PRIORITY = 100;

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
  readonly securityGroup: NetworkSecurityGroup;

  constructor(name: string, args: AzureNodePoolArgs, options?: pulumi.ComponentResourceOptions) {
    super("muster:azure:AzureNodePool", name, {}, options);
    blaming(this, name, () => check(args));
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
      networkSecurityGroupId: this.securityGroup.id,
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
    machineKeys: Object.keys(machineShape).filter((key) => !ofIdentity.includes(key)),
    derived: { sizes: !image && "machine.azure.image" },
  };
}

function check(args: AzureNodePoolArgs): void {
  checkEarly(azureNodePoolInputs, args);
  if (!isEventual(args.roles)) return;
  throw new InputError([{ property: "roles", reason: "its keys name resources, so only its values may be Outputs" }]);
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
