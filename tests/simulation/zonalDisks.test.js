// Zonal disks beside dead machines, stock-outs and StatefulSets that change in mid-run.
const assert = require("node:assert/strict");
const { readyLater } = require("./outages.js");
const { assertSucceeded } = require("./outcome.js");
const { machinesIn, MINUTE } = require("./pools.js");
const { podsOf } = require("./scriptedPods.js");
const { readyOf } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, hasCordon, outcomeOf, withoutChecker } = require("./unchecked.js");
const { HOSTNAME, isTerminating, OUTSIDER, ZONE } = require("./world/objects.js");

const THREE_ZONES = { zones: [..."abc"] };
const WITH_DISKS = { kind: "StatefulSet", volume: "zonal" };

describe("a shrink of a pool that has a dead machine", () => {
  it("warns if that was its zone's last, and gives it another at the next size", () =>
    withoutChecker({ spec: { size: 4 }, traits: THREE_ZONES }, async (world, spec) => {
      await deploy(world, "db", { ...WITH_DISKS, replicas: 3, apartBy: ZONE });
      world.cloud.harm(machinesIn(world, "b")[0], "vanished");
      await world.clock.sleep(12 * MINUTE);
      assert.match((await world.stack.up({ ...spec, size: 3 })).warnings.join(), /Zone b is left without a Node/);
      assertSucceeded(await world.stack.up(spec));
      assert.deepEqual(await outcomeOf(world, await world.stack.up({ ...spec, size: 3 }), "db"), {
        error: undefined,
        ready: 3,
      });
    }));

  for (const zone of "abc")
    it(`from six to three keeps the dead one's neighbour in ${zone}`, () =>
      withoutChecker({ spec: { size: 6 }, traits: THREE_ZONES }, async (world, spec) => {
        await deploy(world, "db", { ...WITH_DISKS, replicas: 3, apartBy: ZONE });
        world.cloud.harm(machinesIn(world, zone)[0], "vanished");
        await world.clock.sleep(12 * MINUTE);
        const run = await world.stack.up({ ...spec, size: 3 });
        assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
      }));
});

describe("a StatefulSet with disks and a strict spread over zones", () => {
  const SPREAD = { ...WITH_DISKS, spreadBy: ZONE };
  /** The fullest zone's pods come first. */
  const byZone = (world) =>
    [...Map.groupBy(podsOf(world, "db"), (pod) => world.cluster.volumes.zoneOf(pod)).values()].sort(
      (a, b) => b.length - a.length,
    );

  it("gets no disk in the wrong zone when it is scaled up during an upgrade in place", () =>
    withoutChecker({ spec: { strategy: "inPlace" }, traits: THREE_ZONES }, async (world, spec) => {
      const { workloads, volumes } = world.cluster;
      const app = await deploy(world, "db", { ...SPREAD, replicas: 3, maxUnavailable: 1 });
      const scaleUp = when(
        () => hasCordon(world),
        () => workloads.scale(app, 6),
      );
      const { ready } = await outcomeOf(world, await world.stack.up({ ...spec, version: "1.34.1" }, scaleUp), "db");
      const disks = podsOf(world, "db").map((pod) => volumes.zoneOf(pod));
      assert.deepEqual({ ready, disks: disks.sort().join("") }, { ready: 6, disks: "aabbcc" });
    }));

  it("moves although it is scaled down just before a drain", () =>
    withoutChecker({ traits: THREE_ZONES }, async (world, spec) => {
      const { cluster, clock } = world;
      const app = await deploy(world, "db", { ...SPREAD, ordered: true, replicas: 4 });
      Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStop: [25_000, 25_000] });
      clock.after(50_000, () => cluster.workloads.scale(app, 3));
      const run = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
    }));

  it("moves although someone deletes a replica in another zone, whose Nodes are all being drained", () =>
    withoutChecker({ spec: { size: 6, maxSurge: "100%" }, traits: THREE_ZONES }, async (world, spec) => {
      const { pods } = world.cluster;
      await deploy(world, "db", { ...SPREAD, replicas: 7, maxUnavailable: 1 });
      const [fullest, other] = byZone(world);
      Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStop: [2 * MINUTE, 2 * MINUTE] });
      const isLeaving = ({ metadata }) => isTerminating(pods.get(metadata.name));
      const deleteOther = when(
        () => fullest.some(isLeaving),
        () => world.clock.after(110_000, () => pods.terminate(pods.get(other[0].metadata.name))),
      );
      const run = await world.stack.up({ ...spec, image: "second" }, deleteOther);
      assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 7 });
    }));

  for (const apiVersion of ["apps/v1", "apps.kruise.io/v1beta1"])
    it(`moves in order although someone deletes a later replica in the other zone, as ${apiVersion}`, () =>
      withoutChecker({ spec: { size: 8, maxSurge: "100%" }, traits: { zones: [..."ab"] } }, async (world, spec) => {
        const { pods } = world.cluster;
        await deploy(world, "db", {
          ...SPREAD,
          apiVersion,
          ordered: true,
          replicas: 7,
          maxUnavailable: 1,
          apartBy: HOSTNAME,
        });
        const [fullest, other] = byZone(world);
        Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStop: [25_000, 25_000] });
        const { name } = other.at(-1).metadata;
        const isLeaving = ({ metadata }) => metadata.name < name && pods.get(metadata.name)?.metadata.deletionTimestamp;
        const deleteLater = when(
          () => fullest.some(isLeaving),
          () => world.clock.after(5000, () => pods.terminate(pods.get(name))),
        );
        const run = await world.stack.up({ ...spec, image: "second" }, deleteLater);
        assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 7 });
      }));

  it("moves although its last replica is stuck on another pool's dead Node", () =>
    withoutChecker({ traits: THREE_ZONES }, async (world, spec) => {
      const { cluster, clock } = world;
      const app = await deploy(world, "db", { ...SPREAD, ordered: true, replicas: 3 });
      cluster.addOutsider(1);
      cluster.nodes.patch(OUTSIDER, { metadata: { labels: { [ZONE]: "d" } } });
      cluster.workloads.scale(app, 4);
      assert.equal(await readyLater(world, "db"), 4);
      cluster.kubelets.stop(OUTSIDER);
      await clock.sleep(10 * MINUTE);
      const run = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 3 });
    }));
});

