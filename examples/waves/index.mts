// Upgrades several clusters in waves, and stops after the first wave in which one fails.
//   node index.mts 1.34.3 dev staging prod-a,prod-b
//   node index.mts destroy dev staging prod-a,prod-b
import * as pulumi from "@pulumi/pulumi";
import { LocalWorkspace } from "@pulumi/pulumi/automation/index.js";
import * as muster from "pulumi-muster";

const [version, ...waves] = process.argv.slice(2);

/** One stack a cluster. For real ones, drop the LocalCluster and set the pool's `context` to the stack's name. */
async function program() {
  const config = new pulumi.Config();
  const cluster = new muster.LocalCluster(pulumi.getStack(), { simulated: true });
  const workers = new muster.NodePool("workers", {
    kubeconfig: cluster.kubeconfig,
    size: config.get("size") ?? 3,
    version: config.require("version"),
    machine: { local: { simulated: {} } },
  });
  return { versions: workers.machines.apply((machines) => machines.map((machine) => machine.version)) };
}

async function deploy(stackName: string): Promise<string> {
  const stack = await LocalWorkspace.createOrSelectStack({ projectName: "muster-waves", stackName, program }, options);
  if (version === "destroy") {
    await stack.destroy();
    return "destroyed";
  }
  await stack.setConfig("version", { value: version });
  const { outputs } = await stack.up();
  return `nodes at ${outputs.versions.value.join(", ")}`;
}

// Pulumi.yaml and each stack's settings are kept here.
const options = { workDir: import.meta.dirname };

if (waves.length === 0) {
  console.error("Give a version, then the waves. Commas join the clusters of one wave.");
  process.exit(2);
}

for (const [index, wave] of waves.entries()) {
  const names = wave.split(",");
  // Not Promise.all: a rollout that is under way should finish, even if its neighbour fails.
  const results = await Promise.allSettled(names.map(deploy));
  for (const [position, result] of results.entries()) {
    console.log(`${names[position]}: ${result.status === "fulfilled" ? result.value : `failed\n${result.reason}`}`);
  }
  if (results.some((result) => result.status === "rejected")) {
    console.log(`Stopped. Not touched: ${waves.slice(index + 1).join(" ") || "nothing"}`);
    process.exit(1);
  }
}
