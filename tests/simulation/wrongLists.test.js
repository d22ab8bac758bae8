// What a wrong list or a refused delete must not cost. The referee judges these stories too.
const assert = require("node:assert/strict");
const { assertInOrder, assertSucceeded } = require("./outcome.js");
const { excuse, refusingDeletes, withPool } = require("./pools.js");
const { when } = require("./story/faults.js");
const { Person } = require("./story/person.js");
const { isHealthy } = require("./world/objects.js");

const LEDGER = { ledger: { kind: "StatefulSet", replicas: 1, volume: "local" } };

const alone = (options, story) => withPool({ alone: true, ...options }, story);

describe("a machine with a local volume", () => {
  const options = { spec: { size: 1 }, traits: { scoped: true }, apps: LEDGER };

  it("is not deleted when it is stopped and every list leaves it out", () =>
    alone(options, async (world, spec) => {
      const [machine] = world.cloud.all();
      excuse(world, "rule 23");
      world.cloud.harm(machine, "stopped");
      await world.clock.sleep(120_000);
      await world.stack.up(spec, { lists: "empty" });
      assert.match((await world.stack.up(spec)).error.message, /holds the local volume/);
      assert.equal(machine.state, "stopped");
    }));

  it("is not deleted when no list has shown it yet, and someone deletes its Node", () => {
    let isLate = true;
    const provider = (real) => ({ ...real, list: async (...args) => (isLate ? [] : real.list(...args)) });
    return alone({ ...options, sabotage: { provider } }, async (world, spec) => {
      const [machine] = world.cloud.all();
      excuse(world, "rule 7", "rule 23");
      world.cloud.harm(machine, "nodeDeleted");
      await world.clock.sleep(60_000);
      world.clock.after(2000, () => (isLate = false));
      await world.stack.up(spec);
      assert.equal(machine.state, "running");
    });
  });

  it("stops a rename when it is stopped and every list leaves it out", () => {
    const provider = (real) => ({
      ...real,
      list: async (...args) => (await real.list(...args)).filter(({ state }) => state !== "stopped"),
    });
    return alone({ ...options, sabotage: { provider } }, async (world, spec) => {
      const [machine] = world.cloud.all();
      world.cloud.harm(machine, "stopped");
      await world.clock.sleep(120_000);
      const { error } = await world.stack.up({ ...spec, name: "renamed" });
      assert.match(error.message, /does not list workers-\w+, which holds the local volume/);
      assert.equal(machine.state, "stopped");
    });
  });

  it("keeps its Node when only two lists leave it out", () => {
    let wrongLists = 0;
    const provider = (real) => ({ ...real, list: async (...args) => (wrongLists-- > 0 ? [] : real.list(...args)) });
    return alone({ ...options, sabotage: { provider } }, async (world) => {
      const [machine] = world.cloud.all();
      world.cloud.harm(machine, "silent");
      await world.clock.sleep(120_000);
      wrongLists = 2;
      await world.stack.repair();
      assert.ok(world.cloud.machines.has(machine.name) && world.cluster.nodes.get(machine.name));
    });
  });

  it("is kept when it got the volume after its delete was refused", () => {
    let isProtected = true;
    const refuse = () => Promise.reject(new Error("termination protection"));
    const provider = (real) => (isProtected ? { ...real, delete: refuse } : real);
    return alone({ spec: { size: 1 }, sabotage: { provider }, apps: {} }, async (world, spec) => {
      const [machine] = world.cloud.all();
      assert.match((await world.stack.up({ ...spec, size: 0 })).error.message, /termination protection/);
      new Person(world).uncordon(machine);
      world.cluster.workloads.deploy("ledger", LEDGER.ledger);
      await world.clock.sleep(10_000);
      isProtected = false;
      assertSucceeded(await world.stack.up(spec));
      assert.deepEqual(world.cloud.all(), [machine]);
      assertInOrder(world, spec);
    });
  });

  for (const [what, isSent] of Object.entries({
    "goes back into service after a destroy that was killed before its delete": false,
    "is replaced after a destroy that was killed just after its delete": true,
  })) {
    it(what, () => {
      let onDelete;
      const provider = (real) => ({ ...real, delete: (...args) => onDelete(() => real.delete(...args)) });
      return alone(
        { ...options, sabotage: { provider }, delays: { listLag: [25_000, 25_000] } },
        async (world, spec) => {
          const [machine] = world.cloud.all();
          await world.clock.sleep(60_000);
          onDelete = async (send) => {
            if (isSent) void send();
            await world.clock.sleep(500);
            onDelete = (send) => send();
            world.stack.runs.at(-1).kill();
            return new Promise(() => {});
          };
          await world.stack.destroy();
          assertSucceeded(await world.stack.up(spec));
          assertInOrder(world, spec);
          assert.equal(world.cloud.all().includes(machine), !isSent);
        },
      );
    });
  }

  for (const state of ["deleting", "stopped"]) {
    it(`is not put back into service while a slow delete has it listed as ${state}, with its Node still Ready`, () => {
      let onDelete;
      let shown = {};
      const provider = (real) => ({
        ...real,
        delete: () => onDelete(),
        list: async (...args) => (await real.list(...args)).map((info) => ({ ...info, ...shown })),
      });
      return alone({ ...options, sabotage: { provider } }, async (world, spec) => {
        const [{ name }] = world.cloud.all();
        onDelete = () => {
          world.clock.after(25_000, () => (shown = { state }));
          world.stack.runs.at(-1).kill();
          onDelete = () => Promise.reject(new Error("it is being deleted"));
          return new Promise(() => {});
        };
        await world.stack.destroy();
        assert.ok((await world.stack.up(spec)).error);
        assert.equal(world.cluster.recorded[name].phase, "deleting");
        assert.ok(world.cluster.nodes.get(name).spec.unschedulable);
      });
    });
  }
});

