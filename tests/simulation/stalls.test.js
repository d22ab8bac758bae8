// Runs that can finish, but only in one order. The referee judges each of these stories too.
const assert = require("node:assert/strict");
const { cordon } = require("./downPods.js");
const { assertInOrder, assertSucceeded } = require("./outcome.js");
const { refusingDeletes, withPool } = require("./pools.js");
const { when } = require("./story/faults.js");
const { Person } = require("./story/person.js");
const { DEDICATED, isHealthy } = require("./world/objects.js");

const HOSTS = ["host-0", "host-1", "host-2"];
const DB = { db: { kind: "StatefulSet", replicas: 3, ordered: true } };
const kill = (run) => run.kill();
const hostOf = ({ cloud, cluster }, pod) => cloud.machines.get(cluster.pods.get(pod)?.spec.nodeName);

async function assertUpFinishes(world, spec) {
  assertSucceeded(await world.stack.up(spec));
  assertInOrder(world, spec);
}

async function withSeeds(options, story) {
  for (let seed = 1; seed <= 10; seed++) await withPool({ alone: true, ...options, seed }, story);
}

describe("a revert of a template on which pods crash", () => {
  it("does not wait on a host for the pods of its earlier machine", () =>
    withSeeds({ traits: { hosts: HOSTS }, apps: DB }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      await stack.up({ ...spec, image: "refused" });
      const [dying] = cloud.all().toSorted((a, b) => cluster.pods.on(b.name).length - cluster.pods.on(a.name).length);
      await stack.up(
        { ...spec, image: "crashing" },
        when(
          () => true,
          () => cloud.harm(dying, "broken"),
        ),
      );
      await clock.sleep(3_600_000);
      await assertUpFinishes(world, spec);
    }));

  it("removes the machine that pods crash on before one of another reverted template", () => {
    const apps = { web: { replicas: 4, maxUnavailable: 1, fragile: true } };
    return withSeeds({ spec: { size: 2, maxUnavailable: 0 }, traits: { room: 2 }, apps }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      assertSucceeded(await stack.up({ ...spec, image: "second", holdBack: 1 }));
      const hasJoined = ({ name, image }) => image === "crashing" && cluster.recorded[name]?.phase === "serving";
      await stack.up(
        { ...spec, image: "crashing", holdBack: 1 },
        when(() => cloud.all().some(hasJoined), kill),
      );
      cluster.workloads.deploy("api", { replicas: 1, fragile: true, pinnedTo: cloud.all().find(hasJoined).name });
      await clock.sleep(20_000);
      await assertUpFinishes(world, spec);
    });
  });

  it("removes that machine after all if a lack of room has called its drain off", () => {
    const spec = { size: 2, maxSurge: 1, maxUnavailable: 2, drain: { maxUnavailable: 2 } };
    return withSeeds({ spec, apps: {}, traits: { room: 2 } }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      assertSucceeded(await stack.up({ ...spec, image: "crashing", holdBack: 1 }));
      const old = cloud.all().find(({ image }) => image === "first");
      const person = new Person(world);
      person.cordon(old);
      cluster.workloads.deploy("api", { replicas: 2 });
      await clock.sleep(5000);
      person.uncordon(old);
      cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 1, fragile: true });
      await clock.sleep(20_000);
      old.drifted = true;
      await assertUpFinishes(world, spec);
    });
  });

  it("keeps the machine that the pods came from until those that they crash on are gone", () =>
    withSeeds({ spec: { size: 2 }, apps: { api: { replicas: 1 } } }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      const serving = (image) =>
        cloud.all().filter((one) => one.image === image && cluster.recorded[one.name]?.phase === "serving");
      await stack.up(
        { ...spec, image: "second" },
        when(() => serving("second").length === 2 && serving("first").length === 0, kill),
      );
      await clock.sleep(60_000);
      const isCrashing = () => cluster.pods.store.all().some((pod) => cluster.workloads.crashes(pod));
      const hasBoth = () => isCrashing() && serving("crashing").length === 2;
      await stack.up({ ...spec, image: "crashing" }, when(hasBoth, kill));
      await clock.sleep(60_000);
      await assertUpFinishes(world, spec);
    }));
});

