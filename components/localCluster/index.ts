import * as pulumi from "@pulumi/pulumi";
import { localClusterInputs, type LocalClusterOutputs } from "../../resources/localCluster/inputs.js";
import type { LocalClusterArgs } from "../args.js";
import { createChild } from "../child.js";
import { forwardOptions, withInheritedRetention } from "../resourceOptions.js";

/** A real Kubernetes control plane on this machine, for pools with `machine: { local: {} }`. */
export class LocalCluster extends pulumi.ComponentResource {
  /** The administrator's kubeconfig. */
  readonly kubeconfig: pulumi.Output<string>;
  /** A file that holds the same kubeconfig, for kubectl. */
  readonly kubeconfigPath: pulumi.Output<string>;
  /** The URL of the API server. */
  readonly server: pulumi.Output<string>;
  /** A busybox image that every machine has. Machines cannot pull images. */
  readonly image: pulumi.Output<string>;

  constructor(name: string, args: LocalClusterArgs = {}, options?: pulumi.ComponentResourceOptions) {
    super("muster:index:LocalCluster", name, {}, withInheritedRetention(options));
    const { kubeconfig, kubeconfigPath, server, image } = createChild<LocalClusterOutputs>(
      "ControlPlane",
      name,
      args,
      ["kubeconfig", "kubeconfigPath", "server", "image"],
      { ...forwardOptions(this, localClusterInputs, options)(), parent: this, additionalSecretOutputs: ["kubeconfig"] },
    );
    this.kubeconfig = pulumi.secret(kubeconfig);
    this.kubeconfigPath = kubeconfigPath;
    this.server = server;
    this.image = image;
    this.registerOutputs({ kubeconfig: this.kubeconfig, kubeconfigPath, server, image });
  }
}
