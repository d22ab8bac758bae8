const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const { promisify } = require("node:util");
const yaml = require("yaml");
const { connect } = require("../../dist/kube/api");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { isNetworkFailure, isTransient } = require("../../dist/kube/transport");
const { condaPrefix } = require("../../dist/providers/local/conda");
const { Site } = require("./servers.js");
const shapes = require("./shapes.js");

describe("Muster and the real kubectl agree on", () => {
  let kubectl, site;
  before(async () => (kubectl = `${await condaPrefix("kubernetes-client", "1.34.3")}/bin/kubectl`));
  beforeEach(async () => (site = await Site.open()));
  afterEach(() => site.close());

  async function askKubectl(file) {
    const asking = promisify(execFile)(kubectl, [
      "version",
      "-o=json",
      "--kubeconfig",
      file,
      "--cache-dir",
      site.folder,
    ]);
    asking.child.stdin.end();
    return JSON.parse((await asking).stdout).serverVersion.gitVersion;
  }

  async function askMuster(kubeconfig) {
    const api = connect(loadKubeconfig({ kubeconfig }), { signal: AbortSignal.timeout(60_000) });
    return api.serverVersion().finally(() => api.close());
  }

  for (const [title, describeRow] of Object.entries(shapes)) {
    it(title, async () => {
      const { api, env, edit, saved = yaml.stringify, fails, ...entries } = await describeRow(site);
      const config = site.kubeconfig({ user: { token: "static" }, ...entries });
      edit?.(config);
      site.apiServer(api);
      Object.assign(process.env, env);
      const observe = async (ask) => {
        site.forget();
        const outcome = await ask(site.file("config", saved(config))).catch((error) => error);
        return { outcome, requests: site.requests, tunnels: site.tunnels, runs: site.runs };
      };
      const [theirs, ours] = [await observe(askKubectl), await observe(askMuster)];

      if (!fails) {
        assert.equal(theirs.outcome, "v1.34.3");
        return assert.deepEqual(ours, theirs);
      }
      assert.equal(theirs.outcome.code, 1, "kubectl was expected to fail");
      assert.match(ours.outcome.message, fails);
      assert.ok(!isTransient(ours.outcome) && !isNetworkFailure(ours.outcome));
      assert.ok(ours.runs.length <= 1 && ours.requests.length <= 2, "a failure is final");
    });
  }
});
