// Gives up root, runs a simulated cluster, and prints what it saw.
const { execFileSync } = require("node:child_process");
const { Deployments } = require("../../dist/kube/kinds");
const { requireHost } = require("../../dist/providers/local/localCluster");
const { startLocalCluster } = require("../support/localCluster");
const { deployWeb } = require("../support/workload");
const { processesOf } = require("./traces");

const NOBODY = 65534;

async function main() {
  // The other user may not be able to read this checkout.
  require("../../dist/providers/local/cluster/certificates");
  process.chdir(process.env.HOME);
  if (process.getuid() === 0) {
    process.setgroups([]);
    process.setgid(NOBODY);
    process.setuid(NOBODY);
  }
  const refusal = await requireHost({ simulated: false }, new AbortController().signal).catch(({ message }) => message);
  const cluster = await startLocalCluster({ simulated: true });
  try {
    await cluster.addMachine({ local: { simulated: {} } });
    await deployWeb(cluster.api, { replicas: 2 });
    const { status } = await cluster.api.get(Deployments, { name: "web", namespace: "default" });
    const pids = processesOf(cluster.record);
    const listening = execFileSync("ss", ["-Hlntup"], { encoding: "utf8" })
      .split("\n")
      .filter((line) => pids.some((pid) => line.includes(`pid=${pid},`)))
      .map((line) => line.split(/\s+/)[4]);
    return { uid: process.getuid(), refusal, available: status.availableReplicas, listening, server: cluster.server };
  } finally {
    await cluster.stop();
  }
}

main().then((seen) => console.log(JSON.stringify(seen)));
