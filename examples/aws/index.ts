import * as pulumi from "@pulumi/pulumi";
import { EksNodePool } from "pulumi-muster/aws";

const config = new pulumi.Config();

const workers = new EksNodePool("workers", {
  clusterName: config.require("clusterName"),
  subnetIds: config.requireObject<string[]>("subnetIds"),
  version: config.require("version"),
  size: config.get("size") ?? 3,
  instanceTypes: ["m7i.large", "m6i.large"],
});

export const machines = workers.machines;
