// Drains whose pods can come back only once their Node is upgraded or replaced.
const assert = require("node:assert/strict");
const { withPatientPool } = require("./outages.js");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { appOf, deployOn, filterNodes, startOnlyWith, watchFewest } = require("./scriptedScheduling.js");
const { HOSTNAME } = require("./world/objects.js");
const { Stack } = require("./world/stack.js");

const quorumOn = (volume) => ({ kind: "StatefulSet", replicas: 6, volume, maxUnavailable: 1 });

async function minutesOf({ clock, stack }, spec) {
  const start = clock.now();
  assertSucceeded(await stack.up(spec));
  return (clock.now() - start) / MINUTE;
}

describe("two drains without surge, of Nodes that each have a replica of two StatefulSets with anti-affinity", () => {
  function upgrade({ seed, pools, change, ...more }) {
    const spec = { ...(pools === 1 && { size: 6, maxUnavailable: 2 }), ...more };
    return withPatientPool({ seed, spec, apps: {} }, async (world, spec) => {
      const second = pools === 2 ? new Stack(world) : undefined;
      // The checker knows one pool at a time.
      if (second) world.referee.rules.length = 0;
      await second?.up({ ...spec, name: "second" });
      Object.assign(world.delays, { api: [5, 200], boot: [20_000, 60_000], podStop: [1000, 20_000] });
      for (const name of ["kafka", "zookeeper"])
        world.cluster.workloads.deploy(name, { ...quorumOn("network"), apartBy: HOSTNAME });
      await world.clock.sleep(MINUTE);
      const next = { ...spec, ...change };
      const runs = await Promise.all([world.stack.up(next), second?.up({ ...next, name: "second" })]);
      runs.filter(Boolean).forEach(assertSucceeded);
    });
  }
  const inPlace = { strategy: "inPlace", change: { version: "1.34.3" } };
  const cases = {
    "in place, in one pool": { pools: 1, ...inPlace },
    "in place, in two pools with default limits": { pools: 2, ...inPlace },
    "in a replacement": { pools: 1, maxSurge: 0, change: { image: "second" } },
  };
  for (const [where, options] of Object.entries(cases)) {
    it(`do not wait for each other ${where}`, async () => {
      for (const seed of [1, 2, 3, 4, 5, 6, 7, 8]) await upgrade({ seed, ...options });
    });
  }
});

describe("three drains in place, of Nodes that each have a local replica of two StatefulSets", () => {
  it("keep their turns when a Node's upgrade takes five minutes", async () => {
    for (const seed of [1, 2, 3, 4]) {
      const spec = { size: 6, strategy: "inPlace", maxUnavailable: 3 };
      await withPatientPool({ seed, spec, apps: {} }, async (world, spec) => {
        const boot = 5 * MINUTE;
        Object.assign(world.delays, { api: [5, 200], boot: [boot, boot], podStart: [5000, 40_000] });
        for (const name of ["kafka", "zookeeper"]) {
          world.cluster.workloads.deploy(name, quorumOn("local"));
          await world.clock.sleep(MINUTE);
        }
        assertSucceeded(await world.stack.up({ ...spec, version: "1.34.3" }));
      });
    }
  });
});

