import * as pulumi from "@pulumi/pulumi";
import * as muster from "pulumi-muster";

const config = new pulumi.Config();
const addresses = config.requireObject<string[]>("hosts");

// The cluster is kubectl's current one. Keys come from your agent or ~/.ssh, and host keys from ~/.ssh/known_hosts.
const workers = new muster.NodePool("workers", {
  size: addresses.length,
  version: config.require("version"),
  machine: {
    ssh: {
      hosts: addresses.map((address) => ({ address })),
      user: config.get("user"),
      sudoPassword: config.getSecret("sudoPassword"),
    },
  },
  labels: { "node-role.kubernetes.io/worker": "" },
  rollout: { strategy: "inPlace" },
});

export const machines = workers.machines;
