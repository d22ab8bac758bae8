const assert = require("node:assert/strict");
const path = require("node:path");
const { NodePool } = require("pulumi-muster");
const { Budgets, nameOf, Nodes, Pods } = require("../../dist/kube/kinds");
const { newStack } = require("../support/engine");
const { startKubeProxy } = require("../support/kubeProxy");
const { startLocalCluster } = require("../support/localCluster");
const { kubeconfigUnder } = require("../support/rbac");
const { deployWeb, isReady, untilAvailable } = require("../support/workload");

// These share one cluster and one pool, which has default settings and the permissions of the first release.
describe("a Service whose pods have no PodDisruptionBudget, called through kube-proxy", function () {
  this.bail(true);
  const BAD_DOMAIN = "broken.test";
  let cluster, stack, proxy, kubeconfig;

  const up = (args) =>
    stack.up(async () => {
      new NodePool("workers", { kubeconfig, size: 2, version: "1.34.3", machine: { local: {} }, ...args });
    });
  const nodes = async () => (await cluster.api.list(Nodes, { labelSelector: "muster/pool" })).items;
  const pods = async () => (await cluster.api.list(Pods, { labelSelector: "app=web" })).items;

  /** Resolves to how many pods answered. */
  async function withoutFailedRequests(work) {
    const client = await proxy.sendRequests("web");
    let tally;
    try {
      await work();
    } finally {
      tally = await client.stop();
    }
    assert.deepEqual(tally.failures, []);
    assert.ok(tally.sent > 100, `only ${tally.sent} requests were sent`);
    return tally.pods;
  }

  before(async () => {
    cluster = await startLocalCluster();
    kubeconfig = await kubeconfigUnder(cluster, path.join(__dirname, "format1-rbac.yaml"));
    stack = await newStack();
    [proxy] = await Promise.all([startKubeProxy(cluster), up({ version: "1.33.4" })]);
    // Both replicas begin on one Node, and start more slowly than they stop. Evicted together, they would leave a gap.
    const [first, second] = await nodes();
    const cordon = (unschedulable) => cluster.api.patch(Nodes, { name: nameOf(second) }, { spec: { unschedulable } });
    await cordon(true);
    const prelude = `! grep -q ${BAD_DOMAIN} /etc/resolv.conf || exit 7; sleep 5`;
    await deployWeb(cluster.api, { replicas: 2, budget: null, prelude, stopSeconds: 4 });
    await cordon(null);
    assert.deepEqual(
      (await pods()).map(({ spec }) => spec.nodeName),
      [nameOf(first), nameOf(first)],
    );
    assert.deepEqual((await cluster.api.list(Budgets)).items, []);
  });
  after(async () => {
    proxy?.stop();
    await cluster?.stop();
    stack?.remove();
  });

  it("drops no request in an upgrade", async () => {
    const answered = await withoutFailedRequests(() => up());
    assert.deepEqual(
      (await nodes()).map(({ status }) => status.nodeInfo.kubeletVersion.slice(0, 7)),
      ["v1.34.3", "v1.34.3"],
    );
    assert.equal((await pods()).filter(isReady).length, 2);
    assert.ok(answered >= 3, `only ${answered} pods answered`);
  });

  it("keeps serving, and fails the run, on a template where its pods cannot start", async () => {
    const used = (await pods()).map(({ spec }) => spec.nodeName);
    const kubelet = { config: { clusterDomain: BAD_DOMAIN, clusterDNS: [cluster.gateway] } };
    await withoutFailedRequests(async () => {
      await assert.rejects(
        up({ kubelet, drain: { timeout: "20s" } }),
        /default\/web.*(CrashLoopBackOff|exit\w* (with )?(code )?7)/s,
      );
      await untilAvailable(cluster.api);
    });
    const left = await nodes();
    assert.deepEqual(
      left.map((node) => [isReady(node), node.spec.unschedulable]),
      Array(left.length).fill([true, undefined]),
    );
    assert.deepEqual(
      used.filter((name) => !left.map(nameOf).includes(name)),
      [],
      "every Node that had a pod is kept",
    );
  });
});
