const assert = require("node:assert/strict");
const muster = require("pulumi-muster");
const { parseInputs } = require("../../dist/inputs/parse");
const { Nodes, nameOf, Pods, refOf, uidOf } = require("../../dist/lifecycle/kube/kinds");
const { createProvider } = require("../../dist/providers/ssh");
const { sshSettings } = require("../../dist/providers/ssh/settings");
const { newStack } = require("../support/engine");
const { eventually } = require("../support/eventually");
const { startHosts } = require("../support/hosts");
const { isReady, startLocalCluster } = require("../support/localCluster");
const { deployWeb, sendRequests, untilAvailable } = require("../support/workload");
const { brokenKubelet } = require("./brokenKubelet");

describe("a pool of SSH hosts, through the engine", function () {
  this.bail(true);
  let cluster, hosts, stack, a, b, spare;

  before(async () => {
    cluster = await startLocalCluster();
    hosts = await startHosts(cluster);
    [a, b, spare] = await Promise.all(["a", "b", "spare"].map((name) => hosts.boot({ name })));
    stack = await newStack();
  });
  after(async () => {
    stack?.remove();
    await hosts?.stop();
    await cluster?.stop();
  });

  const up = (version, list = [a, b, spare]) =>
    stack.up(async () => {
      new muster.NodePool("workers", {
        kubeconfig: cluster.kubeconfig,
        size: 2,
        version,
        machine: { ssh: { hosts: list.map(({ entry }) => entry), privateKey: hosts.privateKey } },
        join: { kubeadm: hosts.kubeadmJoin },
        kubelet: { config: { ...hosts.kubelet.config, maxPods: 17 } },
        rollout: { strategy: "inPlace", joinTimeout: "2m" },
      });
    });

  const nodes = async () => (await cluster.api.list(Nodes)).items;
  const podsOf = async () => (await cluster.api.list(Pods, { namespace: "default" })).items.map(uidOf);

  async function expectServing(names, version) {
    const found = (await nodes()).map((node) => {
      const { spec, status } = node;
      return [nameOf(node), status.nodeInfo.kubeletVersion, status.capacity.pods, isReady(node), !spec.unschedulable];
    });
    assert.deepEqual(
      found,
      names.map((name) => [name, `v${version}`, "17", true, true]),
    );
  }

  async function withoutFailedRequests(work) {
    await untilAvailable(cluster.api);
    const load = await sendRequests(cluster.api);
    await work().catch((error) => load.stop().then(() => Promise.reject(error)));
    const { sent, failures } = await load.stop();
    assert.deepEqual(failures, []);
    assert.ok(sent > 100, `only ${sent} requests were sent`);
  }

  // The drains leave every pod on one host, and a kubelet that restarts reports its pods as not Ready for a moment.
  async function spreadPods() {
    const list = async () => (await cluster.api.list(Pods, { namespace: "default" })).items;
    for (const pod of (await list()).slice(0, 2)) await cluster.api.delete(Pods, refOf(pod));
    await eventually("four Ready pods are on two hosts", async () => {
      const pods = await list();
      return pods.length === 4 && pods.every(isReady) && new Set(pods.map(({ spec }) => spec.nodeName)).size === 2;
    });
  }

  const tracesOn = (host) =>
    host.exec(`pgrep -l 'kubelet|httpd|containerd-shim' || true; ctr -n k8s.io containers list -q; ip netns
      find /var/lib/kubelet /var/lib/muster /etc/kubernetes /etc/systemd/system/kubelet* -type f 2>/dev/null || true`);

  it("joins by kubeadm, and keeps the key out of plain state", async () => {
    const { stdout } = await up("1.33.4");
    await expectServing(["a", "b"], "1.33.4");
    assert.equal(await a.exec("kubeadm version -o short"), "v1.34.3");
    assert.ok(!(stdout + stack.stateText()).includes(hosts.privateKey.split("\n")[1]));
    await deployWeb(cluster.api);
  });

  it("upgrades in place from 1.33.4 to 1.34.3 with no failed request", async () => {
    const [before, pods] = [(await nodes()).map(uidOf), await podsOf()];
    await withoutFailedRequests(() => up("1.34.3"));
    await expectServing(["a", "b"], "1.34.3");
    assert.deepEqual((await nodes()).map(uidOf), before);
    assert.deepEqual(
      (await podsOf()).filter((uid) => pods.includes(uid)),
      [],
      "a minor version drains",
    );
  });

  it("rolls back a broken kubelet, with its pods left running", async () => {
    hosts.mirror.publish("1.34.4", "kubelet", () => brokenKubelet("1.34.4"));
    await spreadPods();
    const pods = await podsOf();
    await withoutFailedRequests(() => assert.rejects(up("1.34.4"), /broken on purpose.*kubelet 1.34.3 is back/s));
    await expectServing(["a", "b"], "1.34.3");
    assert.deepEqual(await podsOf(), pods);
    assert.equal(
      hosts.mirror.requests.filter((url) => /v1.34.4.*kubelet$/.test(url)).length,
      1,
      "it stops at one host",
    );
  });

  it("does not take a host for dead while its kubelet is heard from", async () => {
    const settings = parseInputs(sshSettings, { hosts: [{ ...b.entry, port: 23 }], privateKey: hosts.privateKey });
    const removal = createProvider(settings, cluster.environment).delete(
      { name: "b", owner: "any" },
      cluster.api.options.signal,
    );
    await assert.rejects(removal, /cannot be reached.*Its kubelet is alive/);
  });

  it("drains and resets a host that is taken off the list, and uses the spare", async () => {
    assert.notEqual(await tracesOn(a), "");
    await withoutFailedRequests(() => up("1.34.3", [b, spare]));
    await expectServing(["b", "spare"], "1.34.3");
    assert.equal(await tracesOn(a), "");
  });

  it("resets its hosts on destroy", async () => {
    await stack.destroy();
    assert.deepEqual(await nodes(), []);
    assert.deepEqual(await Promise.all([b, spare].map(tracesOn)), ["", ""]);
  });
});
