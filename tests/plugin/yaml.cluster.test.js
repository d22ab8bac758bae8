const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { DaemonSets, Nodes, Pods, nameOf } = require("../../dist/kube/kinds.js");
const { untilAvailable } = require("../support/workload.js");
const { newProject } = require("./project.js");

describe("the YAML example, with real kubelets", () => {
  let project, kubeconfigPath;

  before(async () => {
    project = await newProject({ example: "examples/yaml" });
    await project.pulumi("config", "set", "size", "2");
  });

  after(() => project?.cleanUp());

  async function assertServing(version) {
    ({ kubeconfigPath } = await project.outputs());
    const api = project.connect(kubeconfigPath);
    const { items: nodes } = await api.list(Nodes, { labelSelector: "node-role.kubernetes.io/worker" });
    assert.deepEqual(
      nodes.map((node) => node.status.nodeInfo.kubeletVersion.replace(/^v|[-+].*/g, "")),
      [version, version],
    );
    assert.ok(await api.get(DaemonSets, { namespace: "kube-system", name: "network" }));
    await untilAvailable(api, { namespace: "web" });
    const { items: pods } = await api.list(Pods, { namespace: "web" });
    assert.deepEqual(
      pods.filter((pod) => !nodes.map(nameOf).includes(pod.spec.nodeName)),
      [],
    );
  }

  it("creates the cluster, the network, the pool and the platform, in that order", async () => {
    const output = await project.up();
    assert.deepEqual(finished(output, "created"), [
      "dev",
      "base/bootstrap-secrets",
      "base/network",
      "workers",
      "platform/web",
    ]);
    await assertServing("1.33.4");
    assert.ok(!fs.existsSync(path.join(project.folder, "node_modules")));
  });

  it("upgrades the pool and touches nothing else", async () => {
    assert.deepEqual(finished(await project.up("--config", "version=1.34.3"), "updated"), ["workers"]);
    await assertServing("1.34.3");
  });

  it("destroys them in reverse", async () => {
    const output = await project.destroy();
    assert.deepEqual(finished(output, "deleted"), [
      "platform/web",
      "workers",
      "base/network",
      "base/bootstrap-secrets",
      "dev",
    ]);
    assert.ok(!fs.existsSync(kubeconfigPath));
  });
});

/** The names of the plugin's own resources, in the order in which the CLI reported this of them. */
function finished(output, outcome) {
  return [
    ...new Set(
      [...output.matchAll(new RegExp(`muster:internal:\\w+ (\\S+) ${outcome} `, "g"))].map(([, name]) => name),
    ),
  ];
}
