// Rollouts at the pace of production, and what teams do meanwhile.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { excuse, withPool } = require("./pools.js");
const { CRASHED, isOnNewImage, onStartOnNewImage, podsOf, setUnready } = require("./scriptedPods.js");
const { addPatching } = require("../hosts/simulated.js");
const { when } = require("./story/faults.js");
const { Person } = require("./story/person.js");
const { isHealthy } = require("./world/objects.js");

const MINUTE = 60_000;

/** The story gets the spec of a new image. `minutes` says how long pods take to start and stop, and machines to boot. */
function withSlowPool({ apps, minutes, traits, ...more }, story) {
  const spec = { ...more, joinTimeout: "15m", drain: { timeout: "15m" } };
  return withPool({ alone: true, apps, spec, traits }, async (world, spec) => {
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

describe("pods that no drain moves", () => {
  const logs = { kind: "DaemonSet" };
  const minutes = { podStart: 4, podStop: 1, boot: 1 };
  const PATCH = { image: "first", inputs: { patch: { script: "true", reboot: true } } };

  /** The DaemonSet's pod crashes three minutes after it is Ready on a machine that `isChanged`. */
  function crashLater(world, isChanged) {
    excuse(world, "the promise", "rule 1", "rule 19");
    const seen = new Set();
    const look = () => {
      for (const pod of podsOf(world, "logs").filter(isHealthy)) {
        if (seen.has(pod.metadata.uid) || !isChanged(world.cloud.machines.get(pod.spec.nodeName))) continue;
        seen.add(pod.metadata.uid);
        world.clock.after(3 * MINUTE, () => setUnready(world, pod, CRASHED));
      }
      if (world.stack.runs.at(-1).alive) world.clock.after(10_000, look);
    };
    world.clock.after(10_000, look);
  }

  for (const [what, strategy, change] of [
    ["an upgrade in place", "inPlace", { image: "first", version: "1.34.3" }],
    ["a patch", "replace", PATCH],
    ["a rename", "replace", { name: "next" }],
  ]) {
    it(`stop ${what} and its retry if they crash minutes after they were Ready`, () => {
      const apps = { logs, web: { replicas: 6, maxUnavailable: 1 } };
      return withSlowPool(
        { size: 6, apps, minutes, strategy, maxUnavailable: Number(what === "a patch") },
        async (world, spec) => {
          const { reboots } = addPatching(world);
          crashLater(
            world,
            ({ name, image, version }) => reboots.includes(name) || image === "second" || version === "1.34.3",
          );
          for (let attempt = 0; attempt < 2; attempt++) {
            const { error } = await world.stack.up({ ...spec, ...change });
            assert.match(error?.message ?? "it succeeded", /logs-\w+ is not Ready.*CrashLoopBackOff/);
          }
        },
      );
    });
  }

  it("are Ready again before the next Node is rebooted", () => {
    const store = { kind: "StatefulSet", replicas: 3, volume: "local", annotations: { "muster/drain": "skip" } };
    return withSlowPool(
      { size: 3, maxUnavailable: 1, apps: { store }, minutes: { podStart: 8 } },
      async (world, spec) => {
        excuse(world, "rule 10");
        addPatching(world);
        let least = 3;
        world.cluster.pods.store.watchers.add(
          () => (least = Math.min(least, podsOf(world, "store").filter(isHealthy).length)),
        );
        assertSucceeded(await world.stack.up({ ...spec, ...PATCH }));
        assert.equal(least, 2);
      },
    );
  });

  it("must run on the last hosts of a rollout without surge too", () =>
    withSlowPool({ size: 2, apps: { logs }, minutes, traits: { hosts: ["one", "two"] } }, async (world, spec) => {
      excuse(world, "rule 1");
      world.cluster.workloads.crashes = (pod) => pod.spec.nodeName === "two" && isOnNewImage(world, pod);
      for (let attempt = 0; attempt < 2; attempt++)
        assert.match((await world.stack.up(spec)).error?.message ?? "it succeeded", /not Ready on two/);
    }));

  it("hold a rename that was stopped and is tried again days later", () =>
    withSlowPool({ size: 3, apps: { logs }, minutes }, async ({ clock, stack }, spec) => {
      const renamed = { ...spec, name: "next", image: "noDaemon" };
      clock.after(10 * MINUTE, () => stack.runs.at(-1).stop());
      assert.match((await stack.up(renamed)).error.message, /Stopped/);
      await clock.sleep(2 * 1440 * MINUTE);
      assert.match((await stack.up(renamed)).error?.message ?? "it succeeded", /do not run on a newer pool/);
    }));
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
