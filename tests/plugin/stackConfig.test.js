// Inputs as people write them in Pulumi.<stack>.yaml, handed to a pool whole, in both hosts.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const pulumi = require("@pulumi/pulumi");
const muster = require("pulumi-muster");
const { Nodes } = require("../../dist/kube/kinds.js");
const { scratchFolder } = require("../package/installed.js");
const { startControlPlane } = require("../support/controlPlane.js");
const { newStack } = require("../support/engine.js");
const { newProject } = require("./project.js");

/** Each gives a settings file, the project's name, and a way to run the program. */
const HOSTS = {
  async "a Node program"() {
    const stack = await newStack();
    process.on("exit", stack.remove);
    const program = async () => void new muster.NodePool("workers", new pulumi.Config().requireObject("pool"));
    return { file: path.join(stack.folder, "project/Pulumi.test.yaml"), name: "muster", up: () => stack.up(program) };
  },
  async "a YAML program"() {
    const project = await newProject();
    project.program({
      config: { pool: { value: {} } },
      resources: { workers: { type: "muster:NodePool", properties: "${pool}" } },
    });
    return { file: path.join(project.folder, "Pulumi.test.yaml"), name: "plugin", up: project.up };
  },
};

describe("a pool's inputs in stack configuration", () => {
  const kubeconfig = path.join(scratchFolder(), "kube config");
  let plane;

  before(async () => {
    plane = await startControlPlane();
    fs.writeFileSync(kubeconfig, `\uFEFF${plane.kubeconfig.replaceAll("\n", "\r\n")}`);
  });

  after(() => plane?.stop());

  for (const [tier, [hostName, start]] of Object.entries(HOSTS).entries()) {
    describe(`in ${hostName}`, () => {
      let host, header;

      function up(lines) {
        const settings = `${header}config:
  ${host.name}:pool:
    kubeconfig: ~/${path.relative(os.homedir(), kubeconfig)}
    machine: { local: { simulated: {} } }
${lines}`;
        fs.writeFileSync(host.file, settings.replaceAll("\n", "\r\n"));
        return host.up();
      }

      before(async () => {
        host = await start();
        header = fs.readFileSync(host.file, "utf8");
      });

      it("are refused with their paths, and a version that became a number is explained", async () => {
        const failed = up(`
    size: 2.5
    version: 1.30
    rollout: { maxsurge: 1, joinTimeout: 15 }`);
        await assert.rejects(failed, ({ message }) => {
          assert.match(message, /size: expected a whole number/);
          assert.match(message, /version: got the number 1\.3\. YAML reads .* put it in quotes/);
          assert.match(message, /rollout\.maxsurge: unknown key "maxsurge"; accepted: .*maxSurge/);
          assert.match(message, /rollout\.joinTimeout: expected a duration with a unit/);
          return true;
        });
      });

      it("work in their ordinary spellings", async () => {
        await up(`
    size: "2"
    version: v1.34.3
    labels: { tier: ${tier}, spot: true }
    rollout: { maxSurge: 25%, maxUnavailable: 0, joinTimeout: 1h30m, trigger: 2027-01-31 }
    drain: { force: "false", timeout: 90s }`);
        const { items } = await plane.api.list(Nodes, { labelSelector: `tier=${tier},spot=true` });
        assert.deepEqual(
          items.map((node) => node.status.nodeInfo.kubeletVersion),
          ["v1.34.3", "v1.34.3"],
        );
      });
    });
  }
});
