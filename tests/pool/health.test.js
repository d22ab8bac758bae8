const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { Nodes, Secrets } = require("../../dist/kube/kinds");
const { eventually } = require("../support/eventually");
const { drivePool } = require("./driver");
const { usePoolFixture } = require("./fixture");

describe("a pool's health, on a real API server with the least RBAC", () => {
  const world = usePoolFixture();
  const { args } = world;
  const statuses = (machines) => machines.map(({ health }) => health.status);
  const callsSince = (count) =>
    world
      .calls()
      .slice(count)
      .map(({ call }) => call);
  function healthHook(body) {
    const module = path.join(world.folder, "hooks.cjs");
    fs.writeFileSync(module, `exports.onHealthCheck = async ({ machine, node }, next) => { ${body} };`);
    return { module };
  }

  it("restarts a sick machine first, and replaces it when it falls sick again", async () => {
    const pool = drivePool();
    const inputs = args({ cloud: { restartable: true } });
    const [{ name }] = await pool.up(inputs);
    world.inject({ sick: [name], restartHelps: true });
    assert.deepEqual(statuses(await pool.up(inputs)), ["healthy", "healthy"]);
    assert.deepEqual(callsSince(2), ["restart"]);
    await world.assertNoMarks();

    world.inject({ sick: [name] });
    await pool.up(inputs);
    assert.deepEqual(callsSince(3), ["create", "delete"]);
    assert.ok(!world.names().includes(name));
  });

  it("judges conditions over time, and only those that it is given", async () => {
    const pool = drivePool();
    const [{ name }] = await pool.up(args());
    const { conditions } = (await world.api.get(Nodes, { name })).status;
    const lastTransitionTime = new Date(Date.now() - 60_000).toISOString().replace(/\.\d+/, "");
    const deadlock = { type: "KernelDeadlock", status: "True", lastTransitionTime };
    await world.api.patch(Nodes, { name }, { status: { conditions: [...conditions, deadlock] } }, "status");
    assert.equal(await pool.preview(args()), false);
    const health = { conditions: ["KernelDeadlock"] };
    assert.deepEqual(statuses(await pool.up(args({ health }))), ["unknown", "healthy"]);
    await pool.up(args({ health: { ...health, unhealthyAfter: "30s" } }));
    assert.match(pool.output, new RegExp(`replace ${name}: unhealthy: KernelDeadlock has been True for 1m`));
    assert.ok(!world.names().includes(name));
  });

  it("puts the user's hook outermost, and calls one that throws unknown", async () => {
    const pool = drivePool();
    const [first, second] = await pool.up(args());
    world.inject({ sick: [first.name, second.name] });
    const hooks = healthHook(`
      if (machine.name === "${second.name}") throw new Error("no metrics");
      const { reason } = await next();
      return { status: "healthy", reason: reason + " " + (node.metadata.creationTimestamp instanceof Date) };`);
    assert.deepEqual(
      (await pool.up(args({ hooks }))).map(({ health }) => health),
      [
        { status: "healthy", reason: "StatusCheck true" },
        { status: "unknown", reason: "HealthCheckFailed", message: "the health check failed: no metrics" },
      ],
    );
    assert.deepEqual(callsSince(2), []);
  });

  it("calls a hook that hangs unknown", async () => {
    const pool = drivePool();
    await pool.up(args({ size: 1 }));
    pool.state.hooks = healthHook("await new Promise(() => {});");
    assert.match((await pool.refresh())[0].health.message, /timed out after 10s/);
  });

  it("caps its attempts when every replacement is sick too", async () => {
    const pool = drivePool();
    const inputs = args({ size: 1, hooks: healthHook(`return { status: "unhealthy", reason: "Always" };`) });
    assert.deepEqual(statuses(await pool.up(inputs)), ["unhealthy"]);
    assert.equal(world.calls("create").length, 4);
    assert.match(pool.output, /Repair is paused, since too many machines were replaced/);
    assert.equal(await pool.preview(inputs), false);
  });

  it("holds off when too many look sick or repair is off, but still replaces a machine that is gone", async () => {
    const pool = drivePool();
    const machines = await pool.up(args({ size: 4 }));
    for (const { name } of machines.slice(0, 3)) await world.silence(name);
    await pool.up(args({ size: 4 }));
    assert.match(pool.output, /3 running machines are unhealthy or NotReady, and health.maxUnhealthy allows 2/);
    assert.deepEqual(callsSince(4), []);

    world.vanish(machines[0].name);
    await pool.up(args({ size: 4, health: { repair: false } }));
    assert.deepEqual(
      world.calls("delete").map(({ name }) => name),
      [machines[0].name],
    );
    assert.deepEqual([world.names().length, (await world.nodes()).length], [4, 4]);
  });

  it("takes a cloud that is down for unknown, and a Ready Node over a provider that does not list it", async () => {
    const pool = drivePool();
    await pool.up(args());
    world.inject({ down: true });
    assert.equal(await pool.preview(args()), false);
    await assert.rejects(pool.up(args({ size: 1 })), /Cannot list the pool's machines: the cloud is down/);
    await assert.rejects(pool.destroy(), /the cloud is down/);
    world.inject({ blind: true });
    assert.equal(await pool.preview(args()), false);
    assert.match(
      pool.output,
      /but their kubelets still post node status. That usually means credentials for the wrong account/,
    );
    world.inject({ down: true });
    assert.deepEqual(statuses(await pool.refresh()), ["unknown", "unknown"]);
    assert.deepEqual(callsSince(2), []);
  });

  it("destroys a machine that never joined, and sweeps one whose time is up along with stale tokens", async () => {
    const interruptedCreate = async (pool, count) => {
      const stop = new AbortController();
      const run = pool.up(args({ size: 1, cloud: { image: "never-joins" } }), stop.signal);
      await eventually("the machine exists", () => world.calls("create").length === count);
      stop.abort(new Error("the job was cancelled"));
      await assert.rejects(run, /Stopped/);
      assert.equal(world.names().length, 1);
    };
    const doomed = drivePool();
    await interruptedCreate(doomed, 1);
    await doomed.destroy();
    await world.assertNothingLeft();

    const pool = drivePool();
    await interruptedCreate(pool, 2);
    const [stuck] = world.names();
    const labels = { "muster/pool": pool.state.owner, "muster/machine": "long-gone" };
    await world.api.create(Secrets, { metadata: { name: "bootstrap-token-stale0", namespace: "kube-system", labels } });
    await pool.preview(args({ size: 1, cloud: { image: "never-joins" } }));
    assert.match(pool.output, new RegExp(`wait for ${stuck}: it is still starting`));
    await pool.preview(args({ size: 1, cloud: { image: "never-joins" }, rollout: { joinTimeout: "1ms" } }));
    assert.match(pool.output, new RegExp(`replace ${stuck}: it did not join within 1ms`));
    const [machine] = await pool.up(args({ size: 1 }));
    assert.deepEqual([world.names(), await world.tokens()], [[machine.name], []]);
  });

  it("keeps two runs off one pool", async () => {
    const pool = drivePool();
    await pool.up(args({ size: 1 }));
    const grow = () => pool.up(args({ size: 3, cloud: { image: "good" }, rollout: { minReady: "2s" } }));
    await Promise.all([grow(), grow()]);
    assert.match(pool.output, /waiting for another run's lease/);
    assert.equal(world.calls("create").length, 3);
  });
});
