// One machine with a static pod. There is no control plane, which is too slow when emulated and uses no cgroup.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { removeCluster, requireHost } = require("../../../dist/providers/local/localCluster");
const { ensureImage, BUSYBOX_IMAGE } = require("../../../dist/providers/local/cluster/image");
const { ensureNetwork } = require("../../../dist/providers/local/cluster/network");
const { folderOf, newCluster } = require("../../../dist/providers/local/cluster/record");
const { runProgram } = require("../../../dist/providers/local/host/programs");
const { lastLines, writeWhole } = require("../../../dist/providers/local/host/files");
const { onDisk } = require("../../../dist/providers/local/machine/disk");
const real = require("../../../dist/providers/local/machine/real");
const { readMachine } = require("../../../dist/providers/local/machine/record");
const { sampleRequest } = require("../../../dist/testing/sampleRequest");
const { eventually } = require("../../support/eventually");
const { NO_TRACES, tracesOf } = require("../traces");

const { signal } = new AbortController();
const MEMORY_LIMIT = String(64 * 2 ** 20);
const SERVE = "cp /sys/fs/cgroup/memory.max /tmp/index.html; exec httpd -f -p 8080 -h /tmp";
const POD = {
  apiVersion: "v1",
  kind: "Pod",
  metadata: { name: "web" },
  spec: {
    containers: [
      {
        name: "web",
        image: BUSYBOX_IMAGE,
        command: ["sh", "-c", SERVE],
        resources: { limits: { memory: MEMORY_LIMIT } },
      },
    ],
  },
};

async function check(cluster) {
  assert.match(fs.readFileSync("/sys/fs/cgroup/cgroup.controllers", "utf8"), /cpu.*memory/);
  await requireHost(cluster, signal);
  await runProgram("ip", ["link", "set", "lo", "up"]);
  await ensureNetwork(cluster);
  await ensureImage(cluster, signal);
  await require("../../../dist/providers/local/cluster/certificates").writeCredentials(cluster, cluster.server);

  const request = sampleRequest({ name: "alone" });
  request.join.kubelet = {
    flags: { kubeconfig: "", "bootstrap-kubeconfig": "", "authentication-token-webhook": "false" },
    config: { staticPodPath: "/etc/pods", rotateCertificates: false, authorization: { mode: "AlwaysAllow" } },
  };
  await real.createReal(cluster, request, signal);
  writeWhole(onDisk(cluster, "alone", "/etc/pods/web.json"), JSON.stringify(POD));

  // Each sandbox takes the next address.
  const urls = [2, 3, 4, 5].map((host) => `http://10.${cluster.network}.2.${host}:8080`);
  const ask = async (url) => (await fetch(url, { signal: AbortSignal.timeout(5000) })).text();
  const expectPod = async () => {
    await real.untilBooted(cluster, "alone", signal);
    const answer = await eventually("the pod answers", () => Promise.any(urls.map(ask)), 300_000);
    assert.equal(answer.trim(), MEMORY_LIMIT);
    console.log("The pod answers, under its memory limit");
  };
  await expectPod();
  await real.stopReal(cluster, readMachine(cluster, "alone"));
  await real.startReal(cluster, readMachine(cluster, "alone"));
  await expectPod();

  assert.notDeepEqual(tracesOf(cluster).cgroups, []);
  await removeCluster(cluster);
  assert.deepEqual(tracesOf(cluster), NO_TRACES);
  console.log("cgroup v2 passed");
}

const cluster = newCluster({ version: "1.34.3", simulated: false, cni: true });
check(cluster).catch((error) => {
  console.log(error);
  for (const log of fs.globSync(folderOf(cluster, "machines/*/{.,root/var/log}/*.log")))
    console.log(lastLines(log, 15));
});
