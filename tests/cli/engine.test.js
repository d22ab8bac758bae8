// The built command, the example gate and Ctrl-C, with the real engine and API server, and docs/rbac.yaml.
const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { NodePool } = require("pulumi-muster");
const { bin, version } = require("../../package.json");
const { drivePool } = require("../pool/driver");
const { usePoolFixture } = require("../pool/fixture");
const { addBudget, addWorkload } = require("../pool/pods");
const { engineEnvironment, newStack, ROOT } = require("../support/engine");
const { eventually } = require("../support/eventually");

const exec = (program, args, options) =>
  new Promise((resolve) => {
    execFile(program, args, options, (error, stdout, stderr) => resolve({ code: error?.code ?? 0, stdout, stderr }));
  });

describe("the muster command and the plan, on a real API server with the least RBAC", () => {
  const world = usePoolFixture();
  let env;
  beforeEach(() => {
    const programs = path.join(world.folder, "bin");
    fs.mkdirSync(programs);
    for (const [name, file] of Object.entries(bin)) {
      const script = `#!/bin/sh\nexec "${process.execPath}" "${path.join(ROOT, file)}" "$@"\n`;
      fs.writeFileSync(path.join(programs, name), script, { mode: 0o755 });
    }
    const KUBECONFIG = path.join(world.folder, "least-privileged");
    fs.writeFileSync(KUBECONFIG, world.kubeconfig);
    const engine = engineEnvironment(world.folder);
    env = { ...process.env, ...engine, KUBECONFIG, PATH: `${programs}${path.delimiter}${engine.PATH}` };
  });
  const muster = (...args) => exec("muster", args, { env });
  const untilCordoned = () =>
    eventually("a Node is cordoned", async () => (await world.nodes()).some(({ spec }) => spec.unschedulable));
  async function blockDrains() {
    await addWorkload(world, "Deployment", "web");
    await addBudget(world, "web", "web", { minAvailable: 1 });
  }

  it("tells wrong usage, an unknown name and a failure apart by their exit codes", async () => {
    assert.deepEqual(await muster("--version"), { code: 0, stdout: `${version}\n`, stderr: "" });
    for (const [args, code, message] of [
      [["pause"], 2, /missing required argument 'pool'/],
      [["pause", "absent"], 3, /^error: This cluster has no pool "absent"/],
      [["plan-delete", "absent"], 3, /^error: This cluster has no pool "absent".* needs to list Secrets/],
      [["maintain", "absent"], 3, /^error: No pool has a Node "absent"/],
      [["status", "--context", "absent"], 1, /^error: context: the kubeconfig has no context "absent"/],
    ]) {
      const result = await muster(...args);
      assert.deepEqual([result.code, result.stdout], [code, ""]);
      assert.match(result.stderr, message);
    }
  });

  it("shows a drain and aborts it, loading nothing of Pulumi's", async () => {
    const pool = drivePool();
    await pool.up(world.args({ size: 1 }));
    await blockDrains();
    const stopped = assert.rejects(pool.up(world.args({ size: 1, version: "1.34.3" })), /muster abort was run/);
    await untilCordoned();
    const loaded = "process.on('exit', () => console.error(Object.keys(require.cache).join('\\n')))";
    fs.writeFileSync(path.join(world.folder, "loaded.js"), loaded);
    env.NODE_OPTIONS = `--require ${path.join(world.folder, "loaded.js")}`;
    const results = [await muster("status", "--json"), await muster("plan-delete", "workers")];
    results.push(await muster("abort", "workers"));
    await world.assertNoMarks();
    await stopped;
    for (const { code, stderr } of results) {
      assert.deepEqual([code, /kube.api\.js/.test(stderr), /@pulumi/.test(stderr)], [0, true, false], stderr);
    }
    const [{ rollout, machines }] = JSON.parse(results[0].stdout).pools;
    assert.deepEqual([rollout.state, machines.map(({ phase }) => phase).sort()], ["running", ["draining", "serving"]]);
    assert.match(results[1].stdout, /^Plan for pool workers: 2 to remove, 1 pod to move/);
  });

  it("stops a Node.js program's rollout at the first Ctrl-C, and stores what it did", async () => {
    const stack = await newStack();
    const program = (args) => async () => void new NodePool("workers", world.args({ size: 1, ...args }));
    try {
      assert.match((await stack.up(program())).stdout, /Plan for pool workers: 1 to create[^]*created 1 machine/);
      await blockDrains();
      // The Automation API sends the CLI one SIGINT.
      const ctrlC = new AbortController();
      const stopped = assert.rejects(stack.up(program({ version: "1.34.3" }), { signal: ctrlC.signal }));
      await untilCordoned();
      ctrlC.abort();
      await stopped;
      await world.assertNoMarks();
      const { resources } = JSON.parse(stack.stateText()).checkpoint.latest;
      const { initErrors, outputs } = resources.find(({ type }) => type.endsWith(":Pool"));
      assert.match(initErrors.join(), /the run was stopped/);
      assert.equal(outputs.machines.length, 2);
    } finally {
      stack.remove();
    }
  });

  it("lets examples/ci-gate refuse a rename's delete and its harm, until they are allowed", async () => {
    const cwd = path.join(world.folder, "project");
    const plans = path.join(cwd, "plans");
    fs.mkdirSync(cwd);
    async function pulumi(pool, ...args) {
      const resources = { [pool]: { type: "muster:NodePool", properties: world.args({ size: 1 }) } };
      fs.writeFileSync(path.join(cwd, "Pulumi.yaml"), JSON.stringify({ name: "gated", runtime: "yaml", resources }));
      const { code, stdout, stderr } = await exec("pulumi", [...args, "--non-interactive"], { cwd, env });
      assert.equal(code, 0, stdout + stderr);
      return stdout;
    }
    await pulumi("web", "stack", "init", "test");
    await pulumi("web", "up", "--yes", "--skip-preview");
    const volumes = [{ name: "cache", emptyDir: {} }];
    await addWorkload(world, "Deployment", "cache", { podSpec: { volumes } });
    env.MUSTER_PLAN_DIR = plans;
    fs.writeFileSync(path.join(cwd, "preview.json"), await pulumi("general", "preview", "--json"));
    const gate = (...allowed) => {
      const args = ["preview.json", plans, ...allowed.flatMap((kind) => ["--allow", kind])];
      return exec(process.execPath, [path.join(ROOT, "examples/ci-gate/gate.mjs"), ...args], { cwd, env });
    };

    const refused = await gate("singleReplica", "noNode");
    assert.equal(refused.code, 1);
    assert.match(
      refused.stdout,
      /^general: create.*\nweb: delete.*\n {2}REFUSED emptyDir: test-\d+\/cache-[^]*REFUSED delete: web/,
    );
    assert.equal((await gate("singleReplica", "noNode", "emptyDir", "delete")).code, 0);
    for (const name of fs.readdirSync(plans)) {
      assert.ok(!fs.readFileSync(path.join(plans, name), "utf8").includes(world.token));
      fs.rmSync(path.join(plans, name));
    }
    assert.match((await gate()).stderr, /::general has no plan/);
  });
});