describe("a pool at its most machines, whose pods all run on one of an abandoned rollout", () => {
  it("gives up the empty machine, on which they have never run", () =>
    withPool({ alone: true, spec: { size: 1, image: "crashing" }, apps: {} }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      const [empty] = cloud.all();
      const hasJoined = () => Object.values(cluster.recorded).filter(({ phase }) => phase === "serving").length === 2;
      await stack.up({ ...spec, image: "second" }, when(hasJoined, kill));
      const person = new Person(world);
      person.cordon(empty);
      cluster.workloads.deploy("api", { replicas: 2 });
      await clock.sleep(30_000);
      person.uncordon(empty);
      await assertUpFinishes(world, { ...spec, image: "third" });
    }));
});

describe("a recorded delete whose pods fit on none of the other machines", () => {
  it("gives its place up to the replacement of one of them", () => {
    const { provider, allowDeletes } = refusingDeletes();
    return withPool(
      { alone: true, spec: { size: 1 }, apps: { api: { replicas: 3 } }, sabotage: { provider } },
      async (world, spec) => {
        world.cluster.addOutsider(1);
        await world.stack.destroy(when(() => Object.values(world.cluster.recorded)[0]?.phase === "deleting", kill));
        allowDeletes();
        assert.match((await world.stack.up({ ...spec, image: "tiny" })).error.message, /not running again/);
        await assertUpFinishes(world, spec);
      },
    );
  });
});

describe("a pool of size 0, whose machines local volumes keep", () => {
  it("upgrades none of them in place", () => {
    const apps = { ledger: { kind: "StatefulSet", replicas: 2, volume: "local" } };
    return withPool({ alone: true, apps, spec: { size: 2, strategy: "inPlace" } }, async (world, spec) => {
      const run = await world.stack.up({ ...spec, size: 0, version: "1.34.3" });
      assert.match(run.error.message, /holds the local volume/);
      assert.equal(run.evictions.length, 0);
    });
  });
});

describe("a rollout without surge", () => {
  it("replaces an empty machine first, and so gets room for the others' pods", () =>
    withSeeds({ spec: { size: 1, maxSurge: 0 } }, async (world, before) => {
      const { cloud, clock } = world;
      const { room } = cloud.traits;
      cloud.traits.room = 0;
      await assertUpFinishes(world, { ...before, size: 2 });
      cloud.traits.room = room;
      await clock.sleep(30_000);
      await assertUpFinishes(world, { ...before, size: 2, image: "second" });
    }));

  it("replaces a machine that repair has made since, on which the evicted pods crash", () => {
    const spec = { size: 1, maxSurge: 0, image: "crashing" };
    return withPool({ alone: true, spec, apps: {} }, async (world, stable) => {
      const { cluster, clock, stack } = world;
      cluster.workloads.deploy("api", { replicas: 2, fragile: false });
      await clock.sleep(30_000);
      await stack.up({ ...stable, image: "refused" });
      cluster.workloads.apps.get("api").fragile = true;
      assertSucceeded(await stack.repair());
      await clock.sleep(60_000);
      assert.ok(!cluster.pods.store.all().some(isHealthy));
      await assertUpFinishes(world, { ...stable, image: "second" });
    });
  });

  it("finishes a recorded delete although the machine's pods have no room until it is replaced", () => {
    const options = { traits: { room: 2 }, spec: { size: 2, maxSurge: 0 }, apps: { api: { replicas: 4 } } };
    return withSeeds(options, async (world, before) => {
      const spec = { ...before, image: "second" };
      const isRecorded = () => Object.values(world.cluster.recorded).some(({ phase }) => phase === "deleting");
      await world.stack.up(spec, when(isRecorded, kill));
      await assertUpFinishes(world, spec);
    });
  });

  it("does not let two recorded deletes wait for each other's room", () => {
    const { provider, allowDeletes } = refusingDeletes();
    const spec = { size: 2, maxSurge: 0, maxUnavailable: 2, drain: { maxUnavailable: "100%" } };
    const options = { alone: true, spec, apps: {}, traits: { room: 2 }, sabotage: { provider } };
    return withPool(options, async (world, before) => {
      const { cloud, cluster, clock, stack } = world;
      await stack.up({ ...before, size: 0 });
      for (const machine of cloud.all()) new Person(world).uncordon(machine);
      cluster.workloads.deploy("api", { replicas: 4 });
      await clock.sleep(30_000);
      assert.equal(cluster.pods.store.all().filter(isHealthy).length, 4);
      allowDeletes();
      await assertUpFinishes(world, before);
    });
  });
});

