const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const http = require("node:http");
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

  it("renews a lease from the installed package's other thread, while a hook blocks the main one", async () => {
    const server = http.createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    const kubeconfig = JSON.stringify({
      clusters: [{ name: "it", cluster: { server: `http://127.0.0.1:${server.address().port}` } }],
      contexts: [{ name: "it", context: { cluster: "it" } }],
      "current-context": "it",
    });
    const program = `const kubeconfig = require("./kubeconfig.js").loadKubeconfig({ kubeconfig: process.argv[1] });
      require("./leaseKeeper.js").threadKeeper(kubeconfig)("a-lease", "a-holder");
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 120_000);`;
    const cwd = path.join(await packedProject(), "node_modules/pulumi-muster/dist/kube");
    const child = spawn(node, ["-e", program, kubeconfig], { cwd, stdio: "inherit" });
    const [request] = await Promise.race([once(server, "request"), once(child, "exit")]);
    child.kill();
    server.close();
    assert.match(String(request?.url), /\/leases\/a-lease\b/);
  });

  it("logs in to a cluster, Azure and Google Cloud", async () => {
    const files = ["kube/kubectl", "kube/login", "azure/signIn", "gcp/credentials"].map(
      (name) => `tests/${name}.test.js`,
    );
    const report = await run(node, [require.resolve("mocha/bin/mocha.js"), "--reporter=dot", ...files], { cwd: ROOT });
    assert.match(report, /\d{3} passing/);
  });
});
