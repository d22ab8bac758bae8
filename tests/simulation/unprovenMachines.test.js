// Machines of a rollout that have failed the canary's checks, or have gone into service without them.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE, withPool } = require("./pools.js");
const { when } = require("./story/faults.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");

const logs = { kind: "DaemonSet", namespace: "kube-system" };
const HOUR = 60 * MINUTE;

describe("a new machine that is a storage Node, beside an older replicated volume", () => {
  function installMayastor({ cluster, clock }) {
    cluster.allowAgent();
    const labelled = { metadata: { labels: { "openebs.io/engine": "mayastor" } } };
    cluster.nodes.watchers.add(({ type, object }) => {
      if (type === "ADDED") clock.after(1, () => cluster.nodes.patch(object.metadata.name, labelled));
    });
    const claimRef = { namespace: "default", name: "data" };
    cluster.store("PersistentVolumeClaim").put({ metadata: claimRef, spec: { volumeName: "data" } });
    const csi = { driver: "io.openebs.csi-mayastor" };
    cluster.store("PersistentVolume").put({ metadata: { name: "data" }, spec: { claimRef, csi } });
  }

  it("goes if it is a failed canary", () =>
    withPool({ alone: true, spec: { size: 2 }, apps: { api: { replicas: 2 } } }, async (world, spec) => {
      const { cloud, stack } = world;
      installMayastor(world);
      assert.match((await stack.up({ ...spec, image: "crashing" })).error.message, /CrashLoopBackOff/);
      assertSucceeded(await stack.up(spec));
      assert.deepEqual(
        cloud.all().map(({ image }) => image),
        ["first", "first"],
      );
    }));

  for (const image of ["noDaemon", "tainted"])
    it(`stays if it joined a scale-up with a warning, on the image ${image}`, () =>
      withoutChecker({}, async (world, spec) => {
        await deploy(world, "logs", logs);
        installMayastor(world);
        await world.clock.sleep(600_000);
        const { made } = await world.stack.up({ ...spec, image, holdBack: 3, size: 4 });
        assert.match((await world.stack.up({ ...spec, size: 4 })).error?.message ?? "it succeeded", /default\/data/);
        assert.ok(world.cloud.machines.has(made[0].name));
      }));

  for (const [how, change] of Object.entries({
    "a rollout that counted on it has failed": { size: 3 },
    "another canary is rolled back": { size: 4, rollout: { onFailure: "rollBack" } },
  }))
    it(`stays after such a warning when ${how}`, () =>
      withoutChecker({}, async (world, spec) => {
        await deploy(world, "logs", logs);
        installMayastor(world);
        await world.clock.sleep(HOUR);
        const { made } = await world.stack.up({ ...spec, image: "noDaemon", holdBack: 3, size: 4 });
        assert.match((await world.stack.up({ ...spec, image: "noDaemon", ...change })).error.message, /DaemonSet/);
        await world.stack.up({ ...spec, size: 4 });
        assert.ok(world.cloud.machines.has(made[0].name));
      }));

  it("stays if a repair has finished its join", () =>
    withoutChecker({ spec: { minReady: "30s" } }, async (world, spec) => {
      const { cloud, clock, stack } = world;
      await deploy(world, "logs", logs);
      installMayastor(world);
      await clock.sleep(HOUR);
      let readyAt;
      const isSettling = () => cloud.all()[3]?.wasReady && clock.now() - (readyAt ??= clock.now()) > 3000;
      await stack.up(
        { ...spec, image: "second", holdBack: 3, size: 4 },
        when(isSettling, (run) => run.stop()),
      );
      const { name } = cloud.all()[3];
      assertSucceeded(await stack.repair());
      await clock.sleep(HOUR);
      assertSucceeded(await stack.up({ ...spec, image: "second", holdBack: 3, size: 4 }));
      await stack.up({ ...spec, size: 4 });
      assert.ok(cloud.machines.has(name));
    }));
});

describe("a machine that joined a scale-up with a warning of its taint", () => {
  for (const change of [{ size: 4 }, { size: 4, maxSurge: 0 }, { size: 3 }])
    it(`costs no old machine when the rollout goes on with ${JSON.stringify(change)}`, () =>
      withoutChecker({}, async (world, spec) => {
        await deploy(world, "logs", logs);
        assertSucceeded(await world.stack.up({ ...spec, image: "tainted", holdBack: 3, size: 4 }));
        await world.clock.sleep(HOUR);
        const { error, ready } = await outcomeOf(
          world,
          await world.stack.up({ ...spec, image: "tainted", ...change }),
          "logs",
        );
        assert.match(error ?? "it succeeded", /it has the taint example.com\/never-ready/);
        assert.equal(ready, 3);
      }));

  it("counts once the taint is lifted", () =>
    withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
      const { made } = await world.stack.up({ ...spec, image: "tainted", holdBack: 1, size: 2 });
      world.cluster.nodes.patch(made[0].name, { spec: { taints: [] } });
      assertSucceeded(await world.stack.up({ ...spec, image: "tainted" }));
      assert.deepEqual([...world.cloud.machines.keys()], [made[0].name]);
    }));
});