describe("a drain whose PodDisruptionBudget waits for a pod on a dead Node", () => {
  const apps = { db: { ...DB.db, maxUnavailable: 1 } };

  it("has that machine deleted although the pool is above its size", () =>
    withSeeds({ spec: { maxSurge: 0 }, apps }, async (world, spec) => {
      world.cluster.addOutsider();
      hostOf(world, "db-0").drifted = true;
      world.cloud.harm(hostOf(world, "db-1"), "broken");
      await world.clock.sleep(3_600_000);
      const shrunk = { ...spec, size: 2, maxUnavailable: 1 };
      world.cloud.traits.restarts = true;
      await assertUpFinishes(world, shrunk);
    }));

  it("names the Node where it is of no pool", () =>
    withPool({ spec: { size: 2 }, traits: { room: 1 }, apps }, async (world, spec) => {
      const { cluster, clock, stack } = world;
      assert.ok(cluster.pods.on("outsider").length > 0);
      cluster.kubelets.stop("outsider");
      await clock.sleep(3_600_000);
      const { error } = await stack.up({ ...spec, image: "second" });
      assert.match(error.message, /pod default\/db-\d is stuck terminating on outsider; if that machine is gone/);
    }));
});

describe("a revert without surge, with a replica that always crashes", () => {
  it("gives up an empty machine that is too small before the one whose pods have no room", () => {
    const spec = { size: 2, maxSurge: 0, image: "tiny", drain: { maxUnavailable: 2 } };
    return withPool({ alone: true, apps: {}, traits: { room: 3 }, spec }, async (world, spec) => {
      const { stack, cluster, clock, cloud } = world;
      assertSucceeded(await stack.up({ ...spec, image: "second", holdBack: 1 }));
      cluster.workloads.deploy("api", { replicas: 2, limping: true });
      cluster.workloads.deploy("web", { replicas: 1, maxUnavailable: 1 });
      await clock.sleep(20_000);
      cluster.addOutsider(1);
      assertSucceeded(await stack.up({ ...spec, image: "third" }));
      assert.deepEqual(new Set(cloud.all().map(({ image }) => image)), new Set(["third"]));
    });
  });
});

describe("a drain whose PodDisruptionBudget waits for a pod that crashes on another Node", () => {
  it("has that pod evicted only once if it comes back to its waiting Node", () => {
    const spec = { size: 2, budget: { name: "shared", maxDraining: 1 }, drain: { awaitWorkloads: false } };
    return withPool({ alone: true, spec, apps: {}, traits: { room: 1 } }, async (world, spec) => {
      const { stack, cluster, clock, cloud } = world;
      assertSucceeded(await stack.up({ ...spec, image: "crashing", holdBack: 1 }));
      cluster.workloads.deploy("web", { replicas: 2, maxUnavailable: 1, fragile: true });
      await clock.sleep(20_000);
      // Otherwise the Node with the crashing pod would go first.
      cordon(world, cloud.all().find(({ image }) => image !== "crashing").name);
      assert.match((await stack.up({ ...spec, name: "renamed", image: "tiny" })).error.message, /CrashLoopBackOff/);
      assert.equal(cluster.workloads.apps.get("web").evictions, 1);
    });
  });

  it("has that pod evicted if its Node waits for the slot in rollout.budget", () => {
    const spec = { budget: { name: "shared", maxDraining: 1 }, drain: { awaitWorkloads: false } };
    return withSeeds({ spec, apps: {}, traits: { room: 1 } }, async (world, spec) => {
      const { stack, cluster, clock } = world;
      assertSucceeded(await stack.up({ ...spec, image: "crashing", holdBack: 2 }));
      cluster.workloads.deploy("web", { replicas: 3, maxUnavailable: 1, fragile: true });
      await clock.sleep(20_000);
      assert.equal(cluster.pods.store.all().filter(isHealthy).length, 2);
      await assertUpFinishes(world, { ...spec, name: "renamed" });
    });
  });
});

