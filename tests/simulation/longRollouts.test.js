// Rollouts at the pace of production, and what teams do meanwhile.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { excuse, withPool } = require("./pools.js");
const { CRASHED, isOnNewImage, onStartOnNewImage, podsOf, setUnready } = require("./scriptedPods.js");
const { when } = require("./story/faults.js");
const { Person } = require("./story/person.js");
const { isHealthy } = require("./world/objects.js");

const MINUTE = 60_000;

/** The story gets the spec of a new image. `minutes` says how long pods take to start and stop, and machines to boot. */
function withSlowPool({ size, apps, minutes }, story) {
  const spec = { size, joinTimeout: "15m", drain: { timeout: "15m" } };
  return withPool({ alone: true, apps, spec }, async (world, spec) => {
    await world.clock.sleep(MINUTE);
    for (const [name, count] of Object.entries(minutes)) world.delays[name] = [count * MINUTE, count * MINUTE];
    await story(world, { ...spec, image: "second" });
  });
}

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

describe("a team at work during a rollout", () => {
  it("restarts a single replica, which is followed although it is still starting when it is evicted", () => {
    const apps = { db: { kind: "StatefulSet", replicas: 1, fragile: true } };
    return withSlowPool({ size: 1, apps, minutes: { podStart: 8, boot: 5 } }, async (world, spec) => {
      excuse(world, "rule 1");
      world.clock.after(2 * MINUTE, () => world.cluster.pods.terminate(podsOf(world, "db")[0]));
      const { error } = await world.stack.up({ ...spec, image: "crashing" });
      assert.match(error?.message ?? "it succeeded", /default\/db-0.*CrashLoopBackOff/);
      await world.clock.sleep(10 * MINUTE);
      assert.ok(podsOf(world, "db").every(isHealthy));
    });
  });

  it("deploys a broken revision, whose pods are not taken for a successor that was scaled away", () =>
    withSlowPool(
      { size: 4, apps: { web: { replicas: 4 } }, minutes: { podStart: 2, boot: 5 } },
      async (world, spec) => {
        const { cluster, clock, stack } = world;
        const { workloads } = cluster;
        const web = workloads.apps.get("web");
        const [old] = web.owners;
        const deploy = (successor) => {
          web.slots.delete(workloads.slotOf(successor).key);
          cluster.pods.terminate(successor);
          cluster.store("ReplicaSet").patch(old.metadata.name, { spec: { replicas: --web.replicas } });
          const labels = { app: "web", "pod-template-hash": "broken" };
          const metadata = {
            name: "web-broken",
            namespace: "default",
            labels,
            ownerReferences: old.metadata.ownerReferences,
          };
          workloads.deploy("broken", { replicas: 2 }).owners = [cluster.store("ReplicaSet").put({ ...old, metadata })];
          workloads.crashes = (pod) => pod.metadata.labels["pod-template-hash"] === "broken";
        };
        let moved = 0;
        onStartOnNewImage(world, (pod) => moved++ === 0 && clock.after(2 * MINUTE, () => deploy(pod)));
        excuse(world, "the promise");
        assertSucceeded(await stack.up(spec));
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
