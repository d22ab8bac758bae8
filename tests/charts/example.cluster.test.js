// The whole program, on real kubelets that stay NotReady without the network chart.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { connect } = require("../../dist/kube/api");
const { Informer } = require("../../dist/kube/informer");
const { Deployments, Nodes, Pods, Secrets } = require("../../dist/kube/kinds");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { exampleProgram } = require("../clouds/mocks");
const { newStack, ROOT } = require("../support/engine");
const { isReady } = require("../support/workload");
const { HELM_VERSIONS, helmSandbox } = require("./fixtures");

const EXAMPLE = "examples/cluster-with-charts";

describe("the example of a cluster with charts", () => {
  const stopping = new AbortController();
  let box, stack, api, kubeconfigPath;

  before(async () => {
    box = await helmSandbox(HELM_VERSIONS.at(-1));
    // A project as `npm install` would leave it.
    const project = path.join(box.folder, "project");
    fs.cpSync(path.join(ROOT, EXAMPLE), project, { recursive: true });
    fs.mkdirSync(path.join(project, "node_modules"));
    fs.symlinkSync(ROOT, path.join(project, "node_modules/pulumi-muster"));
    fs.symlinkSync(path.join(ROOT, "node_modules/@pulumi"), path.join(project, "node_modules/@pulumi"));
    stack = await newStack({ env: box.env, cwd: project });
  });
  after(async () => {
    stopping.abort();
    api?.close();
    if (stack && (await stack.stack.exportStack()).deployment.resources?.length) await stack.destroy();
    for (const each of [stack, box]) each?.remove();
  });

  it("comes up in one run", async () => {
    const program = exampleProgram(EXAMPLE);
    const { outputs } = await stack.up(async () => program());
    kubeconfigPath = outputs.kubeconfigPath.value;
    api = connect(loadKubeconfig({ kubeconfig: kubeconfigPath }), { signal: stopping.signal });

    assert.deepEqual((await api.list(Nodes)).items.map(isReady), [true, true, true]);
    assert.equal((await api.get(Deployments, { name: "web", namespace: "web" })).status.readyReplicas, 2);
    const { items } = await api.list(Secrets, { labelSelector: "owner=helm,status=deployed" });
    assert.deepEqual(items.map(({ metadata }) => metadata.labels.name).sort(), ["bootstrap-secrets", "network", "web"]);
  });

  it("goes in one run: the pre-delete Job, the nodes, the network, the bootstrap secrets", async () => {
    const steps = new Set();
    const follow = async (kind, selection, step) =>
      (await new Informer(api, kind, selection).start()).subscribe((current, previous) =>
        steps.add(step(current, previous)),
      );
    await follow(
      Pods,
      { labelSelector: "job-name=web-farewell" },
      (pod) => pod?.status.phase === "Succeeded" && "Job ran",
    );
    await follow(Nodes, {}, (node, { metadata }) => !node && `node ${metadata.name}`);
    await follow(Secrets, { labelSelector: "owner=helm" }, (secret, { metadata }) => !secret && metadata.labels.name);

    await stack.destroy();
    const order = [...steps].filter(Boolean).map((step) => step.replace(/^node .*/, "node"));
    assert.deepEqual(order, ["Job ran", "web", "node", "node", "node", "network", "bootstrap-secrets"]);
    assert.equal(fs.existsSync(kubeconfigPath), false);
  });
});
