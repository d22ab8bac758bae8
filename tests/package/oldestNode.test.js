const assert = require("node:assert/strict");
const path = require("node:path");
const { condaPrefix } = require("../../dist/providers/local/conda");
const { engines } = require("../../package.json");
const { ROOT } = require("../support/engine.js");
const { packedProject, run } = require("./installed.js");

describe("the oldest Node that package.json names", () => {
  const version = `${engines.node.replace(">=", "")}.0`;
  let node;
  before(async () => {
    node = path.join(await condaPrefix("nodejs", version), "bin/node");
    assert.equal((await run(node, ["--version"])).trim(), `v${version}`);
  });

  it("loads the installed package, its providers and their SDKs", async () => {
    const cwd = path.join(await packedProject(), "node_modules/pulumi-muster/dist");
    const program = `const files = fs.globSync(["index.js", "{resources,providers,testing}/**/*.js"]);
      for (const file of files) require(path.resolve(file));
      console.log(files.join())`;
    assert.match(await run(node, ["-e", program], { cwd }), /providers\/sdks\/aws\.js/);
  });

  it("logs in to a cluster, Azure and Google Cloud", async () => {
    const files = ["kube/kubectl", "kube/login", "azure/signIn", "gcp/credentials"].map(
      (name) => `tests/${name}.test.js`,
    );
    const report = await run(node, [require.resolve("mocha/bin/mocha.js"), "--reporter=dot", ...files], { cwd: ROOT });
    assert.match(report, /\d{3} passing/);
  });
});