describe("a shrink that gives up a replica's local volume, beside an upgrade in place", () => {
  it("leaves the last Node open for an earlier ordinal that a run before it has left Pending", () => {
    const apps = { ledger: { kind: "StatefulSet", replicas: 2, volume: "local", ordered: true } };
    const spec = { size: 2, strategy: "inPlace", drain: { deleteLocalData: true } };
    return withSeeds({ spec, apps }, async (world, spec) => {
      new Person(world).cordon(hostOf(world, "ledger-0"));
      assertSucceeded(await world.stack.up({ ...spec, size: 1 }));
      assert.ok(!isHealthy(world.cluster.pods.get("ledger-0")));
      await assertUpFinishes(world, { ...spec, size: 1, version: "1.34.3" });
    });
  });

  it("leaves the last Node open until that replica is back", () => {
    const apps = { ledger: { kind: "StatefulSet", replicas: 2, volume: "local" } };
    const spec = { size: 2, strategy: "inPlace", drain: { deleteLocalData: true } };
    return withSeeds({ spec, apps }, (world, spec) => assertUpFinishes(world, { ...spec, size: 1, version: "1.34.3" }));
  });
});

describe("a shrink that gives up a replica's local volume, beside a replacement without surge", () => {
  it("leaves the last Node open until that replica is back", () => {
    const apps = { ledger: { kind: "StatefulSet", replicas: 2, volume: "local" } };
    const spec = { size: 2, maxSurge: 0, drain: { deleteLocalData: true } };
    return withSeeds({ spec, apps }, (world, spec) => assertUpFinishes(world, { ...spec, size: 1, image: "second" }));
  });
});

describe("a drain that is paced by a pod which crashes on a reverted machine", () => {
  it("has that pod evicted if its Node waits for the slot in rollout.budget", () => {
    const spec = { maxSurge: 2, maxUnavailable: 2, budget: { name: "shared", maxDraining: 1 } };
    const apps = { api: { replicas: 3, fragile: true } };
    return withSeeds({ spec, apps, traits: { room: 1 } }, async (world, spec) => {
      const { stack, cloud, cluster, clock } = world;
      const crashes = () => cluster.pods.store.all().some((pod) => pod.spec.nodeName && cluster.workloads.crashes(pod));
      await stack.up({ ...spec, image: "crashing" }, when(crashes, kill));
      const runsPod = ({ name }) => cluster.pods.on(name).some(isHealthy);
      await clock.sleep(20_000);
      cloud.harm(cloud.all().find(runsPod), "pressure");
      await clock.sleep(3_600_000);
      await assertUpFinishes(world, spec);
    });
  });
});

describe("a new taint on the only Node, which an upgrade in place has just given back", () => {
  it("lets the pod that an earlier run evicted start first", () => {
    const apps = { api: { replicas: 1, tolerates: "dedicated" } };
    const spec = { size: 1, strategy: "inPlace", maxUnavailable: 1 };
    const options = { alone: true, spec, apps, delays: { podStart: [20_000, 20_000] } };
    return withSeeds(options, async (world, spec) => {
      const { cluster, stack } = world;
      const tainted = { ...spec, taints: [{ key: DEDICATED, effect: "NoExecute" }] };
      await world.clock.sleep(30_000);
      const upgrade = stack.up({ ...spec, version: "1.34.3" });
      await world.clock.sleep(10_000);
      stack.runs.at(-1).stop();
      await upgrade;
      assert.ok(!cluster.pods.store.all().some(isHealthy));
      await assertUpFinishes(world, tainted);
    });
  });
});

