import * as pulumi from "@pulumi/pulumi";
import { GcpNodePool } from "pulumi-muster/gcp";

const config = new pulumi.Config();

const workers = new GcpNodePool("workers", {
  kubeconfig: config.require("kubeconfig"),
  version: config.require("version"),
  size: config.get("size") ?? 3,
  subnetwork: config.require("subnetwork"),
  machineTypes: ["n2-standard-4", "e2-standard-4"],
  disk: { type: "pd-balanced" },
  spot: true,
  nat: config.getBoolean("nat"),
});

export const machines = workers.machines;
