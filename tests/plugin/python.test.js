const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { Nodes, nameOf } = require("../../dist/kube/kinds.js");
const { run } = require("../package/installed.js");
const { condaPrograms, newProject, oldPulumi } = require("./project.js");

// Keys that a translation between snake_case and camelCase would change.
const LABELS = { max_surge: "snake", nodeName: "camel", "example.com/Mixed_case": "mixed" };

describe("the Python example, with a generated SDK", () => {
  let project;

  before(async () => {
    project = await newProject({ example: "examples/python" });
    const options = { cwd: project.folder, env: project.env };
    await project.pulumi("package", "gen-sdk", project.plugin, "--language", "python");
    await run(path.join(await condaPrograms("python", "3.12"), "python3"), ["-m", "venv", "venv"], options);
    await run("venv/bin/pip", ["install", "--no-compile", "-r", "requirements.txt"], options);
    project.configure(`config: ${JSON.stringify({ simulated: true, size: 2, labels: LABELS })}\n`);
  });

  after(() => project?.cleanUp());

  async function assertPoolAt(version) {
    const { kubeconfigPath, nodes } = await project.outputs();
    const { items } = await project.connect(kubeconfigPath).list(Nodes);
    assert.equal(items.length, 2);
    assert.deepEqual(nodes, Object.fromEntries(items.map((node) => [nameOf(node), version])));
    for (const node of items) {
      assert.equal(node.status.nodeInfo.kubeletVersion, `v${version}`);
      assert.deepEqual(node.metadata.labels, { ...node.metadata.labels, ...LABELS });
    }
    return kubeconfigPath;
  }

  it("creates a pool, and keeps the case of the user's own keys", async () => {
    await project.up();
    await assertPoolAt("1.33.4");
    assert.ok(!fs.existsSync(path.join(project.folder, "node_modules")));
  });

  it("upgrades and destroys it", async () => {
    await project.up("--config", "version=1.34.3");
    const kubeconfigPath = await assertPoolAt("1.34.3");
    await project.destroy();
    assert.ok(!fs.existsSync(kubeconfigPath));
  });

  it("also runs on Pulumi 3.125.0 and Node 22", async () => {
    project.env.PATH = [oldPulumi(), await condaPrograms("nodejs", "22"), project.env.PATH].join(path.delimiter);
    assert.match(await project.pulumi("version"), /^v?3\.125\.0$/m);
    await project.pulumi("stack", "select", "test");
    await project.up("--config", "version=1.33.4");
    const kubeconfigPath = await assertPoolAt("1.33.4");
    assert.doesNotMatch(project.stateText(), /client-key-data/);
    await project.destroy();
    assert.ok(!fs.existsSync(kubeconfigPath));
  });
});
