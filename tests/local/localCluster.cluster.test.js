const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const muster = require("pulumi-muster");
const { connect } = require("../../dist/kube/api");
const { Nodes, Pods, uidOf } = require("../../dist/kube/kinds");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { removeCluster } = require("../../dist/providers/local/localCluster");
const { daemonOf } = require("../../dist/providers/local/cluster/controlPlane");
const { removeNetwork } = require("../../dist/providers/local/cluster/network");
const { allClusters, folderOf, stateFolder } = require("../../dist/providers/local/cluster/record");
const { pidOf } = require("../../dist/providers/local/host/daemon");
const { stateOf, stopReal } = require("../../dist/providers/local/machine/real");
const { allMachines } = require("../../dist/providers/local/machine/record");
const { removeAtExit } = require("../support/controlPlane");
const { newStack } = require("../support/engine");
const { eventually } = require("../support/eventually");
const { deployWeb, PORT } = require("../support/workload");
const { NO_TRACES, processesOf, tracesOf } = require("./traces");

const parentOf = (pid) => Number(/^PPid:\s*(\d+)/m.exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))[1]);

function kill(pid) {
  try {
    process.kill(pid, "SIGKILL");
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}

describe("LocalCluster", () => {
  const stopping = new AbortController();
  const { signal } = stopping;
  const usualState = process.env.MUSTER_STATE;
  let stack, outputs, api, main, spare;

  const clusterAt = (server) => allClusters().find((cluster) => cluster.server === server.value);
  const nodeUids = async () => (await api.list(Nodes)).items.map(uidOf).sort();

  const onlyMain = async () => void new muster.LocalCluster("main");
  const program =
    ({ withSpare = false, version } = {}) =>
    async () => {
      const cluster = new muster.LocalCluster("main", { version });
      const { kubeconfig, server, kubeconfigPath } = cluster;
      const kubelet = { config: { maxPods: 42 } };
      new muster.NodePool("workers", { kubeconfig, size: 2, version: "1.33.4", machine: { local: {} }, kubelet });
      return { kubeconfig, server, kubeconfigPath, spare: withSpare && new muster.LocalCluster("spare").server };
    };

  const untilWebAnswers = () =>
    eventually("every web pod answers", async () => {
      const { items } = await api.list(Pods);
      const call = ({ status }) => fetch(`http://${status.podIP}:${PORT}`, { signal: AbortSignal.timeout(1000) });
      return (await Promise.all(items.map(call))).length === 2;
    });

  before(async () => {
    // Other tests' clusters stay out of sight.
    process.env.MUSTER_STATE = path.join(stateFolder(), `test-${process.pid}`);
    removeAtExit(allClusters);
    stack = await newStack();
  });

  after(async () => {
    stopping.abort();
    for (const cluster of allClusters()) await removeCluster(cluster);
    fs.rmSync(stateFolder(), { recursive: true, force: true });
    removeAtExit(() => []);
    stack.remove();
    if (usualState) process.env.MUSTER_STATE = usualState;
    else delete process.env.MUSTER_STATE;
  });

  it("leaks nothing of a create that was killed", async () => {
    const killed = assert.rejects(stack.up(onlyMain));
    const started = (cluster) => pidOf(daemonOf(cluster, "kube-apiserver"));
    const interrupted = await eventually("an API server has started", () => allClusters().find(started));
    const provider = parentOf(started(interrupted));
    for (const pid of [parentOf(provider), provider]) kill(pid);
    await killed;
    await stack.stack.cancel();
    assert.ok(started(interrupted));

    ({ outputs } = await stack.up(program({ withSpare: true })));
    [main, spare] = [outputs.server, outputs.spare].map(clusterAt);
    assert.equal(allClusters().length, 2);
    assert.deepEqual(processesOf(interrupted), []);
  });

  it("outlives Pulumi, beside another, and runs a pool with its kubelet settings", async () => {
    api = connect(loadKubeconfig({ kubeconfig: outputs.kubeconfig.value }), { signal });
    const other = connect(loadKubeconfig({ kubeconfig: folderOf(spare, "kubeconfig") }), { signal });
    assert.notEqual(await api.clusterUid(), await other.clusterUid());
    assert.deepEqual((await other.list(Nodes)).items, []);
    assert.deepEqual(
      (await api.list(Nodes)).items.map(({ status }) => status.capacity.pods),
      ["42", "42"],
    );
    await deployWeb(api, { replicas: 2 });
    await untilWebAnswers();
  });

  it("keeps its credentials out of plain state, and from other users", () => {
    assert.ok(outputs.kubeconfig.secret);
    assert.ok(
      !stack.stateText().includes(loadKubeconfig({ kubeconfig: outputs.kubeconfig.value }).user["client-key-data"]),
    );
    assert.equal(fs.readFileSync(outputs.kubeconfigPath.value, "utf8"), outputs.kubeconfig.value);
    assert.equal(fs.statSync(folderOf(main)).mode & 0o077, 0);
  });

  it("is removed without touching the other, which has nothing to do", async () => {
    const apiServer = pidOf(daemonOf(main, "kube-apiserver"));
    const { summary } = await stack.up(program());
    assert.deepEqual(Object.keys(summary.resourceChanges).sort(), ["delete", "same"]);
    assert.deepEqual(tracesOf(spare), NO_TRACES);
    assert.equal(pidOf(daemonOf(main, "kube-apiserver")), apiServer);
    await untilWebAnswers();
  });

  it("refuses a version that cannot read its data", async () => {
    await assert.rejects(stack.preview(program({ version: "1.33" })), /version: the control plane is at 1\.34\.3/);
  });

  it("comes back with the same machines and pods after its processes and its bridge are gone", async () => {
    const before = await nodeUids();
    for (const pid of processesOf(main)) kill(pid);
    await eventually("all have ended", () => processesOf(main).length === 0);
    await removeNetwork(main);

    const again = await stack.up(program());
    assert.equal(again.outputs.kubeconfig.value, outputs.kubeconfig.value);
    assert.deepEqual(await nodeUids(), before);
    await untilWebAnswers();
  });

  it("has its pool restart a machine that died alone", async () => {
    const before = await nodeUids();
    const [machine] = allMachines(main);
    await stopReal(main, machine);
    await stack.up(program());
    assert.equal(stateOf(main, machine.name), "running");
    assert.deepEqual(await nodeUids(), before);
  });

  it("hands the running cluster to a second create of the same declaration", async () => {
    const before = await nodeUids();
    const { resources } = (await stack.stack.exportStack()).deployment;
    const { urn, id } = resources.find(({ type }) => type.endsWith(":ControlPlane"));
    await stack.up(program(), { replace: [urn] });
    assert.ok(!stack.stateText().includes(id));
    assert.deepEqual(await nodeUids(), before);
  });

  it("leaves no process, mount, link, route, cgroup or file on destroy", async () => {
    for (const found of Object.values(tracesOf(main))) assert.notEqual(found.length, 0);
    await stack.destroy();
    assert.deepEqual(tracesOf(main), NO_TRACES);
    assert.deepEqual(fs.readdirSync(path.join(stateFolder(), "clusters")), []);
  });
});
