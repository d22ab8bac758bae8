// kube-proxy on one machine of a local cluster, and a client there that calls a Service at its own address.
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const path = require("node:path");
const { json } = require("node:stream/consumers");
const { Services } = require("../../dist/kube/kinds");
const { condaPrefix } = require("../../dist/providers/local/conda");
const { pidOf } = require("../../dist/providers/local/host/daemon");
const { initOf } = require("../../dist/providers/local/machine/real");
const { eventually } = require("./eventually");

const NAME = "client";

/** Adds a Node that belongs to no pool and takes no pods. Its rules stay in that machine's network namespace. */
async function startKubeProxy(cluster) {
  await cluster.addMachine({ name: NAME, join: { taints: [{ key: "example.com/client", effect: "NoSchedule" }] } });
  const inMachine = (command, stdio) =>
    spawn(
      "setpriv",
      ["--pdeathsig=KILL", "nsenter", "-n", "-t", `${pidOf(initOf(cluster.record, NAME))}`, ...command],
      {
        stdio,
        env: { ...process.env, PATH: `${process.env.PATH}:/usr/sbin` },
      },
    );
  const program = path.join(await condaPrefix("kubernetes-node", cluster.record.version), "bin/kube-proxy");
  const logFile = path.join(cluster.folder, "kube-proxy.log");
  const flags = {
    kubeconfig: cluster.kubeconfigPath,
    "hostname-override": NAME,
    "proxy-mode": "nftables",
    "oom-score-adj": 0,
    // The size of the table is a setting of the whole kernel.
    "conntrack-max-per-core": 0,
  };
  const log = fs.openSync(logFile, "w");
  const words = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
  const proxy = inMachine([program, ...words], ["ignore", log, log]);
  fs.closeSync(log);

  return {
    /** Resolves once the Service answers. `stop()` resolves to `{ sent, failures, pods }`. */
    async sendRequests(name) {
      const { spec } = await cluster.api.get(Services, { namespace: "default", name });
      const url = `http://${spec.clusterIP}:${spec.ports[0].port}/`;
      await eventually(`${name} answers at ${url}`, async () => {
        const [status] = await once(inMachine(["curl", "-fs", "-m2", "--noproxy", "*", url], "ignore"), "exit");
        return status === 0;
      }).catch((cause) => {
        throw new Error(`${cause.message}\n${fs.readFileSync(logFile, "utf8")}`);
      });
      const client = inMachine(
        [process.execPath, require.resolve("./serviceClient"), url],
        ["pipe", "pipe", "inherit"],
      );
      return { stop: () => (client.stdin.end(), json(client.stdout)) };
    },
    stop: () => proxy.kill("SIGKILL"),
  };
}

module.exports = { startKubeProxy };
