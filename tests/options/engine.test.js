// The same steps in the life of one stack, from a Node program and from a YAML program through the plugin.
const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { promisify } = require("node:util");
const { PulumiCommand } = require("@pulumi/pulumi/automation");
const { Nodes } = require("../../dist/kube/kinds");
const { oldPulumi } = require("../plugin/project");
const { startControlPlane } = require("../support/controlPlane");
const { ROOT, newStack } = require("../support/engine");
const { hosts } = require("./hosts");

const PAGE = fs.readFileSync(path.join(ROOT, "docs/resource-options.md"), "utf8");
const HOOKS = path.join(__dirname, "stuckHook.js");

/** The commands on the page, as options of the Automation API, which passes them to the CLI. */
const [TARGET, EXCLUDE, REPLACE, TARGET_DEPENDENTS] = [
  ...PAGE.matchAll(/^pulumi up --(\w+) '(.+)'( --target-dependents)?$/gm),
].map(([, flag, pattern, dependents]) => ({ [flag]: [pattern], targetDependents: Boolean(dependents) }));

describe("resource options", () => {
  let plane;
  before(async () => (plane = await startControlPlane()));
  after(() => plane?.stop());

  it("keep the machines under retainOnDelete on Pulumi 3.125.0, where no child inherits it", async () => {
    const pulumiCommand = await PulumiCommand.get({ root: path.dirname(oldPulumi()) });
    assert.equal(String(pulumiCommand.version), "3.125.0");
    const stack = await newStack({ name: "retained", pulumiCommand });
    try {
      const pool = { kubeconfig: plane.kubeconfigPath, size: 1, version: "1.33.4", labels: { host: "retained" } };
      await stack.up(hosts.Node()({ ...pool, machine: { local: { simulated: {} } } }, { retainOnDelete: true }));
      await stack.destroy();
      assert.equal((await plane.api.list(Nodes, { labelSelector: "host=retained" })).items.length, 1);
    } finally {
      stack.remove();
    }
  });

  for (const [host, programsOf] of Object.entries(hosts)) {
    describe(`in a ${host} program`, () => {
      let stack, declare, first;
      const nodes = async () => (await plane.api.list(Nodes, { labelSelector: `host=${host}` })).items;
      const names = async () => (await nodes()).map(({ metadata }) => metadata.name);
      const team = async () => (await nodes())[0].metadata.labels.team;
      const program = ({ labels, ...args }, ...rest) => {
        const pool = { kubeconfig: plane.kubeconfigPath, size: 1, version: "1.33.4" };
        return declare(
          { ...pool, machine: { local: { simulated: {} } }, labels: { host, ...labels }, ...args },
          ...rest,
        );
      };
      const up = async (args, options, flags) =>
        (await stack.up(program(args, options), flags)).summary.resourceChanges;

      before(async () => {
        stack = await newStack({ name: host });
        declare = programsOf(stack);
        await up({ labels: { team: "a", "example.com/tier": "1" } });
        first = await names();
      });
      after(() => stack?.remove());

      it("ignores the changes that ignoreChanges names, and applies the others", async () => {
        const args = { size: 2, version: "1.34.3", labels: { team: "b", "example.com/tier": "2" } };
        const ignoreChanges = ["size", "version", 'labels["example.com/tier"]', "rollout.max_surge"];
        const { stdout } = await stack.up(program(args, { ignoreChanges }));
        const [{ metadata }] = await nodes();
        assert.deepEqual([await names(), metadata.labels.team, metadata.labels["example.com/tier"]], [first, "b", "1"]);
        assert.match(stdout, /ignoreChanges: "rollout.max_surge" has no effect, .*accepted: .*maxSurge/);
      });

      it("replaces the resource for a path in replaceOnChanges only, and keeps the machine", async () => {
        const options = { replaceOnChanges: ["labels.team"] };
        assert.equal((await up({ labels: { team: "b", other: "x" } }, options)).replace, undefined);
        assert.equal((await up({ labels: { team: "c" } }, options)).replace, 1);
        assert.deepEqual([await names(), await team()], [first, "c"]);
      });

      it("obeys the documented --exclude, --target and --replace", async () => {
        await up({ labels: { team: "excluded" } }, {}, EXCLUDE);
        assert.equal(await team(), "c");
        await up({ labels: { team: "d" } }, {}, TARGET);
        assert.equal(await team(), "d");
        await up({ labels: { team: "e" } }, {}, TARGET_DEPENDENTS);
        assert.equal(await team(), "e");
        assert.equal((await up({ labels: { team: "e" } }, {}, REPLACE)).replace, 1);
        assert.deepEqual(await names(), first);
      });

      it("stops a rollout at its time-out, and leaves no cordon", async () => {
        const args = { version: "1.34.3", hooks: { module: HOOKS } };
        await assert.rejects(
          up(args, { customTimeouts: { update: "3s" } }),
          /the update timed out after 3s \(customTimeouts\.update\)/,
        );
        const [old] = (await nodes()).filter(({ metadata }) => metadata.name === first[0]);
        assert.ok(!old.spec.unschedulable);
      });

      it("runs without default providers, and stores the time-out of a delete for destroy", async () => {
        await stack.stack.setConfig("pulumi:disable-default-providers", { value: '["*"]' });
        const args = { version: "1.33.4", hooks: { module: HOOKS } };
        const calm = path.join(stack.folder, "calm");
        stack.stack.workspace.envVars.CALM_FILE = calm;
        fs.writeFileSync(calm, "");
        await stack.up(program(args, {}, true));
        await stack.up(program(args, { customTimeouts: { delete: "2s" } }, true));
        assert.deepEqual(await names(), first);
        fs.rmSync(calm);
        await assert.rejects(stack.destroy(), /the delete timed out after 2s/);
        assert.deepEqual(await names(), first);
      });

      it("refuses to import, and says what to do", async () => {
        const refusal = /import: is not supported\. .*docs\/migrating\.md/;
        if (host === "Node") return assert.rejects(stack.preview(program({}, { import: first[0] })), refusal);
        const { workDir, envVars } = stack.stack.workspace;
        await stack.stack.removeConfig("pulumi:disable-default-providers");
        const command = ["import", "--yes", "--skip-preview", "--stack", host, "muster:index:NodePool", "old", "an-id"];
        await assert.rejects(
          promisify(execFile)("pulumi", command, { cwd: workDir, env: { ...process.env, ...envVars } }),
          ({ stdout, stderr }) => (assert.match(stdout + stderr, refusal), true),
        );
      });
    });
  }
});
