// Pools whose pods have volumes that attach in one zone only.
const assert = require("node:assert/strict");
const { readyLater, withPatientPool } = require("./outages.js");
const { assertSucceeded } = require("./outcome.js");
const { excuse, machinesIn, MINUTE } = require("./pools.js");
const { podsOf } = require("./scriptedPods.js");
const { watchFewest } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { HOSTNAME, ZONE } = require("./world/objects.js");
const { GRANTS } = require("./world/rbac.js");

/** By default each Node has one replica, and room for no second, as under an anti-affinity. */
function withZonalDisks({ zones, size, replicas = size, room = 1, ...more }, story) {
  const options = { spec: { size, ...more }, apps: {}, traits: { zones: [...zones], room } };
  return withPatientPool(options, async (world, spec) => {
    world.delays.boot = [60_000, 90_000];
    world.cluster.workloads.deploy("db", { kind: "StatefulSet", replicas, volume: "zonal", maxUnavailable: 1 });
    assert.equal(await readyLater(world, "db"), replicas);
    await story(world, spec);
  });
}

async function deployInZone(world, name, zone, replicas = 1) {
  const db = world.cluster.workloads.deploy(name, { kind: "StatefulSet", replicas, volume: "zonal" });
  db.podSpec.nodeSelector = { [ZONE]: zone };
  assert.equal(await readyLater(world, name), replicas);
}

const machineIn = (world, zone) => machinesIn(world, zone)[0];
const zonesOf = ({ cloud }) =>
  cloud
    .all()
    .map(({ placement }) => placement.zone)
    .sort()
    .join("");

describe("a pool with zonal disks, whose size is no multiple of its zones", () => {
  for (const { size, zones } of [
    { size: 3, zones: "ab" },
    { size: 5, zones: "abc" },
  ]) {
    it(`rolls ${size} machines in ${zones.length} zones`, () =>
      withZonalDisks({ size, zones }, async ({ stack }, spec) => {
        assertSucceeded(await stack.up({ ...spec, image: "second" }));
      }));
  }

  for (const limits of [{ maxSurge: 2 }, { maxSurge: "100%" }, { maxSurge: 1, maxUnavailable: 1 }])
    it(`keeps its zones under ${JSON.stringify(limits)}`, () =>
      withZonalDisks({ size: 7, zones: "abc", ...limits }, async (world, spec) => {
        assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
        assert.equal(zonesOf(world), "aaabbcc");
      }));

  for (const maxSurge of [0, 1])
    it(`keeps its zones through a kill and in any order of them, with a surge of ${maxSurge}`, () =>
      withZonalDisks({ size: 3, zones: "ab", maxSurge }, async (world, spec) => {
        const next = { ...spec, image: "second" };
        world.cloud.traits.zones.reverse();
        const hasChanged = () => world.cloud.all().length !== 3 || Object.keys(world.cluster.recorded).length !== 3;
        await world.stack.up(
          next,
          when(hasChanged, (run) => run.kill()),
        );
        assertSucceeded(await world.stack.up(next));
        assert.deepEqual([zonesOf(world), await readyLater(world, "db")], ["aab", 3]);
      }));

  it("keeps its zones without surge", () =>
    withZonalDisks({ size: 3, zones: "ab", maxSurge: 0 }, async (world, spec) => {
      const { error } = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual([zonesOf(world), await readyLater(world, "db"), !error], ["aab", 3, true]);
    }));

  it("repairs a dead machine in its own zone", () =>
    withZonalDisks({ size: 3, zones: "ab" }, async (world, spec) => {
      world.cloud.harm(machineIn(world, "a"), "broken");
      await world.clock.sleep(10 * MINUTE);
      assertSucceeded(await world.stack.up(spec));
      assert.deepEqual([zonesOf(world), await readyLater(world, "db")], ["aab", 3]);
    }));

  it("replaces an interrupted machine in its own zone", () =>
    withZonalDisks({ size: 3, zones: "ab" }, async (world) => {
      const { cloud, clock, stack } = world;
      const machine = machineIn(world, "a");
      const open = cloud.provider.bind(cloud);
      const notices = async () =>
        cloud.machines.has(machine.name) ? [{ machine: machine.name, kind: "interruption" }] : [];
      cloud.provider = (config, run) => ({ ...open(config, run), notices });
      Object.assign(machine, { annotated: true, isInterrupted: true, harmedAt: clock.now() });
      clock.after(2 * MINUTE, () => cloud.machines.has(machine.name) && cloud.harm(machine, "vanished"));
      await stack.repair();
      await clock.sleep(10 * MINUTE);
      assertSucceeded(await stack.repair());
      assert.deepEqual([zonesOf(world), await readyLater(world, "db")], ["aab", 3]);
    }));

  it("replaces a machine under muster/replace in its own zone", () =>
    withZonalDisks({ size: 3, zones: "ab" }, async (world, spec) => {
      world.cluster.nodes.patch(machineIn(world, "a").name, {
        metadata: { annotations: { "muster/replace": "true" } },
      });
      assertSucceeded(await world.stack.up(spec));
    }));
});

