import * as pulumi from "@pulumi/pulumi";
import * as muster from "pulumi-muster";

const config = new pulumi.Config();

const workers = new muster.NodePool("workers", {
  kubeconfig: config.requireSecret("kubeconfig"),
  version: config.require("version"),
  size: config.get("size") ?? 3,
  machine: {
    hetzner: {
      serverTypes: ["cx33", "cpx32"],
      locations: ["fsn1", "nbg1"],
      image: config.get("image") ?? "debian-13",
      networkId: config.require("networkId"),
      sshKeys: [config.require("sshKey")],
    },
  },
  // Only where the cluster runs Hetzner's cloud controller manager. Without one, such a Node is never initialised.
  kubelet: config.getBoolean("cloudController") ? { flags: { "cloud-provider": "external" } } : undefined,
});

export const machines = workers.machines;
