const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { promisify } = require("node:util");
const { checkProvider, sampleRequest } = require("pulumi-muster/testing");
const { defineKind, Nodes, Pods } = require("../../dist/kube/kinds");
const { startCluster, whatIsDown } = require("../../dist/providers/local/localCluster");
const { controlPlanePrograms, stopControlPlane } = require("../../dist/providers/local/cluster/controlPlane");
const { forgetMachine } = require("../../dist/providers/local/machine/record");
const { kwokProgram } = require("../../dist/providers/local/simulation/kwok");
const { stopSimulators } = require("../../dist/providers/local/simulation/simulator");
const { eventually } = require("../support/eventually");
const { startLocalCluster } = require("../support/localCluster");
const { isReady } = require("../support/workload");
const { processesOf } = require("./traces");

const Jobs = defineKind("batch/v1", "Job");
const { signal } = new AbortController();

describe("simulated machines", () => {
  const instant = { simulated: {} };
  const containers = [{ name: "main", image: "none" }];
  let cluster, api;

  async function startPod(name, nodeName) {
    const ref = { name, namespace: "default" };
    await api.create(Pods, { metadata: ref, spec: { nodeName, containers } });
    return ref;
  }
  const untilReady = (kind, ref) => eventually(`${ref.name} is Ready`, async () => isReady(await api.get(kind, ref)));

  before(async () => {
    cluster = await startLocalCluster({ simulated: true });
    api = cluster.api;
  });

  after(() => cluster?.stop());

  it("register with the requested version, labels, taints, zone and pod limit", async () => {
    const taint = { key: "dedicated", value: "tests", effect: "PreferNoSchedule" };
    const join = { labels: { team: "blue" }, taints: [taint], kubelet: { config: { maxPods: 42 } } };
    const placement = { zone: "west" };
    const machine = await cluster.addMachine({ name: "quick", local: instant, version: "1.33.4", placement, join });
    const { metadata, spec, status } = await api.get(Nodes, { name: "quick" });
    assert.equal(status.nodeInfo.kubeletVersion, "v1.33.4");
    assert.equal(status.allocatable.pods, "42");
    assert.deepEqual([metadata.labels.team, metadata.labels["topology.kubernetes.io/zone"]], ["blue", "west"]);
    assert.deepEqual(
      spec.taints.find(({ key }) => key === taint.key),
      taint,
    );
    assert.equal(spec.providerID, machine.providerId);
  });

  it("take at least their own delays, beside machines with others", async () => {
    const lasts = async (work) => {
      const startedAt = Date.now();
      await work();
      assert.ok(Date.now() - startedAt >= 1000);
    };
    const local = { simulated: { boot: "1s", podStart: "1s", podStop: "1s" } };
    await lasts(() => cluster.addMachine({ name: "slow", local }));
    const ref = { name: "slow", namespace: "default" };
    await lasts(async () => untilReady(Pods, await startPod("slow", "slow")));
    await lasts(async () => {
      await api.delete(Pods, ref);
      await eventually("the pod is gone", async () => !(await api.get(Pods, ref)));
    });
  });

  it("are not Ready while they boot, and a pod does not start before its time", async () => {
    const provider = cluster.provider({ simulated: { boot: "1h" } });
    const request = sampleRequest();
    const promise = await provider.beginCreate(request, signal);
    await cluster.addMachine({ name: "sluggish", local: { simulated: { podStart: "1h" } } });
    const waiting = await startPod("waiting", "sluggish");
    await untilReady(Pods, await startPod("prompt", "quick"));
    assert.ok(!isReady(await api.get(Pods, waiting)));
    assert.ok(!isReady(await api.get(Nodes, { name: request.name })));
    assert.equal((await provider.list(request.owner, signal))[0].state, "creating");
    await promise.cleanup(signal);
    assert.equal(await api.get(Nodes, { name: request.name }), undefined);
  });

  it("complete Jobs", async () => {
    const metadata = { name: "job", namespace: "default" };
    const template = { spec: { nodeName: "quick", restartPolicy: "Never", containers } };
    await api.create(Jobs, { metadata, spec: { template } });
    await eventually("the Job has succeeded", async () => (await api.get(Jobs, metadata)).status.succeeded === 1);
  });

  it("share their kwok with Nodes that other tools make", async () => {
    await api.create(Nodes, { metadata: { name: "foreign", annotations: { "kwok.x-k8s.io/node": "fake" } } });
    await untilReady(Nodes, { name: "foreign" });
    await untilReady(Pods, await startPod("foreign", "foreign"));
    await assert.rejects(cluster.addMachine({ name: "foreign", local: instant }), /already has a Node named foreign/);
    await cluster.provider(instant).delete({ name: "foreign", owner: "any" }, signal);
    assert.ok(await api.get(Nodes, { name: "foreign" }));
  });

  it("adopt or remove the Node of a create that was cut short", async () => {
    const first = await cluster.addMachine({ local: instant });
    forgetMachine(cluster.record, first.name);
    await cluster.addMachine({ local: instant, name: first.name, owner: first.owner });
    forgetMachine(cluster.record, first.name);
    await cluster.provider(instant).delete(first, signal);
    assert.equal(await api.get(Nodes, { name: first.name }), undefined);
  });

  it("carry on once their cluster has been started again", async () => {
    await stopSimulators(cluster.record);
    assert.deepEqual(await whatIsDown(cluster.record), ["kwok"]);
    const pod = await startPod("later", "quick");
    await stopControlPlane(cluster.record);
    const sockets = fs.readdirSync(cluster.folder).filter((name) => name.includes(".sock"));
    await startCluster(cluster.record, signal);
    assert.deepEqual(sockets, [], "etcd was killed, which can lose its last writes");
    assert.ok(await api.get(Pods, pod), "the pod was lost in the restart");
    await untilReady(Pods, pod);
  });

  it("start every pod that was bound while their kwok was down", async () => {
    const names = Array.from({ length: 20 }, (_, index) => `many-${index}`);
    await Promise.all(names.map((name) => cluster.addMachine({ name, local: instant })));
    await stopSimulators(cluster.record);
    // kwok reads both in order of name, so it meets the first pods before their Nodes.
    const pods = await Promise.all(names.toReversed().map((node, index) => startPod(`bound-${100 + index}`, node)));
    await startCluster(cluster.record, signal);
    await Promise.all(pods.map((pod) => untilReady(Pods, pod)));
  });

  it("pass the conformance suite, a hundred at a time and with no process of their own", async () => {
    const before = processesOf(cluster.record).sort();
    await checkProvider({ provider: () => cluster.provider({ ...instant, zones: ["a", "b"] }), machines: 100 });
    assert.deepEqual(processesOf(cluster.record).sort(), before);
  });

  it("are the only kind that a simulated cluster takes", async () => {
    await assert.rejects(cluster.provider().describe(signal), /needs `machine.local.simulated`/);
  });

  it("keep zones and unset delays out of the template", async () => {
    const traits = await cluster.provider({ simulated: { boot: "5s" }, zones: ["a", 2] }).describe(signal);
    assert.deepEqual(traits.template, { simulated: { boot: 5000 } });
    assert.deepEqual(traits.placements, [{ zone: "a" }, { zone: "2" }]);
  });

  it("refuse a name that is no DNS label", async () => {
    const request = sampleRequest({ name: "../cluster" });
    await assert.rejects(cluster.provider(instant).beginCreate(request, signal), /expected a DNS label/);
  });
});

describe("a simulated cluster", () => {
  it("runs for a user who is not root, from programs on PATH, and listens on loopback only", async () => {
    const folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-user-"));
    try {
      fs.chmodSync(folder, 0o777);
      const programs = { ...(await controlPlanePrograms("1.34.3", signal)), kwok: await kwokProgram(signal) };
      for (const [name, source] of Object.entries(programs)) fs.copyFileSync(source, path.join(folder, name));
      const env = { PATH: `${folder}:/usr/bin:/bin`, HOME: folder };
      const script = path.join(__dirname, "unprivileged.js");
      const seen = JSON.parse((await promisify(execFile)(process.execPath, [script], { env })).stdout);
      assert.notEqual(seen.uid, 0);
      assert.match(seen.refusal, /Real kubelets need root \(this is user \d+\).*`simulated: true`/);
      assert.equal(seen.available, 2);
      assert.deepEqual(seen.listening, [new URL(seen.server).host]);
      assert.match(seen.server, /^https:\/\/127\.0\.0\.1:/);
    } finally {
      fs.rmSync(folder, { recursive: true });
    }
  });
});