describe("a pool with zonal disks, one machine in each zone and ample room", () => {
  it("rolls although someone has cordoned a Node outside the first zone", () =>
    withZonalDisks({ size: 3, zones: "abc", room: 100 }, async (world, spec) => {
      world.cluster.nodes.patch(machineIn(world, "b").name, { spec: { unschedulable: true } });
      excuse(world, "rule 9");
      const { error } = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual([await readyLater(world, "db"), !error], [3, true]);
    }));

  it("shrinks by a zone that has no disk", async () => {
    for (const zone of "abc") {
      await withPatientPool({ apps: {}, traits: { zones: [..."abc"] } }, async (world, spec) => {
        await deployInZone(world, "db", zone);
        assert.equal(podsOf(world, "db")[0].spec.nodeName, machineIn(world, zone).name);
        assertSucceeded(await world.stack.up({ ...spec, size: 2 }));
      });
    }
  });
});

describe("a pool with a zonal disk", () => {
  for (const zone of "abc")
    it(`keeps zone ${zone} when it has grown from 2 to 3 and shrinks again`, () =>
      withPatientPool({ spec: { size: 2 }, apps: {}, traits: { zones: [..."abc"] } }, async (world, spec) => {
        assertSucceeded(await world.stack.up({ ...spec, size: 3 }));
        await deployInZone(world, "db", zone);
        assertSucceeded(await world.stack.up(spec));
      }));

  for (const maxSurge of [0, 1])
    it(`keeps the disk's zone through a shrink with a new image, with a surge of ${maxSurge}`, () =>
      withPatientPool({ spec: { maxSurge }, apps: {}, traits: { zones: [..."abc"] } }, async (world, spec) => {
        await deployInZone(world, "db", "c");
        const { error } = await world.stack.up({ ...spec, size: 2, image: "second" });
        assert.deepEqual([zonesOf(world), await readyLater(world, "db"), error?.message], ["ac", 1, undefined]);
      }));

  it("keeps the sizes that the autoscaler gave its zones through a rollout", () => {
    const spec = { size: 1, autoscaling: { min: 1, max: 6 } };
    return withPatientPool({ spec, apps: {}, traits: { zones: [..."abc"], room: 1 } }, async (world, spec) => {
      world.operator.change({ sizes: { a: 3, b: 0, c: 0 } });
      assertSucceeded(await world.stack.repair());
      assert.equal(zonesOf(world), "aaa");
      await deployInZone(world, "db", "a", 3);
      const { error } = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual([zonesOf(world), await readyLater(world, "db"), error?.message], ["aaa", 3, undefined]);
    });
  });
});