describe("the repair of a running machine whose zone had no capacity for its replacement", () => {
  it("is finished by a retry once the zone has capacity again", () =>
    withoutChecker({ spec: { health: { conditions: ["DiskPressure"] } }, traits: THREE_ZONES }, async (world, spec) => {
      const { cloud, clock, stack } = world;
      await deploy(world, "db", { ...WITH_DISKS, replicas: 3, apartBy: ZONE });
      cloud.fullZones.set("b", "early");
      cloud.harm(machinesIn(world, "b")[0], "pressure");
      await clock.sleep(12 * MINUTE);
      assert.equal(readyOf(world, "db"), 3);
      await stack.up(spec);
      cloud.fullZones.clear();
      assert.deepEqual(await outcomeOf(world, await stack.up(spec), "db"), { error: undefined, ready: 3 });
    }));
});

describe("a rollout without surge, when a zone with a disk has no capacity for a while", () => {
  for (const zone of "abc")
    it(`is finished by a retry once ${zone} has capacity again`, () =>
      withoutChecker({ spec: { maxSurge: 0, maxUnavailable: 1 }, traits: THREE_ZONES }, async (world, spec) => {
        const db = world.cluster.workloads.deploy("db", { kind: "StatefulSet", volume: "zonal", replicas: 1 });
        db.podSpec.nodeSelector = { [ZONE]: zone };
        await deploy(world, "web", { replicas: 6, maxUnavailable: 1 });
        world.delays.boot = [MINUTE, MINUTE];
        world.cloud.fullZones.set(zone, "early");
        const next = { ...spec, image: "second" };
        await world.stack.up(next);
        world.cloud.fullZones.clear();
        await world.clock.sleep(10 * MINUTE);
        assert.deepEqual(await outcomeOf(world, await world.stack.up(next), "db"), { error: undefined, ready: 1 });
      }));
});

describe("a rollout that creates all its machines at once, when a zone with disks runs out of capacity", () => {
  const BLUE_GREEN = { spec: { size: 6, maxSurge: "100%" }, traits: { zones: [..."ab"] } };

  for (const how of ["early", "late"])
    it(`gives none of that zone's places away if each create is refused ${how}`, () =>
      withoutChecker(BLUE_GREEN, async (world, spec) => {
        await deploy(world, "db", { ...WITH_DISKS, replicas: 6, apartBy: HOSTNAME });
        world.cloud.fullZones.set("b", how);
        const next = { ...spec, image: "second" };
        assert.match((await world.stack.up(next)).error.message, /no placement has capacity in zone b/);
        world.cloud.fullZones.clear();
        assert.deepEqual(await outcomeOf(world, await world.stack.up(next), "db"), { error: undefined, ready: 6 });
      }));

  it("goes on in another zone if a create there succeeds after the others were refused", () =>
    withoutChecker(BLUE_GREEN, async (world, spec) => {
      const { cloud } = world;
      await deploy(world, "db", { ...WITH_DISKS, replicas: 6 });
      const create = cloud.create.bind(cloud);
      let tries = 0;
      cloud.create = (request, ...rest) => {
        if (request.placement.zone === "b") cloud.fullZones.set("b", ++tries < 3 && "early");
        return create(request, ...rest);
      };
      const run = await world.stack.up({ ...spec, image: "second" });
      assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 6 });
      assert.equal(machinesIn(world, "b").length, 1);
    }));
});
