const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const path = require("node:path");
const { ConfigMaps } = require("../../dist/kube/kinds");
const { eventually } = require("../support/eventually");
const { drivePool } = require("./driver");
const { usePoolFixture } = require("./fixture");
const { addWorkload, needing } = require("./pods");

describe("doubt about a pool's machines, on a real API server with the least RBAC", () => {
  const world = usePoolFixture();
  const { args } = world;
  let pool, names;
  beforeEach(async () => {
    pool = drivePool();
    names = (await pool.up(args())).map(({ name }) => name);
  });
  afterEach(() => delete process.env.MUSTER_DELETE_UNREACHABLE);
  const assertUntouched = () => assert.deepEqual([world.names(), world.calls().length], [names, 2]);

  it("replaces nothing when a list names each machine twice", async () => {
    world.inject({ repeats: true });
    assert.equal(await pool.preview(args()), false);
  });

  it("believes a kubelet that reports NotReady over an empty list", async () => {
    for (const name of names) await world.silence(name, "False");
    world.inject({ blind: true });
    await pool.up(args());
    assert.match(pool.output, /their kubelets still post node status/);
    assertUntouched();
  });

  it("neither replaces nor forgets stopped machines under another account's credentials", async () => {
    for (const name of names) await world.silence(name);
    world.inject({ account: "elsewhere" });
    const wrongAccount = /belong to home, but the credentials are for elsewhere/;
    await assert.rejects(pool.up(args({ size: 3 })), wrongAccount);
    await assert.rejects(pool.destroy(), wrongAccount);
    assertUntouched();
  });

  it("calls health unknown in a refresh when the cloud cannot even describe itself", async () => {
    world.inject({ undescribed: true });
    assert.deepEqual(
      (await pool.refresh()).map(({ health }) => health.status),
      ["unknown", "unknown"],
    );
  });

  it("leaves a copy of a machine and its original alone, and does not end a destroy while the copy has the tags", async () => {
    world.edit(names[0], { providerId: "folder://north/copy" }, "zz-copy");
    await pool.up(args({ labels: { team: "a" } }));
    assert.match(pool.output, /north\/copy carry the pool's tags/);
    assert.equal(world.calls().length, 2);
    await assert.rejects(pool.destroy(), /north\/copy/);
    assert.deepEqual(
      world.machines().map(({ providerId }) => providerId),
      ["folder://north/copy"],
    );
    fs.rmSync(path.join(world.folder, "north", "zz-copy.json"));
    await pool.destroy();
    await world.assertNothingLeft();
  });

  it("leaks no machine when a state from before a replacement is destroyed", async () => {
    await drivePool("workers", { beside: pool }).up(args());
    await pool.destroy();
    await world.assertNothingLeft();
  });

  it("refuses a stack of the same name from another backend", async () => {
    const other = drivePool("workers", { beside: pool, backend: "s3://state" });
    await assert.rejects(other.up(args({ size: 1 })), /another Pulumi backend/);
    assertUntouched();
  });

  describe("when the stack moves to another backend", () => {
    const LEFT_BEHIND = /This stack has moved to another Pulumi backend/;
    const copyTo = (backend, { id, state } = pool) =>
      Object.assign(drivePool("workers", { beside: pool, backend }), { id, state });

    it("refuses the old copy, until the state moves back or the record is deleted", async () => {
      const moved = copyTo("s3://state");
      await moved.up(args());
      await assert.rejects(pool.preview(args({ size: 1 })), LEFT_BEHIND);
      const inputs = { ...args({ size: 1 }), componentUrn: pool.state.componentUrn };
      await assert.rejects(pool.resource().update(pool.id, pool.state, inputs), LEFT_BEHIND);

      pool.state = moved.state;
      await pool.up(args());
      await assert.rejects(moved.up(args({ size: 1 })), LEFT_BEHIND);
      await world.api.delete(ConfigMaps, { namespace: "kube-system", name: `muster-pool-${pool.state.owner}` });
      await moved.up(args());
      assertUntouched();
    });

    it("accepts a state that missed the end of its last update, here or in a new backend", async () => {
      const before = pool.state;
      await pool.up(args({ labels: { team: "a" } }));
      pool.state = before;
      await pool.up(args());
      await copyTo("s3://state", { id: pool.id, state: before }).up(args());
      assertUntouched();
    });

    it("accepts a state that two computers share, after a run on the other was stopped and not stored", async () => {
      const other = copyTo("file:///mounted");
      await other.up(args());
      const shared = other.state;
      await stopped(other);
      pool.state = shared;
      await pool.up(args());

      other.state = pool.state;
      await stopped(other);
      await pool.up(args());
    });

    async function stopped(copy) {
      const stop = new AbortController();
      const creates = world.calls().length;
      const running = assert.rejects(copy.up(args({ cloud: { image: "slow" } }), stop.signal), /Stopped/);
      await eventually("a machine is asked for", () => world.calls().length > creates);
      stop.abort(new Error("the test ends it"));
      await running;
    }
  });

  describe("with MUSTER_DELETE_UNREACHABLE", () => {
    const pointAt = (change) => (pool.state.kubeconfig = change(pool.state.kubeconfig));
    const unreachable = (text) => text.replace(/server: .*/, "server: https://127.0.0.1:1");

    it("deletes only the pools that it names", async () => {
      pointAt(unreachable);
      process.env.MUSTER_DELETE_UNREACHABLE = "0123456789abcdef";
      await assert.rejects(pool.destroy(), new RegExp(`MUSTER_DELETE_UNREACHABLE=${pool.state.owner}`));
      assertUntouched();
      process.env.MUSTER_DELETE_UNREACHABLE += `,${pool.state.owner}`;
      await pool.destroy();
      assert.deepEqual(world.names(), []);
    });

    it("deletes nothing after a failed login", async () => {
      pointAt((text) => text.replace(/token: .*/, "token: expired"));
      process.env.MUSTER_DELETE_UNREACHABLE = "true";
      await assert.rejects(pool.destroy(), /applies only to a network failure/);
      assertUntouched();
    });

    it("deletes nothing when a restarting API server or a broken proxy is the cause", async () => {
      const server = http.createServer((_, response) => response.writeHead(503).end('{"kind":"Status","code":503}'));
      await once(server.listen(0, "127.0.0.1").unref(), "listening");
      const { kubeconfig } = pool.state;
      process.env.MUSTER_DELETE_UNREACHABLE = "true";
      for (const fault of [
        `server: http://127.0.0.1:${server.address().port}`,
        "$&\n$1proxy-url: http://127.0.0.1:1",
      ]) {
        pool.state.kubeconfig = kubeconfig.replace(/(?<=^( *))server: .*/m, fault);
        await assert.rejects(pool.destroy(), /(answered 503|cannot reach)[^]*applies only to a network failure/);
        assertUntouched();
      }
    });

    it("deletes nothing that a replacement in the same run has taken over", async () => {
      const replacement = drivePool("workers", { beside: pool });
      replacement.run = pool.run = {};
      await replacement.up(args());
      pointAt(unreachable);
      process.env.MUSTER_DELETE_UNREACHABLE = "true";
      await assert.rejects(pool.drop(), /is refused/);
      assertUntouched();
    });
  });

  describe("a template that has not proved itself", () => {
    const images = () => world.machines().map(({ image }) => image);

    it("is not used to refill the pool or to grow it", async () => {
      world.vanish(names[0]);
      await world.silence(names[0]);
      await assert.rejects(pool.up(args({ size: 3, cloud: { image: "wrong-version" } })), /its kubelet is at 1.32.0/);
      assert.deepEqual(images(), ["good", "good", "good"]);
    });

    it("goes when a staged rollout is reverted, although holdBack stays", async () => {
      const rollout = { holdBack: 1 };
      await pool.up(args({ cloud: { image: "next" }, rollout }));
      assert.deepEqual(images().sort(), ["good", "next"]);
      await pool.up(args({ rollout }));
      assert.deepEqual(images(), ["good", "good"]);
    });
  });

  it("replaces a machine whose pods have no room for its restart", async () => {
    await addWorkload(world, "Deployment", "web", { replicas: 2, podSpec: needing("3") });
    world.inject({ sick: [names[0]] });
    await pool.up(args({ cloud: { restartable: true } }));
    assert.deepEqual(
      world
        .calls()
        .slice(2)
        .map(({ call }) => call),
      ["create", "delete"],
    );
  });
});