describe("a pool that a stock-out has left uneven", () => {
  /** Its four machines are all in zone a. */
  const withUnevenPool = (replicas, more, story) =>
    withPatientPool(
      { spec: { size: 0, ...more }, apps: {}, traits: { zones: [..."ab"], room: 1 } },
      async (world, empty) => {
        const spec = { ...empty, size: 4 };
        world.cloud.fullZones.set("b", "early");
        assertSucceeded(await world.stack.up(spec));
        world.cloud.fullZones.clear();
        world.cluster.workloads.deploy("db", { kind: "StatefulSet", replicas, volume: "zonal", maxUnavailable: 1 });
        assert.deepEqual([zonesOf(world), await readyLater(world, "db")], ["aaaa", replicas]);
        await story(world, spec);
      },
    );

  for (const [replicas, zones] of [
    [1, "aabb"],
    [3, "aaab"],
    [4, "aaaa"],
  ])
    for (const maxSurge of [0, 1])
      it(`rolls to ${zones} with disks on ${replicas} of its Nodes, a surge of ${maxSurge} and a kill`, () =>
        withUnevenPool(replicas, { maxSurge }, async (world, spec) => {
          const next = { ...spec, image: "second" };
          await world.stack.up(
            next,
            when(
              () => world.cloud.made === 6,
              (run) => run.kill(),
            ),
          );
          const { error } = await world.stack.up(next);
          assert.deepEqual(
            [zonesOf(world), await readyLater(world, "db"), error?.message],
            [zones, replicas, undefined],
          );
        }));

  for (const harm of ["broken", "vanished"])
    it(`replaces a ${harm} machine in the zone of its disk`, () =>
      withUnevenPool(4, {}, async (world, spec) => {
        const machine = machineIn(world, "a");
        world.cloud.harm(machine, harm);
        if (harm === "vanished") world.cluster.nodes.remove(machine.name);
        await world.clock.sleep(10 * MINUTE);
        assertSucceeded(await world.stack.up(spec));
        assert.deepEqual([zonesOf(world), await readyLater(world, "db")], ["aaaa", 4]);
      }));

  it("grows in the other zone", () =>
    withUnevenPool(4, {}, async (world, spec) => {
      assertSucceeded(await world.stack.up({ ...spec, size: 6 }));
      assert.equal(zonesOf(world), "aaaabb");
    }));
});

describe("a shrink of a roomy pool from two machines in each of three zones to three", () => {
  /** Both Nodes of zone a had a disk when the pool last ran. */
  const withDisksInOneZone = (story) =>
    withPatientPool({ spec: { size: 6 }, apps: {}, traits: { zones: [..."abc"] } }, async (world, spec) => {
      await deployInZone(world, "metrics", "a", 2);
      const rolled = { ...spec, maxSurge: 2 };
      assertSucceeded(await world.stack.up(rolled));
      await story(world, { ...rolled, size: 3 });
    });

  it("keeps the zone of a disk that was made since the last run", () =>
    withDisksInOneZone(async (world, spec) => {
      await deployInZone(world, "db", "c", 1);
      const errors = [(await world.stack.up(spec)).error?.message, (await world.stack.up(spec)).error?.message];
      assert.deepEqual([zonesOf(world), ...errors], ["abc", undefined, undefined]);
    }));

  it("keeps the zone of a bound disk whose workload is scaled to zero for the night", () =>
    withDisksInOneZone(async (world, spec) => {
      const { workloads } = world.cluster;
      await deployInZone(world, "db", "c", 1);
      workloads.scale(workloads.apps.get("db"), 0);
      await world.clock.sleep(MINUTE);
      assertSucceeded(await world.stack.up(spec));
      workloads.scale(workloads.apps.get("db"), 1);
      await world.clock.sleep(5 * MINUTE);
      assert.deepEqual([zonesOf(world), await readyLater(world, "db")], ["abc", 1]);
    }));
});

describe("a shrink from two machines in each of two zones to three", () => {
  for (const zone of "ab")
    it(`keeps both in zone ${zone}, where two replicas have got their disks since the last run`, () =>
      withPatientPool({ spec: { size: 4 }, apps: {}, traits: { zones: [..."ab"], room: 1 } }, async (world, spec) => {
        await deployInZone(world, "db", zone, 2);
        assertSucceeded(await world.stack.up({ ...spec, size: 3 }));
      }));
});

describe("a rollout with surge that may also leave a Node unavailable", () => {
  for (const maxUnavailable of [1, 2])
    for (const zone of "abc")
      it(`keeps zone ${zone}'s only Node until it has a replacement, with a maxUnavailable of ${maxUnavailable}`, () =>
        withPatientPool({ spec: { maxUnavailable }, apps: {}, traits: { zones: [..."abc"] } }, async (world, spec) => {
          Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStop: [10_000, 10_000] });
          world.cluster.workloads.deploy("web", { replicas: 3, maxUnavailable: 3 });
          await deployInZone(world, "db", zone);
          assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
        }));
});

