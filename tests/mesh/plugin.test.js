// A YAML program on the real engine, with stand-ins for Google's provider and controller.
const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { promisify } = require("node:util");
const { Namespaces } = require("../../dist/kube/kinds");
const { listRevisions } = require("../../dist/lifecycle/mesh/revision");
const { scratchFolder } = require("../package/installed");
const { startControlPlane } = require("../support/controlPlane");
const { engineEnvironment } = require("../support/engine");
const { startGoogle } = require("./standIn");

describe("a mesh in use that is the plugin's last component", () => {
  let plane, folder, fleet, env;
  const withFleet = { cluster: { name: "blue", location: "europe-west1", project: "apps" }, fleet: {} };
  const pulumi = (args, own) =>
    promisify(execFile)("pulumi", args, { cwd: folder, env: { ...env, ...own } }).catch((error) => {
      throw new Error(`${error.message}\n${error.stdout}`);
    });
  const destroy = (own) => pulumi(["destroy", "--yes", "--skip-preview"], own);
  const left = async () => [fs.readdirSync(fleet).length, (await listRevisions(plane.api)).length];

  function declare(mesh) {
    const properties = { kubeconfig: plane.kubeconfigPath, mode: "revision", ...mesh };
    const resources = mesh ? { mesh: { type: "muster:ManagedMesh", properties } } : {};
    fs.writeFileSync(path.join(folder, "Pulumi.yaml"), JSON.stringify({ name: "mesh", runtime: "yaml", resources }));
  }
  function up(mesh) {
    declare(mesh);
    return pulumi(["up", "--yes", "--skip-preview"]);
  }

  before(async () => {
    [folder, fleet] = [scratchFolder(), scratchFolder()];
    env = { ...process.env, ...engineEnvironment(folder), FAKE_FLEET: fleet };
    env.PATH = [path.join(__dirname, "bin"), env.PATH].join(path.delimiter);
    plane = await startControlPlane();
    await startGoogle(plane.api, "provisioned");
    await plane.api.create(Namespaces, { metadata: { name: "shop", labels: { "istio.io/rev": "asm-managed" } } });
    declare();
    await pulumi(["stack", "init", "test"]);
  });
  after(() => plane?.stop());

  it("keeps its fleet resources in an up that drops it, and loses them in a destroy", async () => {
    await up(withFleet);
    await assert.rejects(up(), /not turned off, since it is used by namespace shop/);
    assert.deepEqual(await left(), [3, 1]);
    await destroy();
    assert.deepEqual(await left(), [1, 0]);
  });

  it("keeps its revision in an up that drops it", async () => {
    await up({});
    await assert.rejects(up(), /asm-managed was not deleted, since it is used by namespace shop/);
    assert.equal((await listRevisions(plane.api)).length, 1);
  });

  it("stops a destroy that cannot be told from an up, and names the way out", async () => {
    const launchers = scratchFolder();
    const launcher = `#!/bin/sh\n"${path.join(__dirname, "bin/pulumi-resource-muster")}" "$@"\nexit $?\n`;
    fs.writeFileSync(path.join(launchers, "pulumi-resource-muster"), launcher, { mode: 0o755 });
    const PATH = [launchers, env.PATH].join(path.delimiter);
    await assert.rejects(destroy({ PATH }), /was not deleted[^]* MUSTER_DESTROY=true/);
    await destroy({ PATH, MUSTER_DESTROY: "true" });
    assert.deepEqual(await listRevisions(plane.api), []);
  });
});
