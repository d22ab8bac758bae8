// Machines and Nodes that change hands in mid-run. The referee judges each of these stories too.
const assert = require("node:assert/strict");
const { assertInOrder, assertSucceeded } = require("./outcome.js");
const { withPool } = require("./pools.js");
const { when } = require("./story/faults.js");
const { Person } = require("./story/person.js");
const { BAD_VERSION } = require("./world/images.js");
const { DEDICATED, isHealthy } = require("./world/objects.js");

describe("a new machine that is marked for replacement as it joins", () => {
  it("first starts the pods that had no room", () => {
    const options = { alone: true, spec: { size: 1, maxSurge: 0 }, apps: { api: { replicas: 1 } } };
    return withPool({ ...options, delays: { podStart: [5000, 5000] } }, async (world, spec) => {
      const { cloud, cluster, referee } = world;
      await world.clock.sleep(5000);
      const joined = () => cloud.all().find(({ name, image }) => image === "second" && referee.nodes.usable.has(name));
      const mark = when(joined, () => new Person(world).replace(joined()));
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }, mark));
      assert.equal(cloud.made, 3);
      assert.ok(cluster.pods.store.all().some(isHealthy));
    });
  });
});

describe("a machine that joins in a scale-up", () => {
  it("runs its DaemonSets before another is drained in the same run", () => {
    const options = { spec: { size: 2, maxUnavailable: 1 }, apps: { logs: { kind: "DaemonSet" } } };
    return withPool(options, async (world, spec) => {
      const { cloud, clock } = world;
      const [old] = cloud.all();
      world.delays.podStart = [20_000, 20_000];
      clock.after(9000, () => new Person(world).replace(old));
      assertSucceeded(await world.stack.up({ ...spec, size: 3, minReady: "10s" }));
      assert.ok(!cloud.machines.has(old.name));
    });
  });
});

describe("a host that is joined again", () => {
  it("is drained for a new NoExecute taint, since the pods of its earlier Node have started", () => {
    const apps = { api: { replicas: 1, tolerates: "none" } };
    return withPool({ apps, traits: { hosts: ["host-0"] }, spec: { size: 1 } }, async (world, spec) => {
      const { cloud, clock, stack } = world;
      cloud.harm(cloud.all()[0], "vanished");
      await clock.sleep(30_000);
      await stack.up(
        spec,
        when(
          () => cloud.made === 2,
          (run) => run.kill(),
        ),
      );
      await clock.sleep(10_000);
      const next = { ...spec, taints: [{ key: DEDICATED, effect: "NoExecute" }] };
      assertSucceeded(await stack.up(next));
      assertInOrder(world, next);
    });
  });
});

describe("a Node that is deleted", () => {
  it("does not pass for upgraded in place", () =>
    withPool({ apps: {}, spec: { size: 1, strategy: "inPlace" } }, async (world, spec) => {
      const { cloud, stack } = world;
      const [machine] = cloud.all();
      const harm = when(
        (run) => run.hasWritten,
        () => cloud.harm(machine, "nodeDeleted"),
      );
      assert.match((await stack.up({ ...spec, version: BAD_VERSION }, harm)).error.message, /no Node registered/);
      await stack.repair();
      assert.deepEqual(
        cloud.all().map(({ version }) => version),
        [spec.version],
      );
    }));

  it("goes back into service for its local volume, after a destroy that was stopped", () => {
    const apps = { ledger: { kind: "StatefulSet", replicas: 1, volume: "local" } };
    return withPool({ apps, spec: { size: 1 } }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      const [machine] = cloud.all();
      await stack.destroy(
        when(
          () => cluster.recorded[machine.name].phase === "deleting",
          (run) => run.kill(),
        ),
      );
      cloud.harm(machine, "nodeDeleted");
      cloud.heal(machine);
      await clock.sleep(30_000);
      assertSucceeded(await stack.up(spec));
      assertInOrder(world, spec);
    });
  });
});
