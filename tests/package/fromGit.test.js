const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { engineEnvironment, ROOT } = require("../support/engine.js");
const { copyCheckout, installInto, npm, run, scratchFolder } = require("./installed.js");

describe("a git repository of the package", function () {
  // npm installs every dev dependency in order to run `prepare`.
  this.timeout(900_000);
  const scratch = scratchFolder();
  const repository = path.join(scratch, "repository");

  before(async () => {
    await copyCheckout(repository);
    const author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false"];
    for (const step of ["init", "add .", "commit -m test"]) {
      await run("git", [...author, ...step.split(" ")], { cwd: repository });
    }
  });

  it("gives a working package through npm install", async () => {
    const cwd = await installInto(path.join(scratch, "project"), `git+file://${repository}`);
    const program = `const pulumi = require("@pulumi/pulumi");
      pulumi.runtime.setMocks({ newResource: ({ name, inputs }) => ({ id: name, state: inputs }) }).then(() => {
        const cluster = new (require("pulumi-muster").LocalCluster)("dev");
        cluster.urn.apply(console.log);
      });`;
    assert.match(await run(process.execPath, ["-e", program], { cwd }), /muster:index:LocalCluster::dev/);

    // `prepare` compiles without the cloud packages' types, which must make no difference to what users get.
    const dist = path.join(cwd, "node_modules/pulumi-muster/dist");
    const files = fs.globSync(["index.d.ts", "{components,testing}/**/*.d.ts"], { cwd: dist });
    assert.ok(files.includes("index.d.ts"));
    const anysIn = (folder, file) => fs.readFileSync(path.join(folder, file), "utf8").match(/\bany\b/g)?.length;
    for (const file of files) assert.equal(anysIn(dist, file), anysIn(path.join(ROOT, "dist"), file), file);
  });

  // These are the two steps that Pulumi's Node language host takes for a folder with a PulumiPlugin.yaml.
  it("is a source plugin, also without its dev dependencies", async () => {
    await npm(repository, "install", "--omit=dev");
    const sdks = ["aws", "azure", "gcp"].map((cloud) => `require("./dist/providers/sdks/${cloud}.js");`);
    await run(process.execPath, ["-e", sdks.join("")], { cwd: repository });
    const runner = path.join(repository, "node_modules/@pulumi/pulumi/cmd/run-plugin");
    const launcher = path.join(scratch, "pulumi-resource-muster");
    fs.writeFileSync(launcher, `#!/bin/sh\nexec node "${runner}" "${repository}" "$@"\n`, { mode: 0o755 });
    const env = { ...process.env, ...engineEnvironment(scratch) };
    const schema = JSON.parse(await run("pulumi", ["package", "get-schema", launcher], { cwd: scratch, env }));
    assert.ok(schema.resources["muster:index:NodePool"].isComponent);
    assert.equal(fs.readFileSync(path.join(repository, "PulumiPlugin.yaml"), "utf8"), "runtime: nodejs\n");
  });
});