describe("a recorded delete whose replica waits for an earlier ordinal that crashes on a reverted machine", () => {
  it("gives its place up, so that that machine can be replaced", () => {
    const { provider, allowDeletes } = refusingDeletes();
    const apps = { db: { ...DB.db, replicas: 2, fragile: true } };
    return withPool({ alone: true, spec: { size: 1 }, apps, sabotage: { provider } }, async (world, spec) => {
      await world.stack.destroy({});
      allowDeletes();
      assert.match((await world.stack.up({ ...spec, image: "crashing" })).error.message, /CrashLoopBackOff/);
      await assertUpFinishes(world, { ...spec, image: "second" });
    });
  });
});

describe("a recorded delete whose PodDisruptionBudget waits for a pod that crashes on the reverted machines", () => {
  it("has one of those make room for the canary", () => {
    const { provider, allowDeletes } = refusingDeletes();
    const options = { alone: true, spec: { size: 2, maxUnavailable: 1 }, apps: {}, sabotage: { provider } };
    return withPool(options, async (world, spec) => {
      const { stack, cloud, cluster, clock } = world;
      await stack.destroy({});
      allowDeletes();
      const [kept, gone] = cloud.all();
      new Person(world).uncordon(kept);
      const web = cluster.workloads.deploy("web", { replicas: 1, maxUnavailable: 1 });
      await clock.sleep(5000);
      cluster.nodes.patch(kept.name, { spec: { unschedulable: true } });
      cluster.workloads.scale(web, 2);
      assert.match((await stack.up({ ...spec, image: "crashing" })).error.message, /CrashLoopBackOff/);
      assert.deepEqual([cloud.machines.has(kept.name), cloud.machines.has(gone.name)], [true, false]);
      await assertUpFinishes(world, spec);
    });
  });
});

describe("a pool whose machines all have a taint that keeps an earlier run's pods Pending", () => {
  it("replaces them, although the canary has room for only some of those pods", () => {
    const options = { alone: true, apps: { api: { replicas: 3 } }, traits: { room: 1 } };
    return withPool(options, async (world, spec) => {
      const hasDeletedAll = () => Object.keys(world.cluster.recorded).length === 0;
      await world.stack.destroy(when(hasDeletedAll, kill));
      assert.match((await world.stack.up({ ...spec, image: "tainted" })).error.message, /untolerated taint/);
      await assertUpFinishes(world, spec);
    });
  });
});

describe("a revert beside a restart, whose pods land on two reverted machines and crash", () => {
  it("lets neither machine wait for the pod on the other", () => {
    const apps = { a: { replicas: 1, fragile: true }, b: { replicas: 1, fragile: true } };
    const options = { spec: { size: 3, maxUnavailable: 1 }, apps: {}, traits: { restarts: true, checksHealth: true } };
    return withSeeds(options, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      assertSucceeded(await stack.up({ ...spec, image: "crashing", holdBack: 1 }));
      const old = cloud.all().find(({ image }) => image === "first");
      const reverted = cloud.all().filter((machine) => machine !== old);
      const person = new Person(world);
      for (const machine of reverted) person.cordon(machine);
      for (const [name, app] of Object.entries(apps)) cluster.workloads.deploy(name, app);
      await clock.sleep(20_000);
      for (const machine of reverted) person.uncordon(machine);
      cloud.harm(old, "impaired");
      await clock.sleep(3_600_000);
      await assertUpFinishes(world, spec);
    });
  });
});

describe("a pool whose first template crashes a pod that an earlier run has moved within it", () => {
  it("replaces an empty machine first, and does not wait for that pod", () => {
    const spec = { size: 3, maxSurge: 0, image: "crashing" };
    return withSeeds({ spec, apps: {} }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      const db = cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 1, fragile: false });
      await clock.sleep(20_000);
      db.fragile = true;
      hostOf(world, "db-0").drifted = true;
      assert.match((await stack.up(spec)).error.message, /CrashLoopBackOff/);
      for (const machine of cloud.all()) machine.drifted = false;
      await assertUpFinishes(world, { ...spec, image: "second" });
    });
  });
});