describe("a machine that is switched off for maintenance", () => {
  it("is left alone when every list leaves it out", () =>
    alone({ spec: { size: 1 }, traits: { scoped: true }, apps: {} }, async (world, spec) => {
      const [machine] = world.cloud.all();
      const person = new Person(world);
      person.maintain(machine);
      person.park(machine);
      await world.clock.sleep(120_000);
      const { warnings } = await world.stack.up(spec, { lists: "empty" });
      assert.match(warnings.join("\n"), /is left alone, since it has muster\/maintenance=true/);
      assert.deepEqual(world.cloud.all(), [machine]);
    }));
});

describe("an up that cannot reach the provider", () => {
  it("does not report that nothing is to do while a killed run's cordon is in place", () =>
    alone({ traits: { scoped: true } }, async (world, spec) => {
      const isCordoned = () => world.referee.nodes.cordonedBy.size > 0;
      const kill = when(isCordoned, (run) => run.kill());
      await world.stack.up({ ...spec, image: "second" }, kill);
      const { error } = await world.stack.up(spec, { account: "account-2" });
      assert.match(error.message, /credentials are for account-2/);
    }));
});

describe("a machine that is listed with another provider id while its Node is Ready", () => {
  const withCopy = (story) =>
    alone({ spec: { size: 2 }, traits: { scoped: true }, apps: {} }, async (world, spec) => {
      await world.clock.sleep(5000);
      await story(world, { ...spec, image: "second" }, world.cloud.all()[0]);
    });

  it("is left alone as a copy if that Node falls silent", () =>
    withCopy(async ({ cloud, stack }, spec, machine) => {
      cloud.copy(machine);
      cloud.harm(machine, "vanished");
      assertSucceeded(await stack.up(spec));
      assert.equal(cloud.copies.size, 1);
    }));

  it("is replaced as the pool's own if that Node stays Ready", () =>
    withCopy(async (world, spec, machine) => {
      Object.assign(machine, { providerId: "sim://north/anew", createdAt: new Date(world.clock.now()).toISOString() });
      assertSucceeded(await world.stack.up(spec));
      assertInOrder(world, spec);
    }));
});

describe("a copy of a machine that is gone", () => {
  it("is not taken for the original when Muster looks for that again", () =>
    alone({ spec: { size: 1 }, traits: { scoped: true, restarts: true }, apps: LEDGER }, async (world, spec) => {
      const { cloud, clock, stack } = world;
      const [machine] = cloud.all();
      cloud.copy(machine);
      assertSucceeded(await stack.up({ ...spec, credentials: "new" }));
      cloud.harm(machine, "vanished");
      await clock.sleep(15_000);
      assertSucceeded(await stack.up(spec));
      assert.equal(cloud.copies.size, 1);
      assertInOrder(world, spec);
    }));

  for (const hasNode of [true, false]) {
    it(`is kept although no list has shown both, ${hasNode ? "with" : "without"} the original's Node`, () =>
      alone({ spec: { size: 1 }, traits: { scoped: true }, apps: {} }, async (world, spec) => {
        const { cloud, cluster, clock, stack } = world;
        const [machine] = cloud.all();
        cloud.copy(machine);
        cloud.harm(machine, "vanished");
        await clock.sleep(60_000);
        if (!hasNode) cluster.nodes.remove(machine.name);
        const run = await stack.up(spec);
        assert.equal(cloud.copies.size, 1);
        assert.match(run.warnings.join(), /are copies that Muster did not make/);
        assertInOrder(world, spec);
      }));
  }
});

describe("a machine whose delete was refused", () => {
  for (const isCordoned of [true, false]) {
    it(`stays ${isCordoned ? "cordoned" : "uncordoned"} under muster/maintenance`, () =>
      withPool({ sabotage: refusingDeletes() }, async (world, before) => {
        const { cloud, cluster, clock, stack } = world;
        const spec = { ...before, size: 2 };
        assert.match((await stack.up(spec)).error.message, /denied/);
        const machine = cloud.all().find(({ name }) => cluster.recorded[name].phase === "deleting");
        const person = new Person(world);
        person.maintain(machine);
        if (!isCordoned) person.uncordon(machine);
        await clock.sleep(1000);
        assert.match((await stack.up(spec)).warnings.join("\n"), /is left alone/);
        assert.equal(!!cluster.nodes.get(machine.name).spec.unschedulable, isCordoned);
      }));
  }

  it("is drained although its Node has registered again since", () => {
    const { provider, allowDeletes } = refusingDeletes();
    return withPool({ sabotage: { provider } }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      const [machine] = cloud.all();
      cloud.harm(machine, "nodeDeleted");
      assert.match((await stack.up(spec)).error.message, /denied/);
      cloud.restart(machine);
      await clock.sleep(20_000);
      assert.ok(cluster.pods.on(machine.name).some(isHealthy));
      allowDeletes();
      assertSucceeded(await stack.up(spec));
      assertInOrder(world, spec);
    });
  });
});

describe("a machine that a stopped run requested in another region", () => {
  it("is not kept when its kubelet registers before any list has it", () =>
    withPool(
      { delays: { listLag: [25_000, 25_000], boot: [8000, 8000] }, spec: { maxUnavailable: 0 } },
      async (world, before) => {
        const { cloud, stack, clock } = world;
        await clock.sleep(30_000);
        const isRequested = () => cloud.all().some(({ region }) => region === "south");
        const spec = { ...before, image: "second" };
        await stack.up(
          { ...spec, region: "south" },
          when(isRequested, (run) => run.stop()),
        );
        assertSucceeded(await stack.up(spec));
        assertInOrder(world, spec);
      },
    ));
});
