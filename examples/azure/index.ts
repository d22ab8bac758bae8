import * as pulumi from "@pulumi/pulumi";
import { AzureNodePool } from "pulumi-muster/azure";

const config = new pulumi.Config();

const workers = new AzureNodePool("workers", {
  kubeconfig: config.requireSecret("kubeconfig"),
  version: config.require("version"),
  size: config.get("size") ?? 3,
  // Load balancers reach only machines in the cloud controller's resource group and network security group.
  resourceGroup: config.require("resourceGroup"),
  networkSecurityGroupId: config.get("networkSecurityGroupId"),
  subnetId: config.require("subnetId"),
  sshPublicKey: config.require("sshPublicKey"),
  sizes: ["Standard_D4s_v5", "Standard_D4as_v5"],
  zones: ["1", "2", "3"],
});

export const machines = workers.machines;
