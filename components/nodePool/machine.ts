import type * as pulumi from "@pulumi/pulumi";
import type { MachineStatus } from "../../lifecycle/state/status.js";
import type { Health } from "../../providers/contract.js";
import { machineInputs } from "../../resources/pool/inputs.js";
import type { MachineArgs } from "../args.js";
import { PoolComponent } from "./poolComponent.js";

/** One standalone machine, provisioned, joined, repaired and drained like those of a pool. */
export class Machine extends PoolComponent {
  /** The machine's name at its provider. */
  readonly name: pulumi.Output<string>;
  /** The name of its Node. */
  readonly nodeName: pulumi.Output<string | undefined>;
  /** Its id at the provider. */
  readonly providerId: pulumi.Output<string | undefined>;
  /** Its IP addresses. */
  readonly addresses: pulumi.Output<string[]>;
  readonly zone: pulumi.Output<string | undefined>;
  /** The version that its kubelet reports. */
  readonly version: pulumi.Output<string | undefined>;
  /** The revision of the template that it was created from. */
  readonly revision: pulumi.Output<string>;
  /** Its health at the latest `up` or `refresh`. */
  readonly health: pulumi.Output<Health>;

  constructor(name: string, args: MachineArgs, options?: pulumi.ComponentResourceOptions) {
    super({ type: "muster:index:Machine", kind: "Machine", schema: machineInputs }, name, args, options);
    // Only a run that has failed leaves no machine, and then nothing reads these.
    const field = <Key extends keyof MachineStatus>(key: Key) =>
      this.state.machines.apply((machines) => machines?.[0]?.[key]) as pulumi.Output<MachineStatus[Key]>;
    const outputs = {
      name: (this.name = field("name")),
      nodeName: (this.nodeName = field("nodeName")),
      providerId: (this.providerId = field("providerId")),
      addresses: (this.addresses = field("addresses")),
      zone: (this.zone = field("zone")),
      version: (this.version = field("version")),
      revision: (this.revision = field("revision")),
      health: (this.health = field("health")),
    };
    this.registerOutputs({ ...outputs, kubeconfig: this.kubeconfig });
  }
}
