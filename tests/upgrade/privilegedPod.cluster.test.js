const assert = require("node:assert/strict");
const { systemClock } = require("../../dist/support/clock");
const { renderJoin } = require("../../dist/lifecycle/join/render");
const { connect } = require("../../dist/kube/api");
const { Informer } = require("../../dist/kube/informer");
const { defineKind, Nodes, Pods } = require("../../dist/kube/kinds");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { awaitOrders, deliver, prepareUpgrade, upgradeKubelet } = require("../../dist/lifecycle/upgrade/inPlace");
const { patchScript, readReport } = require("../../dist/lifecycle/upgrade/patchScript");
const { eventually } = require("../support/eventually");
const { startHosts } = require("../support/hosts");
const { isReady, startLocalCluster } = require("../support/localCluster");
const { kubeconfigUnder } = require("../support/rbac");
const { deployWeb } = require("../support/workload");
const { brokenKubelet, patchedKubelet } = require("./brokenKubelet");

describe("a stock Debian host that cloud-init joins, upgraded through a privileged pod", () => {
  const AWKWARD = `a b'c"d\\e$HOME$(touch /run/ran)%n;é`;
  // As unattended-upgrades does at first boot. It lets go only once apt is waiting for it.
  const HOLD_DPKG_LOCK = `cat >/run/hold.py <<END
import fcntl, os, time
lock = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
open("/run/held", "w")
while os.system("pgrep -f '^apt-get .* install'"): time.sleep(0.5)
time.sleep(1)
END
systemd-run -q python3 /run/hold.py
until [ -e /run/held ]; do sleep 0.1; done`;
  let cluster, api, hosts, host, nodes, join;

  before(async () => {
    cluster = await startLocalCluster();
    hosts = await startHosts(cluster);
    const kubeconfig = await kubeconfigUnder(cluster, "rbac.yaml", "rbac-in-place.yaml");
    api = connect(loadKubeconfig({ kubeconfig }), { signal: cluster.api.options.signal });
    nodes = await new Informer(api, Nodes).start();
    const after = ["systemctl is-active kubelet >/run/after"];
    // Long enough for the user data to be compressed.
    const before = [`${"# padding\n".repeat(2000)}! command -v containerd >/run/before`, HOLD_DPKG_LOCK];
    join = { kubelet: { ...hosts.join, before, after } };
    const { userData } = renderJoin({
      ...cluster,
      join,
      name: "stock",
      version: "1.33",
      token: await cluster.newToken(),
      labels: { "muster/machine": "stock" },
      taints: [{ key: "example.com/new", value: "yes", effect: "PreferNoSchedule" }],
      kubelet: { config: { ...hosts.kubelet.config, maxPods: 17 }, flags: { "provider-id": AWKWARD } },
    });
    host = await hosts.boot({ name: "stock", userData, stock: true });
    await eventually("the host has joined", () => isReady(node())).catch(async (error) => {
      throw new Error(`${error.message}\n${await host.logs()}`);
    });
    await deployWeb(cluster.api, { replicas: 1 });
  });
  after(async () => {
    await hosts?.stop();
    await cluster?.stop();
  });
  afterEach(async () => {
    const left = async (kind) => (await cluster.api.list(kind, { namespace: "kube-system" })).items;
    assert.deepEqual(await left(defineKind("batch/v1", "Job")), []);
    // A deleted pod stays until the Job controller takes its finalizer off. Waiting for that would also give the Job's
    // TTL the time to hide a missing clean-up.
    const undeleted = (await left(Pods)).filter(({ metadata }) => !metadata.deletionTimestamp);
    assert.deepEqual(undeleted, []);
  });

  const node = () => nodes.get("stock");
  const installed = () => host.exec("/proc/$(systemctl show -p MainPID --value kubelet)/exe --version");
  const upgrade = (version, options, action = upgradeKubelet) =>
    action({
      ...{ api, nodes, clock: systemClock, signal: cluster.api.options.signal, timeoutMs: 90_000 },
      ...{ nodeName: "stock", version, join, image: cluster.image, ...options },
    });

  it("has the newest patch, its labels, taints and kubelet settings, and no token left", async () => {
    const { metadata, spec, status } = node();
    assert.equal(status.nodeInfo.kubeletVersion, "v1.33.4");
    assert.equal(metadata.labels["muster/machine"], "stock");
    assert.ok(spec.taints.some(({ key, value }) => key === "example.com/new" && value === "yes"));
    assert.equal(status.capacity.pods, "17");
    assert.equal(spec.providerID, AWKWARD);
    assert.equal(await eventually("`after` has run", () => host.exec("cat /run/before /run/after")), "active");
    assert.equal(await host.exec("ls /run/ran /etc/kubernetes/bootstrap-kubelet.conf 2>/dev/null || true"), "");
  });

  it("changes nothing when the image is missing, or the download is missing or damaged", async () => {
    const before = await host.exec("pidof kubelet");
    await assert.rejects(upgrade("1.34.3", { image: "not/an:image:" }), /InvalidImageName.*rollout.inPlaceImage/s);
    await assert.rejects(upgrade("1.34.0"), /Kubernetes 1.34.0 does not exist at the mirror/);
    hosts.mirror.publish("1.34.1", "kubelet", () => brokenKubelet("1.34.1"), "0".repeat(64));
    await assert.rejects(upgrade("1.34.1"), /does not match its checksum/);
    assert.equal(await host.exec("pidof kubelet"), before);
  });

  it("refuses 1.38 on containerd 1.x, and a kubelet that has dropped one of its flags", async () => {
    await assert.rejects(upgrade("1.38.0", {}, prepareUpgrade), /needs containerd 2.0 or later/);
    hosts.mirror.publish("1.34.5", "kubelet", () => patchedKubelet("1.34.5", "provider-id"));
    await assert.rejects(upgrade("1.34.5", {}, prepareUpgrade), /does not accept .* unknown flag: --provider-id/);
  });

  it("puts the old kubelet back by itself when the run is stopped and the new one never reports", async () => {
    hosts.mirror.publish("1.34.2", "kubelet", () => brokenKubelet("1.34.2", "touch /run/started; exec sleep 1000"));
    const stopping = new AbortController();
    const outcome = upgrade("1.34.2", { timeoutMs: 8000, signal: stopping.signal });
    await eventually("the broken kubelet runs", () => host.exec("ls /run/started"));
    stopping.abort(new Error("stopped"));
    await assert.rejects(outcome, /^Error: stopped$/);
    await upgrade("1.33.4", {}, awaitOrders);
    await host.exec("flock --nonblock /var/lib/muster/upgrade/lock true");
    assert.equal(await installed(), "Kubernetes v1.33.4");
  });

  it("upgrades, with its pods left running, and a repeat restarts nothing", async () => {
    const pods = async () =>
      (await cluster.api.list(Pods, { namespace: "default" })).items.map(
        ({ status }) => status.containerStatuses[0].containerID,
      );
    const before = await pods();
    await upgrade("1.34.3");
    assert.equal(node().status.nodeInfo.kubeletVersion, "v1.34.3");
    assert.deepEqual(await pods(), before);
    const pid = await host.exec("pidof kubelet");
    await upgrade("1.34.3");
    assert.equal(await host.exec("pidof kubelet"), pid);
  });

  describe("a patch", () => {
    const send = (action, script, attempt, patienceSeconds = 60) => {
      const order = { action, patch: { script }, attempt, patienceSeconds, nodeName: "stock", version: "1.34.3" };
      return upgrade("1.34.3", {}, (delivery) => deliver(delivery, patchScript(order)));
    };

    it("fails with the script's last lines, and does not run it again when the order is repeated", async () => {
      const script = "echo run >>/root/failed; seq 100; false; echo not reached";
      for (let delivery = 0; delivery < 2; delivery++) {
        const { succeeded, log } = await send("run_patch", script, "first");
        assert.equal(succeeded, false);
        assert.match(log, /^81\n.*\n100\npatch.script ended with status 1$/s);
      }
      assert.equal(await host.exec("cat /root/failed"), "run");
      assert.match((await send("run_patch", "sleep 100", "second", 1)).log, /did not end within rollout.joinTimeout/);
    });

    it("reboots once, however often it is ordered to", async () => {
      const script = `echo run >>/root/patched\n${"# '$(padding)'\n".repeat(4250)}`;
      const { boot, patchedIn } = readReport((await send("run_patch", script, "third")).log);
      assert.deepEqual([patchedIn, node().status.nodeInfo.bootID], [boot, boot]);
      await send("reboot_once", script, "third");
      await eventually("its Node reports another boot", () => node().status.nodeInfo.bootID !== boot);
      await send("run_patch", script, "fourth");
      const after = readReport((await send("reboot_once", script, "fourth")).log);
      assert.deepEqual([after.boot, after.rebootedFrom], [node().status.nodeInfo.bootID, boot]);
      assert.equal(await host.exec("cat /root/patched; systemctl list-timers --all --no-legend 'run-*'"), "run");
    });
  });
});
