// Rollouts at the pace of production.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { excuse, MINUTE, withPool, withSlowPool } = require("./pools.js");
const { CRASHED, isOnNewImage, onStartOnNewImage, podsOf, setUnready } = require("./scriptedPods.js");
const { when } = require("./story/faults.js");
const { Person } = require("./story/person.js");
const { isHealthy } = require("./world/objects.js");

describe("pods that take minutes", () => {
  it("are watched from when they are Ready, not from their eviction", () =>
    withSlowPool(
      { size: 4, apps: { web: { replicas: 4 } }, minutes: { podStart: 6, boot: 1.5 } },
      async (world, spec) => {
        excuse(world, "the promise", "rule 1");
        onStartOnNewImage(world, (pod) => world.clock.after(3 * MINUTE, () => setUnready(world, pod, CRASHED)));
        const { error, evictions } = await world.stack.up(spec);
        assert.match(error?.message ?? "it succeeded", /CrashLoopBackOff/);
        assert.ok(evictions.filter(({ machine }) => machine.image === "first").length <= 2);
      },
    ));

  it("may start one after the other for longer than drain.timeout", () => {
    const apps = { db: { kind: "StatefulSet", ordered: true, replicas: 13 } };
    return withSlowPool({ size: 3, apps, minutes: { podStart: 5.5, podStop: 0.5, boot: 5 } }, async ({ stack }, spec) =>
      assertSucceeded(await stack.up(spec)),
    );
  });

  it("get their time to stop after a long wait for their PodDisruptionBudget", () => {
    const apps = { web: { replicas: 2, maxUnavailable: 1 } };
    return withSlowPool({ size: 2, apps, minutes: { podStart: 8, podStop: 8, boot: 5 } }, async (world, spec) => {
      const { workloads } = world.cluster;
      world.clock.after(5 * MINUTE, () => workloads.scale(workloads.apps.get("web"), 3));
      assertSucceeded(await world.stack.up(spec));
    });
  });
});

describe("a StatefulSet whose pods are slow to stop", () => {
  const apps = { db: { kind: "StatefulSet", replicas: 3, maxUnavailable: 1, fragile: true } };

  it("moves through drains that queue behind each other", () =>
    withSlowPool({ size: 3, apps, minutes: { podStart: 8, podStop: 7.5 } }, async ({ stack }, spec) =>
      assertSucceeded(await stack.up({ ...spec, image: "first", size: 1 })),
    ));

  it("comes back from a renamed pool on which it crashes", () =>
    withSlowPool(
      { size: 3, apps: { db: { ...apps.db, replicas: 1 } }, minutes: { podStart: 1, podStop: 0.4 } },
      async (world, spec) => {
        assert.ok((await world.stack.up({ ...spec, name: "next", image: "crashing" })).error);
        await world.clock.sleep(5 * MINUTE);
        assert.ok(podsOf(world, "db").every(isHealthy));
      },
    ));
});

describe("a workload that crashes on the new machines long after it has moved", () => {
  const apps = { api: { replicas: 2 }, db: { kind: "StatefulSet", replicas: 12, maxUnavailable: 1 } };

  /** The pods of `db` move one a minute. Once `isDue`, `count` of those of `api` crash for good. */
  function crashLater(world, isDue, count = 2) {
    const { clock, cluster, delays } = world;
    excuse(world, "the promise", "rule 1");
    delays.podStart = [60_000, 60_000];
    const look = () => {
      if (!isDue()) return clock.after(1000, look);
      cluster.workloads.crashes = (pod) => pod.metadata.labels.app === "api" && isOnNewImage(world, pod);
      for (const pod of podsOf(world, "api").slice(0, count)) setUnready(world, pod, CRASHED);
    };
    look();
  }
  const hasMoved = (world, app, count) => podsOf(world, app).filter((pod) => isOnNewImage(world, pod)).length >= count;

  it("goes back to the machines that are soaking", () =>
    withPool({ alone: true, apps, spec: { size: 2, maxSurge: "100%" } }, async (world, spec) => {
      const before = [...world.cloud.machines.keys()];
      crashLater(world, () => hasMoved(world, "db", 12));
      const { error } = await world.stack.up({ ...spec, image: "second", rollout: { soak: "30m" } });
      assert.match(error?.message ?? "it succeeded", /default\/api.*CrashLoopBackOff/);
      assert.deepEqual([...world.cloud.machines.keys()], before);
    }));

  const afterItsMachinesWent = (count, story) =>
    withPool({ alone: true, apps: { db: apps.db }, spec: { size: 12 } }, async (world, spec) => {
      world.cluster.workloads.deploy("api", apps.api);
      await world.clock.sleep(5000);
      // Cordoned Nodes are replaced first.
      for (const { spec } of podsOf(world, "api")) new Person(world).cordon({ name: spec.nodeName });
      crashLater(world, () => hasMoved(world, "db", 11), count);
      await story(world, { ...spec, image: "second" });
    });

  it("fails the run and its retry, although its old machines are gone", () =>
    afterItsMachinesWent(2, async ({ stack }, spec) => {
      for (let attempt = 0; attempt < 2; attempt++)
        assert.match((await stack.up(spec)).error?.message ?? "it succeeded", /default\/api.*CrashLoopBackOff/);
    }));

  it("fails the retry that follows a kill at once", () =>
    afterItsMachinesWent(2, async (world, spec) => {
      assert.ok(
        (
          await world.stack.up(
            spec,
            when(
              () => hasMoved(world, "db", 9),
              (run) => run.kill(),
            ),
          )
        ).killed,
      );
      assert.match((await world.stack.up(spec)).error?.message ?? "it succeeded", /default\/api.*CrashLoopBackOff/);
    }));

  it("is not held against the retry of a run that was killed days before", () =>
    afterItsMachinesWent(0, async (world, spec) => {
      const killed = await world.stack.up(
        spec,
        when(
          () => hasMoved(world, "db", 11),
          (run) => run.kill(),
        ),
      );
      assert.ok(killed.killed);
      await world.clock.sleep(3 * 1440 * MINUTE);
      for (const pod of podsOf(world, "api")) setUnready(world, pod, CRASHED);
      assertSucceeded(await world.stack.up(spec));
    }));

  it("stops nothing while another replica is Ready", () =>
    afterItsMachinesWent(1, async ({ stack }, spec) => assertSucceeded(await stack.up(spec))));
});
