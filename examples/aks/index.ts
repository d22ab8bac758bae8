import * as pulumi from "@pulumi/pulumi";
import * as muster from "pulumi-muster";

const config = new pulumi.Config();

const workers = new muster.NodePool("workers", {
  kubeconfig: config.requireSecret("kubeconfig"),
  version: config.require("version"),
  size: config.get("size") ?? 3,
  machine: {
    aks: {
      resourceGroup: config.require("resourceGroup"),
      cluster: config.require("cluster"),
      agentPool: config.require("agentPool"),
      sizes: ["Standard_D4s_v5", "Standard_D4as_v5"],
      zones: ["1", "2", "3"],
    },
  },
});

export const machines = workers.machines;
