import type * as pulumi from "@pulumi/pulumi";
import type { MachineStatus } from "../../lifecycle/state/status.js";
import { nodePoolInputs } from "../../resources/pool/inputs.js";
import type { NodePoolArgs } from "../args.js";
import { PoolComponent } from "./poolComponent.js";

/** Keeps `size` healthy machines in the cluster, and upgrades them without violating a PodDisruptionBudget. */
export class NodePool extends PoolComponent {
  /** The machines, by name. */
  readonly machines: pulumi.Output<MachineStatus[]>;
  /** A hash of the inputs that need a new machine when they change. */
  readonly revision: pulumi.Output<string>;

  constructor(name: string, args: NodePoolArgs, options?: pulumi.ComponentResourceOptions) {
    super({ type: "muster:index:NodePool", kind: "Pool", schema: nodePoolInputs }, name, args, options);
    this.machines = this.state.machines;
    this.revision = this.state.revision;
    this.registerOutputs({ machines: this.machines, revision: this.revision, kubeconfig: this.kubeconfig });
  }
}
