import * as gcp from "@pulumi/gcp";
import * as pulumi from "@pulumi/pulumi";
import { hasUnknowns, InputError, parseInputs } from "../../inputs/parse.js";
import type { GcpMachineArgs, NodePoolArgs } from "../args.js";
import { blaming, isEventual, plainPartOf } from "../earlyCheck.js";
import { NodePool } from "../nodePool/index.js";
import { checkPreset, within } from "../preset.js";
import { optionsForPool } from "../presetOptions.js";
import { withInheritedRetention } from "../resourceOptions.js";
import { createIdentity } from "./identity.js";
import { gcpNodePoolInputs, machineShape, plainInputs, poolShape } from "./inputs.js";
import { createFirewall, createNat, findSubnetwork } from "./network.js";
import { scopeOf } from "./scope.js";
import { createTemplate, defaultImage, type TemplateArgs } from "./template.js";

export interface GcpNodePoolArgs
  extends Omit<NodePoolArgs, "machine">, Pick<GcpMachineArgs, keyof typeof machineShape> {
  /** The subnetwork, as a name, path or URL. One in a shared VPC needs its path. */
  subnetwork: pulumi.Input<string>;
  /** Machine types in order of preference; the rest are fallbacks. */
  machineTypes: pulumi.Input<pulumi.Input<string>[]>;
  /** The project of the machines and their service account. Default: that of the Google provider. */
  project?: pulumi.Input<string>;
  /** An image or image family that runs cloud-init. Default: Ubuntu 24.04 for the first machine type. */
  image?: pulumi.Input<string>;
  /** Labels of the instances, changed on live machines. `labels` are those of the Nodes. */
  instanceLabels?: GcpMachineArgs["labels"];
  /** The email address of a service account to use. Default: a new one. */
  serviceAccount?: pulumi.Input<string>;
  /** The new service account's roles. Default: writing logs and metrics, and reading Artifact Registry. */
  roles?: string[];
  /** Whether to make the rule that lets the subnetwork and `clusterRanges` reach the machines. Default: true. */
  firewall?: boolean;
  /** The cluster's address ranges outside the subnetwork, such as the control plane's and the pods'. */
  clusterRanges?: pulumi.Input<pulumi.Input<string>[]>;
  /** Whether to give the subnetwork a Cloud NAT gateway. It can have only one. Default: false. */
  nat?: boolean;
  /** Arguments of an instance template, for GPUs and the like. Its `disks` follow the boot disk. */
  template?: TemplateArgs;
}

/** A pool on Compute Engine, with the service account, firewall rule, NAT and instance template that it needs. */
export class GcpNodePool extends pulumi.ComponentResource {
  readonly pool: NodePool;
  /** Resolves once the pool is ready. */
  readonly kubeconfig: NodePool["kubeconfig"];
  readonly machines: NodePool["machines"];
  /** The email address of the account that the machines run as. */
  readonly serviceAccount: pulumi.Output<string>;

  constructor(name: string, args: GcpNodePoolArgs, options?: pulumi.ComponentResourceOptions) {
    super("muster:gcp:GcpNodePool", name, {}, withInheritedRetention(options));
    const { roles, firewall = true, nat } = blaming(this, name, () => readPlainInputs(args));
    const scope = scopeOf(this, name);
    // The answer also holds an access token, which makes all of it secret.
    const defaultProject = () => pulumi.unsecret(gcp.organizations.getClientConfigOutput({ parent: this }).project);
    const project = args.project ?? defaultProject();
    const machineType = pulumi.output(args.machineTypes).apply(([first = ""]) => first);
    const image = args.image ?? machineType.apply(defaultImage);

    const subnetwork = findSubnetwork(
      scope,
      pulumi.output({ project, subnetwork: args.subnetwork, zones: args.zones }),
    );
    const { email, grants } = args.serviceAccount
      ? { email: pulumi.output(args.serviceAccount), grants: [] }
      : createIdentity(scope, project, roles);
    const support = [
      ...grants,
      ...(firewall ? [createFirewall(scope, subnetwork, email, pulumi.output(args.clusterRanges ?? []))] : []),
      ...(nat ? [createNat(scope, subnetwork)] : []),
    ];
    const placed = { project, image, subnetwork: subnetwork.selfLink };
    // Only on request: a template is replaced even for a new default label, which would then roll the pool.
    const template = args.template && createTemplate(scope, args.template, { ...placed, machineType });

    const settings = {
      ...within(args, machineShape),
      ...placed,
      serviceAccount: email,
      labels: args.instanceLabels,
      instanceTemplate: template?.selfLinkUnique,
    };
    // The dependency also keeps the firewall rule and NAT until the last machine is drained.
    const poolOptions = { ...optionsForPool(this, options, layoutOf(args)), parent: this, dependsOn: support };
    this.pool = new NodePool(name, { ...within(args, poolShape), machine: { gcp: settings } }, poolOptions);
    this.kubeconfig = this.pool.kubeconfig;
    this.machines = this.pool.machines;
    this.serviceAccount = email;
    this.registerOutputs({ machines: this.machines, serviceAccount: email });
  }
}

function layoutOf({ image }: GcpNodePoolArgs) {
  return {
    inputs: gcpNodePoolInputs,
    provider: "gcp",
    machineKeys: [...Object.keys(machineShape), "image"],
    renamed: { instanceLabels: "machine.gcp.labels" },
    derived: { machineTypes: !image && "machine.gcp.image" },
  };
}

function readPlainInputs(args: GcpNodePoolArgs) {
  checkPreset(gcpNodePoolInputs, args);
  const plain = within(args, plainInputs.shape);
  const eventual = Object.entries(plain).flatMap(([key, value]) => (hasUnknowns(plainPartOf(value)) ? key : []));
  if (isEventual(args.template)) eventual.push("template");
  const reason = "expected a plain value, not an Output, since it decides which resources are made";
  if (eventual.length > 0) throw new InputError(eventual.map((property) => ({ property, reason })));
  return parseInputs(plainInputs, plainPartOf(plain));
}