describe("pods whose init container waits for a database on the same Node", () => {
  for (const volume of [undefined, "network"])
    it(`move in an upgrade in place if they have ${volume ? "claims" : "no claim"}, although the database has a local volume`, () =>
      withPatientPool({ spec: { strategy: "inPlace" }, apps: {} }, async (world, spec) => {
        const { name } = world.cloud.all()[1];
        await deployOn(world, name, "db", { kind: "StatefulSet", replicas: 1, volume: "local" });
        await deployOn(world, name, "web", { replicas: 2, volume, kind: volume ? "StatefulSet" : "Deployment" });
        startOnlyWith(world, "web", "db");
        assertSucceeded(await world.stack.up({ ...spec, version: "1.34.3" }));
      }));

  it("do not keep the machine whose replacement is the database's only room", () =>
    withPatientPool({ spec: { maxSurge: 0 }, apps: {} }, async (world, spec) => {
      const [first, home, last] = world.cloud.all().map(({ name }) => name);
      await deployOn(world, home, "db", { kind: "StatefulSet", replicas: 1, volume: "network" });
      await deployOn(world, home, "web", { replicas: 1 });
      // Each Node has a zone to itself, so the disk can follow only to the machine that replaces its own.
      const isInZone = (name) => (world.cloud.machines.has(home) ? name === home : ![first, last].includes(name));
      const conflict = "node(s) had volume node affinity conflict";
      filterNodes(world, (pod, node) => appOf(pod) === "db" && !isInZone(node.metadata.name) && conflict);
      startOnlyWith(world, "web", "db");
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));
});

describe("pods with a required affinity to a cache that has a claim", () => {
  for (const { where, more, change } of [
    { where: "in place", more: { strategy: "inPlace" }, change: { version: "1.34.3" } },
    { where: "without surge", more: { maxSurge: 0 }, change: { image: "second" } },
  ])
    it(`follow it to another Node ${where}`, () =>
      withPatientPool({ spec: more, apps: {} }, async (world, spec) => {
        const { name } = world.cloud.all()[1];
        await deployOn(world, name, "cache", { kind: "StatefulSet", replicas: 1, volume: "network" });
        await deployOn(world, name, "web", { replicas: 2, maxUnavailable: 1 });
        filterNodes(world, (pod, { metadata }) => {
          const hasCache = world.cluster.pods.on(metadata.name).some((other) => appOf(other) === "cache");
          return appOf(pod) === "web" && !hasCache && "node(s) didn't match pod affinity rules";
        });
        // The scheduler tries again when a pod is bound.
        world.cluster.pods.store.watchers.add(
          ({ object }) => appOf(object) === "cache" && world.cluster.scheduler.wake(),
        );
        assertSucceeded(await world.stack.up({ ...spec, ...change }));
      }));
});

describe("drains at once in a full pool", () => {
  async function upgrade(size, room, apps) {
    for (const seed of [1, 2, 3, 4]) {
      const spec = { size, strategy: "inPlace", maxUnavailable: 2 };
      await withPatientPool({ seed, spec, traits: { room }, apps }, async (world, spec) => {
        Object.assign(world.delays, { api: [5, 200], boot: [20_000, 60_000], podStop: [1000, 20_000] });
        assertSucceeded(await world.stack.up({ ...spec, version: "1.34.3" }));
      });
    }
  }

  it("do not split the one PodDisruptionBudget that each needs all of", () =>
    upgrade(4, 2, { web: { replicas: 8, maxUnavailable: 2 } }));

  it("do not wait for each other where only one of two workloads has a PodDisruptionBudget", () =>
    upgrade(4, 3, { ingress: { replicas: 4, maxUnavailable: 1 }, web: { replicas: 8 } }));
});

describe("a storage pod whose PodDisruptionBudget opens once its Node has no volume in use, as Longhorn's does", () => {
  /** Longhorn names the Node in `spec.nodeName`, so neither a selector nor an affinity shows that the pod is bound. */
  async function deployStorage(world, nodeName) {
    const { workloads, pods, budgets } = world.cluster;
    const name = `storage-${nodeName}`;
    filterNodes(world, (pod, { metadata }) => appOf(pod) === name && metadata.name !== nodeName && "not its Node");
    const type = { kind: "InstanceManager", apiVersion: "longhorn.io/v1beta2" };
    await deployOn(world, nodeName, name, { ...type, replicas: 1, maxUnavailable: 0 });
    const app = workloads.apps.get(name);
    pods.store.watchers.add(() => {
      const allowed = pods.on(nodeName).some((pod) => appOf(pod) === "db") ? 0 : 1;
      if (allowed === app.maxUnavailable) return;
      app.maxUnavailable = allowed;
      budgets.store.remove(name);
      budgets.update(app);
    });
  }

  it("does not hold up the pods that use those volumes", () =>
    withPatientPool({ spec: { strategy: "inPlace" }, apps: {} }, async (world, spec) => {
      world.cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 9, volume: "network", maxUnavailable: 1 });
      await world.clock.sleep(MINUTE);
      for (const { name } of world.cloud.all()) await deployStorage(world, name);
      const minutes = await minutesOf(world, { ...spec, version: "1.34.3" });
      assert.ok(minutes < 10, `three Nodes took ${minutes} minutes`);
    }));
});

describe("a Node with a long Job that has muster/drain=wait, in place", () => {
  const annotations = { "muster/drain": "wait" };
  const job = (minutes) => ({ kind: "Job", replicas: 1, runsForMs: minutes * MINUTE, annotations });
  const db = (replicas) => ({ kind: "StatefulSet", replicas, volume: "network", maxUnavailable: 1 });

  it("moves its pods with claims while the Job runs", () => {
    const spec = { size: 6, maxUnavailable: 3, strategy: "inPlace", drain: { timeout: "4h" } };
    return withPatientPool({ spec, apps: {} }, async (world, spec) => {
      world.cluster.workloads.deploy("db", db(12));
      world.cluster.workloads.deploy("web", { replicas: 12, maxUnavailable: 2 });
      await deployOn(world, world.cloud.all()[1].name, "batch", job(60));
      world.delays.podStart = [2 * MINUTE, 2 * MINUTE];
      const minutes = await minutesOf(world, { ...spec, version: "1.34.3" });
      assert.ok(minutes < 70, `it took ${minutes} minutes, beside a Job of an hour`);
    });
  });

  it("leaves drain.force no pod to delete that had the time to move", () => {
    const spec = { strategy: "inPlace", drain: { timeout: "15m", force: true } };
    return withPatientPool({ spec, apps: {} }, async (world, spec) => {
      const { name } = world.cloud.all()[1];
      await deployOn(world, name, "db", db(5));
      await deployOn(world, name, "batch", job(14));
      world.delays.podStart = [3 * MINUTE, 3 * MINUTE];
      const fewest = watchFewest(world, "db");
      assertSucceeded(await world.stack.up({ ...spec, version: "1.34.3" }));
      assert.equal(fewest(), 4);
    });
  });
});
