const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { checkProvider, sampleRequest } = require("pulumi-muster/testing");
const { systemClock } = require("../../dist/support/clock");
const { Informer } = require("../../dist/kube/informer");
const { Nodes, Pods } = require("../../dist/kube/kinds");
const { upgradeKubelet } = require("../../dist/lifecycle/upgrade/inPlace");
const { eventually } = require("../support/eventually");
const { startLocalCluster } = require("../support/localCluster");
const { deployWeb, isReady, PORT, sendRequests } = require("../support/workload");
const { NO_TRACES, tracesOf } = require("./traces");

const SYSCTLS = ["vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops", "net/ipv4/ip_forward"];
const hostSettings = () =>
  [...SYSCTLS, "kernel/hostname"].map((name) => fs.readFileSync(`/proc/sys/${name}`, "utf8").trim());

describe("real local machines", () => {
  const { signal } = new AbortController();
  const taint = { key: "dedicated", value: "tests", effect: "PreferNoSchedule" };
  const awkward = '/var/lib/it\'s $(a) "folder"';
  let cluster, api, provider, settingsBefore, older, newer;

  const nodeOf = ({ name }) => api.get(Nodes, { name });
  const listed = async ({ owner }) => (await provider.list(owner, signal))[0];

  before(async () => {
    settingsBefore = hostSettings();
    cluster = await startLocalCluster();
    api = cluster.api;
    provider = cluster.provider();
    const kubelet = { config: { maxPods: 42 }, flags: { "pods-per-core": "0", "lock-file": awkward } };
    [older, newer] = await Promise.all([
      cluster.addMachine({
        name: "older",
        version: "1.33.4",
        placement: { zone: "west" },
        join: { labels: { team: "blue" }, taints: [taint], kubelet },
      }),
      cluster.addMachine({ name: "newer", version: "1.34" }),
    ]);
  });

  after(() => cluster?.stop());

  it("join at the requested version, with their labels, taints, zone, address and provider id", async () => {
    const { metadata, spec, status } = await nodeOf(older);
    assert.equal(status.nodeInfo.kubeletVersion, "v1.33.4");
    assert.match((await nodeOf(newer)).status.nodeInfo.kubeletVersion, /^v1\.34\.\d+$/);
    assert.equal(metadata.labels.team, "blue");
    assert.equal(metadata.labels["topology.kubernetes.io/zone"], "west");
    assert.deepEqual(
      spec.taints.find(({ key }) => key === taint.key),
      taint,
    );
    assert.equal(spec.providerID, older.providerId);
    assert.deepEqual([status.addresses.find(({ type }) => type === "InternalIP").address], older.addresses);
  });

  it("hand the kubelet its configuration, and its flags as they were written", async () => {
    assert.equal((await nodeOf(older)).status.capacity.pods, "42");
    const commandLine = await cluster.run("older", "cat /proc/$(cat /var/lib/muster/services/kubelet.pid)/cmdline");
    assert.ok(commandLine.split("\0").includes(`--lock-file=${awkward}`), commandLine);
  });

  it("run pods that the host and other machines' pods can reach, and whose logs can be read", async () => {
    await deployWeb(api, { replicas: 2, podSpec: { nodeName: "newer" } });
    const [{ metadata, status }] = (await api.list(Pods)).items;
    const url = `http://${status.podIP}:${PORT}`;
    assert.equal((await (await fetch(url)).text()).trim(), `hello from ${metadata.name}`);
    const client = { name: "client", namespace: "default" };
    const containers = [{ name: "wget", image: cluster.image, command: ["wget", "-qO-", url] }];
    await api.create(Pods, { metadata: client, spec: { nodeName: "older", restartPolicy: "Never", containers } });
    await eventually("the client has run", async () => (await api.get(Pods, client)).status.phase === "Succeeded");
    assert.equal((await api.podLog(client, 1)).trim(), `hello from ${metadata.name}`);
  });

  it("have no route out of their cluster", async () => {
    assert.equal(await cluster.run("older", "ip route show default"), "");
  });

  it("run a script on their own files, and cannot write the host's", async () => {
    const name = `muster-test-${cluster.record.id}`;
    const folders = ["/etc", "/opt", "/usr/local/bin", "/tmp", "/usr", "/usr/bin"];
    const script = `for folder in ${folders.join(" ")}; do touch $folder/${name} 2>/dev/null && echo $folder; done; uname -n`;
    const printed = await provider.run(older, script, signal);
    assert.deepEqual(printed.trim().split("\n"), ["/etc", "/opt", "/usr/local/bin", "/tmp", "older"]);
    assert.deepEqual(
      folders.filter((folder) => fs.existsSync(`${folder}/${name}`)),
      [],
    );
    assert.deepEqual(hostSettings(), settingsBefore);
  });

  it("report a script that fails, and end one that is stopped", async () => {
    await assert.rejects(provider.run(older, "echo broken >&2; exit 3", signal), /older ended with status 3: broken/);
    const stopping = new AbortController();
    const sleepers = async () => (await cluster.run("older", "busybox ps")).match(/sleep 4321/g)?.length;
    const running = provider.run(older, "sleep 4321", stopping.signal);
    await eventually("the script runs", sleepers);
    stopping.abort(new Error("stopped by the test"));
    await assert.rejects(running, /stopped by the test/);
    await eventually("the script has ended", async () => !(await sleepers()), 10_000);
  });

  it("are upgraded in place, through `run` and through a privileged pod", async () => {
    const third = await cluster.addMachine({ name: "third", version: "1.33.4" });
    const nodes = await new Informer(api, Nodes).start();
    const upgrade = { api, nodes, clock: systemClock, version: "1.34.3", timeoutMs: 120_000, signal };
    await Promise.all([
      upgradeKubelet({ ...upgrade, nodeName: "older", run: (script) => provider.run(older, script, signal) }),
      upgradeKubelet({ ...upgrade, nodeName: "third", image: cluster.image }),
    ]);
    for (const machine of [older, third])
      assert.equal((await nodeOf(machine)).status.nodeInfo.kubeletVersion, "v1.34.3");
    await provider.delete(third, signal);
  });

  it("get a kubelet that is not in the cache from the host", async () => {
    const folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-kubelet-"));
    const usualPath = process.env.PATH;
    try {
      fs.writeFileSync(path.join(folder, "kubelet"), "#!/bin/sh\necho Kubernetes v1.99.1\n", { mode: 0o755 });
      process.env.PATH = `${folder}:${usualPath}`;
      assert.equal(await provider.run(older, '"$(muster-kubelet-source 1.99)"', signal), "Kubernetes v1.99.1\n");
      await assert.rejects(provider.run(older, "muster-kubelet-source latest", signal), /expected a version/);
    } finally {
      process.env.PATH = usualPath;
      fs.rmSync(folder, { recursive: true });
    }
  });

  it("are stopped and unhealthy once their processes die, and serve again after a restart", async () => {
    const requests = await sendRequests(api);
    await cluster.powerOff("newer");
    const machine = await listed(newer);
    assert.equal(machine.state, "stopped");
    const health = await provider.onHealthCheck({ machine, signal }, async () => ({ status: "healthy" }));
    assert.deepEqual([health.status, health.reason], ["unhealthy", "ProcessesEnded"]);
    await assert.rejects(provider.run(machine, "true", signal), /newer is not running/);

    await provider.restart(machine, signal);
    assert.equal((await listed(newer)).state, "running");
    await eventually("its pods answer again", async () => {
      const [{ status }] = (await api.list(Pods, { labelSelector: "app=web" })).items;
      return (await fetch(`http://${status.podIP}:${PORT}`, { signal: AbortSignal.timeout(1000) })).ok;
    });
    // The client that the upgrade tests and the demo rely on must notice an outage.
    assert.notEqual((await requests.stop()).failed, 0);
  });

  it("say why a kubelet keeps exiting", async () => {
    const request = sampleRequest();
    request.join.kubelet = { flags: { bogus: "1" } };
    const promise = await provider.beginCreate(request, signal);
    const machine = await promise.wait(signal);
    const check = () => provider.onHealthCheck({ machine, signal }, async () => ({ status: "unhealthy" }));
    assert.match(await eventually("there is a message", async () => (await check()).message), /unknown flag: --bogus/);
    await promise.cleanup(signal);
  });

  it("join with the token of a second request, when the first one's is gone", async () => {
    const request = sampleRequest();
    await (await provider.beginCreate(request, signal)).wait(signal);
    const machine = await cluster.addMachine({ name: request.name, owner: request.owner });
    assert.ok(isReady(await nodeOf(machine)));
    await provider.delete(machine, signal);
  });

  it("pass the conformance suite", () => checkProvider({ provider: () => cluster.provider({ zones: ["a", "b"] }) }));

  it("leave nothing behind, one by one or with their cluster", async () => {
    const mentions = (text) => Object.values(tracesOf(cluster.record)).flat().join("\n").includes(text);
    const marks = ["-older", `via ${older.addresses[0]} `, `v${older.addresses[0].split(".")[3]}@`];
    assert.deepEqual(marks.filter(mentions), marks);
    await provider.delete(older, signal);
    assert.deepEqual(marks.filter(mentions), []);
    await cluster.stop();
    assert.deepEqual(tracesOf(cluster.record), NO_TRACES);
    assert.ok(!fs.existsSync(cluster.folder));
  });
});
