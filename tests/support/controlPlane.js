// A real etcd, API server, controller manager and scheduler, started as a LocalCluster starts them.
const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const { connect } = require("../../dist/kube/api");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { removeCluster, startCluster } = require("../../dist/providers/local/localCluster");
const { stopControlPlane } = require("../../dist/providers/local/cluster/controlPlane");
const { DEFAULT_VERSION, folderOf, kubeconfigPath, newCluster } = require("../../dist/providers/local/cluster/record");

const running = new Set();
let madeElsewhere = () => [];

/** Also removes these clusters, such as those of the engine, if the process ends early. */
function removeAtExit(listClusters) {
  madeElsewhere = listClusters;
}

// A cluster outlives its starter, so a test that crashes or is interrupted would leave it running.
process.on("exit", () => {
  const script = `require(process.argv[1]).removeCluster(JSON.parse(process.argv[2]))`;
  const module = require.resolve("../../dist/providers/local/localCluster");
  for (const record of [...running, ...madeElsewhere()])
    spawnSync(process.execPath, ["-e", script, module, JSON.stringify(record)]);
});
for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => process.exit(1));

/**
 * On loopback, with no root and no kubelets. A silent Node stays Ready for an hour, unless `controllerManagerFlags`
 * holds something like "--node-monitor-grace-period=5s".
 */
async function startControlPlane(settings = {}) {
  const record = newCluster({ version: DEFAULT_VERSION, simulated: true, cni: true, ...settings });
  const stopping = new AbortController();
  const start = () => startCluster(record, stopping.signal);
  const stopApiServer = () => stopControlPlane(record, ["kube-apiserver"]);
  running.add(record);
  await start();
  const kubeconfig = fs.readFileSync(kubeconfigPath(record), "utf8");
  const api = connect(loadKubeconfig({ kubeconfig }), { signal: stopping.signal });
  return {
    record,
    kubeconfig,
    api,
    kubeconfigPath: kubeconfigPath(record),
    server: record.server,
    /** Holds the logs, and pki/ca.crt and pki/ca.key. */
    folder: folderOf(record),
    caCertificate: fs.readFileSync(folderOf(record, "pki/ca.crt"), "utf8"),
    /** What a built-in provider's `createProvider` takes. */
    environment: { stackSetting: () => undefined, cluster: { uid: record.uid, server: record.server, kubeconfig } },
    stopApiServer,
    startApiServer: start,
    restartApiServer: () => stopApiServer().then(start),
    async stop() {
      stopping.abort(new Error("the cluster was stopped"));
      api.close();
      await removeCluster(record);
      running.delete(record);
    },
  };
}

module.exports = { removeAtExit, startControlPlane };