describe("a rollout whose zone has no capacity for a replacement", () => {
  for (const maxSurge of [0, 1, "100%"])
    it(`stops at once, and finishes when there is some, with a surge of ${maxSurge}`, () =>
      withZonalDisks({ size: 3, zones: "abc", maxSurge }, async (world, spec) => {
        const { cloud, stack } = world;
        const next = { ...spec, image: "second" };
        const machine = machineIn(world, "c");
        cloud.fullZones.set("c", "early");
        const run = await stack.up(next);
        assert.match(run.error.message, /no placement has capacity in zone c, whose PersistentVolumes need a Node/);
        assert.equal(
          run.evictions.some((eviction) => eviction.machine === machine),
          maxSurge === 0,
        );
        cloud.fullZones.clear();
        assertSucceeded(await stack.up(next));
        assert.deepEqual([zonesOf(world), await readyLater(world, "db")], ["abc", 3]);
      }));

  it("goes on in another zone if its disks can follow", () =>
    withPatientPool(
      { apps: { db: { kind: "StatefulSet", replicas: 3, volume: "network" } }, traits: { zones: [..."abc"] } },
      async (world, spec) => {
        for (const { name } of world.cloud.all())
          world.cluster.nodes.patch(name, { status: { volumesAttached: [{ name }] } });
        world.cloud.fullZones.set("c", "early");
        assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
      },
    ));

  it("withdraws the machine that was made elsewhere, and no other", () =>
    withZonalDisks({ size: 6, zones: "abc", maxSurge: "100%" }, async (world, spec) => {
      const { cloud, stack } = world;
      const next = { ...spec, image: "second" };
      const hasOneInC = () => cloud.all().some(({ image, placement }) => image === "second" && placement.zone === "c");
      const { error } = await stack.up(
        next,
        when(hasOneInC, () => cloud.fullZones.set("c", "early")),
      );
      assert.match(error.message, /db-\d is Pending/);
      assert.equal(zonesOf(world), "aabbcc");
    }));
});

describe("a dead machine whose zone has no capacity", () => {
  it("is replaced elsewhere, with a warning whose remedy brings its pod back", () =>
    withZonalDisks({ size: 3, zones: "abc" }, async (world, spec) => {
      const { cloud, clock, stack } = world;
      cloud.fullZones.set("b", "early");
      cloud.harm(machineIn(world, "b"), "broken");
      await clock.sleep(10 * MINUTE);
      assert.match((await stack.up(spec)).warnings.join(), /Zone b is left without a Node.*raise size by one/);
      cloud.fullZones.clear();
      for (const size of [4, 3]) assertSucceeded(await stack.up({ ...spec, size }));
      assert.deepEqual([zonesOf(world), await readyLater(world, "db")], ["abc", 3]);
    }));
});

describe("a StatefulSet with a strict spread over two zones, and a disk for each of seven replicas", () => {
  const rollOut = (seed, app, expected) => {
    const options = { seed, spec: { size: 8, maxSurge: "100%" }, apps: {}, traits: { zones: [..."ab"] } };
    return withPatientPool(options, async (world, spec) => {
      world.cluster.grants = GRANTS.current;
      const spread = { volume: "zonal", spreadBy: ZONE, apartBy: HOSTNAME };
      world.cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 7, ...spread, ...app });
      await world.clock.sleep(5 * MINUTE);
      Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStop: [1000, 25_000] });
      const fewest = watchFewest(world, "db");
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
      assert.equal(fewest(), expected);
    });
  };

  for (const maxUnavailable of [undefined, 2])
    it(`moves one pod at a time if it is ordered${maxUnavailable ? ", although its budget allows two" : ""}`, async () => {
      for (const seed of [1, 2, 3]) await rollOut(seed, { ordered: true, maxUnavailable }, 6);
    });

  it("moves two at a time if it is parallel", () => rollOut(1, {}, 5));
});
