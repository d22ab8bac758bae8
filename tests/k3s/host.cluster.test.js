const assert = require("node:assert/strict");
const muster = require("pulumi-muster");
const { defineKind, Nodes, Pods, Secrets, uidOf } = require("../../dist/kube/kinds");
const { drivePool } = require("../pool/driver");
const { newStack } = require("../support/engine");
const { eventually } = require("../support/eventually");
const { startHosts } = require("../support/hosts");
const { isReady, startLocalCluster } = require("../support/localCluster");
const { kubeconfigUnder } = require("../support/rbac");
const { ARCHITECTURE, passwordRef, releaseFiles, startSupervisor } = require("./standIns");

const AGENT_PASSWORD = "s3cret'$(agent):password";

describe("stand-ins for k3s and RKE2 on an SSH host, with the documented RBAC", function () {
  this.bail(true);
  let cluster, kubeconfig, hosts, host, k3s, rke2, stack;

  before(async () => {
    cluster = await startLocalCluster();
    kubeconfig = await kubeconfigUnder(cluster, "rbac.yaml");
    hosts = await startHosts(cluster);
    host = await hosts.boot({ name: "a" });
    k3s = await startSupervisor(cluster, { program: "k3s" });
    rke2 = await startSupervisor(cluster, { program: "rke2", port: 9345, agentPassword: AGENT_PASSWORD });
    // The stand-ins' containerd needs a real disk.
    await host.exec(`systemctl -q disable --now containerd
      curl -fsSo /opt/kubelet ${hosts.mirror.url}/v1.34.3/bin/linux/${ARCHITECTURE}/kubelet; chmod +x /opt/kubelet
      mkdir -p /var/lib/containerd/rancher /var/lib/rancher; mount --bind /var/lib/containerd/rancher /var/lib/rancher
      for program in k3s rke2; do
        mkdir -p /var/lib/rancher/$program/agent/images /etc/systemd/system/$program-agent.service.d
        cp /opt/busybox.tar /var/lib/rancher/$program/agent/images
        printf '[Service]\\nRestartSec=100ms\\n' >/etc/systemd/system/$program-agent.service.d/quick.conf
      done`);
  });
  after(async () => {
    stack?.remove();
    for (const supervisor of [k3s, rke2]) supervisor?.stop();
    await hosts?.stop();
    await cluster?.stop();
  });

  function publish(version, faults) {
    for (const [name, content] of Object.entries(releaseFiles(version, faults))) {
      hosts.mirror.serve(`/${encodeURIComponent(version)}/${name}`, content);
    }
  }

  const argsFor = (method, version, settings, others) => ({
    kubeconfig,
    size: 1,
    version,
    machine: { ssh: { hosts: [host.entry], privateKey: hosts.privateKey } },
    join: { [method]: { mirror: hosts.mirror.url, config: { "pause-image": cluster.image }, ...settings } },
    kubelet: { config: { ...hosts.kubelet.config, podsPerCore: 1000 }, flags: { "max-pods": 17 } },
    labels: { tier: "web" },
    taints: [{ key: "dedicated", value: "web", effect: "NoSchedule" }],
    rollout: { strategy: "inPlace", joinTimeout: "1m" },
    ...others,
  });

  const node = () => cluster.api.get(Nodes, { name: "a" });
  const sleepers = () => host.exec("pgrep -f '^sleep 86400$' || true");

  async function expectServing(version) {
    const found = await node();
    const { nodeInfo, capacity } = found.status;
    assert.deepEqual([nodeInfo.kubeletVersion, capacity.pods, isReady(found)], [version, "17", true]);
    assert.deepEqual(found.spec.taints, [{ key: "dedicated", value: "web", effect: "NoSchedule" }]);
  }

  async function expectReset(program) {
    assert.equal(await node(), undefined);
    const traces = await host.exec(`pgrep -l 'kubelet|containerd|${program}|sleep' || true; ip netns
      grep -E ' (/run/k3s|/var/lib/kubelet/)' /proc/mounts || true
      systemctl is-enabled ${program}-agent | grep -vx disabled || true
      cd /var/lib/rancher/${program}/agent
      find . /etc/rancher/${program} /var/lib/kubelet /var/lib/muster -type f -size +0 | sort`);
    const kept = ["etc/containerd/config.toml", `etc/kubelet.conf.d/00-${program}-defaults.conf`, "images/busybox.tar"];
    assert.equal(traces, kept.map((file) => `./${file}`).join("\n"));
  }

  describe("k3s", () => {
    const pool = drivePool();
    const up = (version, settings, others) =>
      pool.up(argsFor("k3s", version, { server: k3s.url, ...settings }, others));
    let running;

    it("quotes the agent's log when it cannot join", async () => {
      publish("v1.34.3+k3s1");
      await assert.rejects(up("v1.34.3+k3s1", { agentToken: "wrong" }), /401: Unauthorized.*k3s-agent keeps exiting/s);
      assert.equal(pool.id, undefined);
    });

    it("joins with a bootstrap token, under a name that the server knows with another password", async () => {
      await cluster.api.create(Secrets, { metadata: passwordRef("k3s", "a"), stringData: { hash: "earlier" } });
      await up("v1.34.3+k3s1");
      await expectServing("v1.34.3+k3s1");
      assert.deepEqual(k3s.admitted, ["bootstrap token"]);
      assert.deepEqual((await cluster.api.list(Secrets, { labelSelector: "muster/pool" })).items, []);

      const labels = { app: "daemon" };
      const container = { name: "main", image: cluster.image, command: ["sh", "-c", "sleep 86400 & wait"] };
      const spec = { containers: [container], tolerations: [{ operator: "Exists" }], hostPID: true };
      await cluster.api.create(defineKind("apps/v1", "DaemonSet"), {
        metadata: { name: "daemon", namespace: "default" },
        spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
      });
      running = await eventually("a pod runs", sleepers);
    });

    it("restarts nothing for a release that is missing or damaged", async () => {
      publish("v1.34.3+k3s8", { damaged: true });
      await assert.rejects(up("v1.34.3+k3s8"), /k3s does not match its checksum|k3s-arm64 does not match/);
      await assert.rejects(up("v1.34.3+k3s9"), /k3s v1.34.3\+k3s9 does not exist at the mirror/);
      await assert.rejects(up("v1.34.3+k3s9", {}, { rollout: {} }), /No Node was drained.*does not exist/s);
      assert.equal(k3s.admitted.length, 1);
    });

    it("upgrades in place to another release of the same Kubernetes, with no token and its pod running", async () => {
      const before = uidOf(await node());
      publish("v1.34.3+k3s2");
      await up("v1.34.3+k3s2", {}, { labels: { tier: "api" } });
      await expectServing("v1.34.3+k3s2");
      assert.deepEqual(k3s.admitted, ["bootstrap token", "certificate"]);
      assert.deepEqual([uidOf(await node()), (await node()).metadata.labels.tier], [before, "api"]);
      assert.equal(await sleepers(), running);
    });

    it("puts the old program back when the new one does not start", async () => {
      publish("v1.34.3+k3s3", { broken: true });
      await assert.rejects(up("v1.34.3+k3s3"), /broken on purpose.*k3s 1.34.3\+k3s2 is back/s);
      await expectServing("v1.34.3+k3s2");
      assert.equal(await sleepers(), running);
    });

    it("resets the host, and keeps the data of local volumes", async () => {
      await host.exec("mkdir /var/lib/rancher/k3s/storage; echo data >/var/lib/rancher/k3s/storage/file");
      await pool.destroy();
      await expectReset("k3s");
      assert.equal(await host.exec("cat /var/lib/rancher/k3s/storage/file"), "data");
      await cluster.api.delete(defineKind("apps/v1", "DaemonSet"), { namespace: "default", name: "daemon" });
      for (const { metadata } of (await cluster.api.list(Pods)).items) {
        await cluster.api.delete(Pods, { namespace: "default", name: metadata.name }, { gracePeriodSeconds: 0 });
      }
    });
  });

  describe("RKE2, through the engine", () => {
    const up = (version) =>
      stack.up(async () => {
        new muster.NodePool("workers", argsFor("rke2", version, { agentToken: `${AGENT_PASSWORD}\n` }));
      });

    it("joins at port 9345 with an agent token, which stays out of the output and the plain state", async () => {
      publish("v1.34.3+rke2r1");
      stack = await newStack();
      const { stdout } = await up("1.34.3");
      await expectServing("v1.34.3+rke2r1");
      assert.deepEqual(rke2.admitted, ["agent token"]);
      assert.doesNotMatch(stdout + stack.stateText(), /s3cret/);
      assert.equal(
        await host.exec(
          "find /etc /var/lib/muster /run -xdev -type f -exec grep -ls 's3cre[t]' {} + | xargs stat -c '%a %n'",
        ),
        "600 /etc/rancher/rke2/muster-token",
      );
    });

    it("upgrades in place", async () => {
      publish("v1.34.3+rke2r2");
      await up("v1.34.3+rke2r2");
      await expectServing("v1.34.3+rke2r2");
    });

    it("resets the host", async () => {
      await stack.destroy();
      await expectReset("rke2");
    });
  });
});
