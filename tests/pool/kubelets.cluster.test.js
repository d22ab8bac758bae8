const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { NodePool } = require("pulumi-muster");
const { Deployments, Nodes, Pods, Secrets } = require("../../dist/kube/kinds");
const { newStack } = require("../support/engine");
const { eventually } = require("../support/eventually");
const { startLocalCluster } = require("../support/localCluster");
const { deployWeb, isReady, sendRequests } = require("../support/workload");
const { addBudget, addWorkload } = require("./pods");

const childrenOf = (pid, pattern) =>
  execFileSync("pgrep", ["-P", `${pid}`, "-f", pattern], { encoding: "utf8" })
    .trim()
    .split("\n")
    .map(Number);
const isRunning = (pid) => {
  try {
    return !execFileSync("ps", ["-o", "stat=", "-p", `${pid}`], { encoding: "utf8" }).startsWith("Z");
  } catch {
    return false;
  }
};

// These share one cluster and one pool, and each goes on from the one before.
describe("a pool of real kubelets, through the real engine", function () {
  this.bail(true);
  let cluster, stack, scope;
  const program = (args) => async () => {
    const { kubeconfig } = cluster;
    const settings = {
      kubeconfig,
      size: 2,
      version: "1.34.3",
      machine: { local: {} },
      health: { unhealthyAfter: "1s" },
    };
    return { machines: new NodePool("workers", { ...settings, ...args }).machines };
  };
  const nodes = async () => (await cluster.api.list(Nodes)).items;
  const names = async () => (await nodes()).map(({ metadata }) => metadata.name);
  const cordoned = async () => (await nodes()).filter(({ spec }) => spec.unschedulable);
  async function assertExactly(size, version) {
    const all = await nodes();
    assert.deepEqual(
      all.map((node) => [isReady(node), node.status.nodeInfo.kubeletVersion.slice(1, 7)]),
      Array(size).fill([true, version]),
    );
    const machines = await cluster.provider().list(all[0].metadata.labels["muster/pool"], cluster.api.options.signal);
    assert.deepEqual(machines.map(({ name }) => name).sort(), await names());
    assert.deepEqual((await cluster.api.list(Secrets, { labelSelector: "muster/pool" })).items, []);
    assert.deepEqual(await cordoned(), []);
  }
  /** Kills the CLI once `when` holds, and waits until the provider process has noticed and gone. */
  async function killDuring(up, when) {
    const run = stack.up(up).then(
      () => assert.fail("the run ended before it was killed"),
      () => {},
    );
    await eventually("the moment has come", when);
    const [cli] = childrenOf(process.pid, "^pulumi up");
    const [provider] = childrenOf(cli, "dynamic-provider");
    process.kill(cli, "SIGKILL");
    await eventually("the provider process has stopped", () => !isRunning(provider));
    await run;
    await stack.stack.cancel();
  }

  before(async () => {
    cluster = await startLocalCluster({
      controllerManagerFlags: ["--node-monitor-grace-period=20s", "--node-monitor-period=1s"],
    });
    scope = { api: cluster.api, namespace: "default" };
    stack = await newStack();
  });
  after(async () => {
    await cluster?.stop();
    stack?.remove();
  });

  it("ends with exactly its size after the CLI is killed during the first create", async () => {
    const first = program({ version: "1.33.4" });
    await killDuring(first, async () => (await nodes()).length > 0);
    const begun = await names();
    await stack.up(first);
    await assertExactly(2, "1.33.4");
    assert.deepEqual(
      (await names()).filter((name) => begun.includes(name)),
      begun,
    );
  });

  it("serves every request through an upgrade whose CLI is killed during a drain, a single replica's too", async () => {
    await Promise.all([
      deployWeb(cluster.api, { name: "web", replicas: 4 }),
      deployWeb(cluster.api, { name: "single", replicas: 1, budget: { minAvailable: 1 } }),
    ]);
    const clients = await Promise.all(
      ["web", "single"].map((name) => sendRequests(cluster.api, { name, perSecond: 20 })),
    );
    const upgrade = program({ drain: { startReplacementFirst: true } });
    let tallies;
    try {
      await killDuring(upgrade, async () => (await cordoned()).length > 0);
      assert.deepEqual(await cordoned(), []);
      assert.deepEqual((await cluster.api.list(Pods, { labelSelector: "muster/displaced" })).items, []);
      await stack.up(upgrade);
    } finally {
      tallies = await Promise.all(clients.map((client) => client.stop()));
    }
    await assertExactly(2, "1.34.3");
    for (const { sent, failures, pods } of tallies) {
      assert.deepEqual(failures, []);
      assert.ok(sent > 100 && pods > 1, `${sent} requests reached ${pods} pods`);
    }
    for (const name of ["web", "single"]) await cluster.api.delete(Deployments, { namespace: "default", name });
  });

  it("points to unhealthyPodEvictionPolicy when two crash-looping replicas block a drain", async () => {
    const [name] = await names();
    const containers = [
      { name: "main", image: cluster.image, command: ["false"], readinessProbe: { exec: { command: ["false"] } } },
    ];
    await addWorkload(scope, "Deployment", "crashing", {
      replicas: 2,
      ready: 0,
      podSpec: { containers, nodeSelector: { "kubernetes.io/hostname": name } },
    });
    await addBudget(scope, "crashing", "crashing", { maxUnavailable: 1 });
    await eventually("both have crashed", async () => {
      const { items } = await cluster.api.list(Pods, { labelSelector: "app=crashing" });
      return items.filter(({ status }) => status.containerStatuses?.[0].restartCount > 0).length === 2;
    });
    await cluster.api.patch(Nodes, { name }, { metadata: { annotations: { "muster/replace": "true" } } });
    await assert.rejects(
      stack.up(program({ size: 1, drain: { timeout: "2s" } })),
      /PodDisruptionBudget default\/crashing allows no disruption.*set unhealthyPodEvictionPolicy to AlwaysAllow/,
    );
    await cluster.api.patch(Nodes, { name }, { metadata: { annotations: { "muster/replace": null } } });
    await cluster.api.delete(Deployments, { namespace: "default", name: "crashing" });
  });

  it("deletes nothing when three of four Nodes go silent, and repairs a killed kubelet with a plain up", async () => {
    const four = program({ size: 4 });
    await stack.up(four);
    const before = await names();
    const [killed, ...frozen] = before.slice(0, 3);
    const untilReady = (count) =>
      eventually(`${count} are Ready`, async () => (await nodes()).filter(isReady).length === count);
    await Promise.all([cluster.killKubelet(killed), ...frozen.map(cluster.freezeKubelet)]);
    await untilReady(1);
    await eventually("repair holds off", async () =>
      /Repair is paused, since 3 running machines/.test((await stack.up(four)).stdout),
    );
    assert.deepEqual(await names(), before);
    assert.equal((await nodes()).filter(isReady).length, 1);

    await Promise.all(frozen.map(cluster.thawKubelet));
    await untilReady(3);
    assert.match((await stack.up(four)).stdout, new RegExp(`Restarted ${killed} .*and it recovered`));
    await assertExactly(4, "1.34.3");
    await stack.destroy();
    assert.deepEqual(await names(), []);
  });
});
