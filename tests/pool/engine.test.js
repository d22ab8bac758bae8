const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const pulumi = require("@pulumi/pulumi");
const { Machine, NodePool } = require("pulumi-muster");
const { parse } = require("yaml");
const { Nodes } = require("../../dist/kube/kinds");
const { deadServer } = require("../support/deadServer");
const { newStack } = require("../support/engine");
const { usePoolFixture } = require("./fixture");
const { addBudget, addWorkload } = require("./pods");

const POOL_URN = "urn:pulumi:test::muster::muster:index:NodePool$pulumi-nodejs:dynamic/muster:Pool::workers";

describe("NodePool and Machine, through the real engine", () => {
  const world = usePoolFixture();
  let stack;
  beforeEach(async () => (stack = await newStack()));
  afterEach(() => stack.remove());
  const program =
    (args, name = "workers", options = undefined) =>
    async () => {
      const pool = new NodePool(name, world.args(args), options);
      return { machines: pool.machines, kubeconfig: pool.kubeconfig };
    };
  const changesOf = ({ summary }) => summary.resourceChanges;

  it("applies restricted labels, edits live Nodes and hooks without replacing anything, and leaks no secret", async () => {
    const password = "a-password-of-the-cloud";
    const first = {
      labels: { "node-role.kubernetes.io/worker": "", team: "red" },
      annotations: { note: "it's <text>\n$(too)" },
      taints: [{ key: "dedicated", value: "red", effect: "NoSchedule" }],
      cloud: { password: pulumi.secret(password) },
    };
    const created = await stack.up(program(first));
    const [name] = world.names();
    const node = await world.api.get(Nodes, { name });
    assert.equal(node.metadata.labels["node-role.kubernetes.io/worker"], "");
    assert.equal(node.metadata.annotations.note, first.annotations.note);
    assert.deepEqual(node.spec.taints, first.taints);
    assert.deepEqual([created.outputs.machines.secret, created.outputs.kubeconfig.secret], [false, true]);
    assert.deepEqual(created.outputs.machines.value[0].health, { status: "healthy" });

    const theirs = { key: "theirs", effect: "PreferNoSchedule" };
    await world.api.patch(
      Nodes,
      { name },
      { metadata: { labels: { theirs: "x" } }, spec: { taints: [...first.taints, theirs] } },
    );
    const captured = "seen by a closure";
    const second = {
      labels: { team: "blue" },
      cloud: { password: pulumi.secret(`${password}-rotated`) },
      hooks: { onHealthCheck: async (_, next) => ({ ...(await next()), message: captured }) },
    };
    const edited = await stack.up(program(second));
    const { metadata, spec } = await world.api.get(Nodes, { name });
    assert.deepEqual([metadata.labels.team, metadata.labels.theirs, spec.taints], ["blue", "x", [theirs]]);
    assert.deepEqual(
      [metadata.labels["node-role.kubernetes.io/worker"], metadata.annotations.note],
      [undefined, undefined],
    );
    assert.equal(edited.outputs.machines.value[0].health.message, captured);
    assert.deepEqual(
      world.calls().map(({ call }) => call),
      ["create", "create"],
    );
    assert.deepEqual(changesOf(await stack.up(program(second))), { same: 3 });

    const state = stack.stateText();
    const destroyed = await stack.destroy();
    const secrets = [password, world.token, ...world.calls("create").map(({ token }) => token.split(".")[1])];
    for (const text of [state, ...[created, edited, destroyed].map(({ stdout, stderr }) => stdout + stderr)]) {
      assert.deepEqual(
        secrets.filter((secret) => text.includes(secret)),
        [],
      );
    }
    await world.assertNothingLeft();
  });

  it("loses no old machine to an image that never joins, leaks none, and converges when it is reverted", async () => {
    await stack.up(program());
    const before = world.names();
    const rollout = { joinTimeout: "2s", maxSurge: 2, maxUnavailable: 1 };
    await assert.rejects(
      stack.up(program({ rollout, cloud: { image: "never-joins" } })),
      /Machine workers-\w+ failed at step "join": no Node registered for it within 2s\. Check that/,
    );
    assert.deepEqual([world.names(), await world.tokens()], [before, []]);
    assert.ok(!stack.stateText().includes(world.token));
    await stack.up(program());
    assert.deepEqual([world.names(), world.calls("create").length], [before, 3]);
    await world.assertNoMarks();
  });

  it("previews the plan and its blockers without writing, and a blocked drain names the budget and leaves no cordon", async () => {
    await stack.up(program({ size: 1 }));
    const [name] = world.names();
    const [pod] = await addWorkload(world, "Deployment", "web");
    await addBudget(world, "web", "web", { minAvailable: 1 });
    const next = program({ size: 1, version: "1.34.3", drain: { timeout: "1s" } });
    const refusal = `PodDisruptionBudget ${world.namespace}/web allows no disruption (1 healthy, 1 needed)`;

    const before = await world.writesByMuster();
    const { stdout } = await stack.preview(next);
    assert.ok(stdout.includes(`replace ${name}: version 1.33.4 → 1.34.3`), stdout);
    assert.ok(stdout.includes(`moves 1 pod: ${world.namespace}/${pod.metadata.name}`), stdout);
    assert.ok(stdout.includes(refusal), stdout);
    assert.deepEqual([await world.writesByMuster(), world.calls().length], [before, 1]);

    await assert.rejects(
      stack.up(next),
      ({ message }) => message.includes(`failed at step "drain"`) && message.includes(refusal),
    );
    assert.ok((await world.writesByMuster()) > before);
    assert.ok(world.names().includes(name));
    await world.assertNoMarks();
  });

  it("records drift on refresh and changes nothing, and repairs with a plain up", async () => {
    await stack.up(program());
    const [gone, kept] = world.names();
    world.vanish(gone);
    await world.silence(gone);
    await stack.refresh();
    const { machines } = (await stack.stack.exportStack()).deployment.resources.find(
      ({ urn }) => urn === POOL_URN,
    ).outputs;
    assert.deepEqual(
      machines.map(({ health }) => health.reason ?? health.status),
      ["MachineGone", "healthy"],
    );
    assert.equal(world.calls().length, 2);
    const { outputs } = await stack.up(program());
    assert.deepEqual(
      outputs.machines.value.map(({ name }) => name),
      world.names(),
    );
    assert.deepEqual([world.names().length, world.names().includes(kept), (await world.nodes()).length], [2, true, 2]);
  });

  it("outlasts a refresh whose token has expired, which fails only an up", async () => {
    const kubeconfig = path.join(stack.folder, "kubeconfig");
    const config = parse(world.args().kubeconfig);
    fs.writeFileSync(kubeconfig, JSON.stringify(config));
    await stack.up(program({ size: 1, kubeconfig }));
    config.users[0].user = { token: "expired" };
    fs.writeFileSync(kubeconfig, JSON.stringify(config));
    assert.match((await stack.refresh()).stdout, /health is unknown: .*Unauthorized/);
    await assert.rejects(stack.up(program({ size: 1, kubeconfig })), /Unauthorized/);

    await stack.up(program({ size: 1 }), { refresh: true });
    assert.deepEqual([world.names().length, world.calls().length], [1, 1]);
  });

  it("hands its machines over on --replace, keeps them under an alias, and gives the old name to a fresh pool", async () => {
    await stack.up(program({ size: 1 }));
    const before = world.names();
    assert.equal(changesOf(await stack.up(program({ size: 1 }), { replace: [POOL_URN] })).replace, 1);
    await stack.up(program({ size: 1 }, "renamed", { aliases: [{ name: "workers" }] }));
    assert.deepEqual([world.names(), world.calls().length], [before, 1]);

    await stack.up(
      async () => void (await Promise.all(["renamed", "workers"].map((name) => program({ size: 1 }, name)()))),
    );
    assert.equal(new Set(world.machines().map(({ owner }) => owner)).size, 2);
    await stack.destroy();
    await world.assertNothingLeft();
  });

  it("refuses skew at preview, warns one minor ahead, and copes with unknown inputs", async () => {
    await assert.rejects(stack.preview(program({ version: "1.30.1" })), /version: 1.30.1 is 4 minor versions behind/);
    const chained = async () => {
      const first = new NodePool("first", world.args({ version: "1.35.0" }));
      new NodePool(
        "second",
        world.args({ kubeconfig: first.kubeconfig, size: first.machines.length, labels: { a: first.revision } }),
      );
    };
    assert.match(
      (await stack.preview(chained)).stdout,
      /warning: version: 1.35.0 is newer than the API server \(1.34.3\)/,
    );
    await assert.rejects(stack.up(chained), /version: 1.35.0 is newer than the API server/);
    assert.deepEqual(world.calls(), []);
  });

  it("says how to go on when the cluster is gone, and then deletes the machines undrained", async () => {
    const kubeconfig = path.join(world.folder, "config");
    fs.writeFileSync(kubeconfig, world.kubeconfig);
    await stack.up(program({ kubeconfig }));
    fs.rmSync(kubeconfig);
    await assert.rejects(stack.destroy(), /kubeconfig: there is no file .* No machine was deleted. Fix that/);
    assert.equal(world.names().length, 2);
    fs.writeFileSync(kubeconfig, world.kubeconfig.replace(world.plane.server, await deadServer()));
    stack.stack.workspace.envVars.MUSTER_DELETE_UNREACHABLE = "true";
    await stack.destroy();
    assert.deepEqual(world.names(), []);
  });

  it("runs a standalone Machine, which fails with the original cause and leaves nothing", async () => {
    const machine = (cloud) => async () => {
      const { name, version, health } = new Machine("gpu", world.args({ size: undefined, cloud }));
      return { name, version, status: health.status };
    };
    await assert.rejects(stack.up(machine({ image: "fails-late" })), /the disk of gpu-\w+ could not be attached/);
    await world.assertNothingLeft();
    const { outputs } = await stack.up(machine());
    assert.deepEqual(
      [[outputs.name.value], outputs.version.value, outputs.status.value],
      [world.names(), "1.33.4", "healthy"],
    );
    await stack.destroy();
    await world.assertNothingLeft();
  });
});
