// The referee judges each of these stories too.
const assert = require("node:assert/strict");
const { assertInOrder, assertNothingLeft, assertSucceeded } = require("./outcome.js");
const { withPool } = require("./pools.js");
const { when } = require("./story/faults.js");
const { Person } = require("./story/person.js");
const { DEDICATED, isHealthy } = require("./world/objects.js");

const LEDGER = { ledger: { kind: "StatefulSet", replicas: 1, volume: "local" } };
const kill = (run) => run.kill();
const podsOf = ({ cluster }, app) => [...cluster.workloads.apps.get(app).slots.values()].map(({ pod }) => pod);
const hostOf = ({ cloud }, pod) => cloud.machines.get(pod.spec.nodeName);

async function assertUpFinishes(world, spec, faults = {}) {
  assertSucceeded(await world.stack.up(spec, faults));
  assertInOrder(world, spec);
}

const withHalfJoinedLedger = (story) =>
  withPool({ alone: true, spec: { size: 0, minReady: "20s" }, apps: LEDGER }, async (world, spec) => {
    const up = world.stack.up({ ...spec, size: 1 });
    while (!isHealthy(podsOf(world, "ledger")[0])) await world.clock.sleep(1000);
    world.stack.runs.at(-1).kill();
    await up;
    await story(world, spec);
  });

describe("faults with workloads that the simulation has found", () => {
  it("fails, and does not try for ever, when a resumed machine can neither join nor be deleted", () =>
    withPool({ alone: true, spec: { size: 1, minReady: "20s" }, apps: {} }, async (world, spec) => {
      const [first] = world.cloud.all();
      const person = new Person(world);
      person.cordon(first);
      world.cluster.workloads.deploy("ledger", LEDGER.ledger);
      const up = world.stack.up({ ...spec, size: 2 });
      do await world.clock.sleep(1000);
      while (!isHealthy(podsOf(world, "ledger")[0]));
      world.stack.runs.at(-1).kill();
      await up;
      const machine = hostOf(world, podsOf(world, "ledger")[0]);
      person.uncordon(first);
      person.cordon(machine);
      await world.clock.sleep(5000);
      const { error } = await world.stack.up({ ...spec, size: 2, image: "second" });
      assert.match(error.message, /failed at step "join".*unschedulable/);
      assert.ok(world.cloud.machines.has(machine.name));
    }));

  it("replaces the first machines of a pool although an earlier run left a pod crashing on one", () => {
    const apps = { db: { kind: "StatefulSet", replicas: 1 } };
    return withPool({ apps: {}, spec: { size: 3, image: "crashing" } }, async (world, spec) => {
      const db = world.cluster.workloads.deploy("db", { ...apps.db, fragile: false });
      await world.clock.sleep(5000);
      db.fragile = true;
      new Person(world).cordon(hostOf(world, podsOf(world, "db")[0]));
      assert.match((await world.stack.up({ ...spec, size: 2 })).error.message, /CrashLoopBackOff/);
      await assertUpFinishes(world, { ...spec, image: "second" });
    });
  });

  it("fails a destroy that cannot clear its stored evictions, so that the next one does", () =>
    withPool({}, async (world) => {
      world.sabotage.requests = (request) => {
        const isRefused = request.method === "DELETE" && request.name === "muster-evictions";
        return isRefused ? { ...request, namespace: "default" } : request;
      };
      assert.match((await world.stack.destroy()).error.message, /forbidden/);
      world.sabotage.requests = undefined;
      assertSucceeded(await world.stack.destroy());
      assertNothingLeft(world);
    }));

  it("drains no further Node in place while the pods of a failed run crash on the old ones", () =>
    withPool({ alone: true, apps: {}, spec: { size: 3, strategy: "inPlace" } }, async (world, spec) => {
      const { workloads, pods } = world.cluster;
      for (const name of ["a", "b", "c"]) workloads.deploy(name, { replicas: 1 });
      await world.clock.sleep(5000);
      workloads.crashes = () => true;
      for (let tries = 0; tries < 3; tries++)
        assert.match((await world.stack.up({ ...spec, version: "1.34.3" })).error.message, /CrashLoopBackOff/);
      assert.equal(pods.store.all().filter(isHealthy).length, 2);
    }));

  it("names the crash that keeps another Node, and with it a bound pod, out of service", async () => {
    const ledger = { kind: "StatefulSet", replicas: 2, volume: "local", fragile: false };
    const options = { spec: { size: 2, drain: { deleteLocalData: true } }, apps: { ledger, api: { replicas: 1 } } };
    // The seed decides which of the two drains gives up first.
    const errors = [];
    for (const seed of [1, 2, 3, 4, 5, 6])
      await withPool({ ...options, seed }, async (world, spec) => {
        errors.push((await world.stack.up({ ...spec, name: "renamed", image: "crashing" })).error.message);
      });
    for (const error of errors) assert.match(error, /CrashLoopBackOff/);
    assert.ok(errors.some((error) => /ledger has as many pods unavailable/.test(error)));
  });

  it("keeps a local volume that is bound just before the cordon, under the released RBAC", () =>
    withPool({ alone: true, spec: { size: 1 }, apps: {} }, async (world, spec) => {
      const { cloud, cluster } = world;
      const [old] = cloud.all();
      // Its controller is slow to recreate the pod, which is all that names the claim.
      const bind = () => {
        const ledger = cluster.workloads.deploy("ledger", { ...LEDGER.ledger, pinnedTo: old.name, tolerates: "all" });
        cluster.pods.store.watchers.add(({ type }) => type === "DELETED" && (ledger.slots.get(0).isDone = true));
      };
      world.delays.controller = [0, 0];
      const { error } = await world.stack.up(
        { ...spec, image: "second" },
        when((run) => run.cordonsAsked.size > 0, bind),
      );
      assert.match(error.message, /holds the local volume .*data-ledger-0/);
    }));

  it("moves Ready pods one at a time while a crashing sibling is being evicted", () => {
    const apps = { api: { replicas: 4, limping: true } };
    return withPool({ spec: { size: 1, drain: { maxUnavailable: 2 } }, apps }, async (world, spec) => {
      // The crashing pod is then the oldest, and is evicted first.
      for (const pod of podsOf(world, "api").filter(isHealthy)) world.cluster.pods.remove(pod);
      await world.clock.sleep(5000);
      await assertUpFinishes(world, { ...spec, image: "second" });
    });
  });

  it("falls back to surge when rollout.maxUnavailable leaves the pods no room", () => {
    const options = { alone: true, traits: { room: 2 }, apps: { api: { replicas: 6 } } };
    return withPool({ ...options, spec: { maxUnavailable: 2 } }, (world, spec) =>
      assertUpFinishes(world, { ...spec, image: "second" }),
    );
  });

  it("deletes no surplus machine whose pods lack room while another is upgraded in place", () => {
    const options = { alone: true, traits: { room: 1 }, apps: { api: { replicas: 3 } } };
    const inPlace = { strategy: "inPlace", drain: { maxUnavailable: 3 } };
    return withPool({ ...options, spec: inPlace }, async (world, spec) => {
      const { error } = await world.stack.up({ ...spec, size: 2, version: "1.34.3" });
      assert.match(error.message, /Insufficient cpu/);
      assert.equal(world.cloud.machines.size, 3);
    });
  });

  it("does not wait for the successor of a StatefulSet's pod that is stuck on a dead Node", () =>
    withPool({ apps: { db: { kind: "StatefulSet", replicas: 1 } } }, async (world, spec) => {
      const [pod] = podsOf(world, "db");
      const isEvicted = () => world.cluster.workloads.apps.get("db").evictions > 0;
      const faults = when(isEvicted, () => world.cloud.harm(hostOf(world, pod), "broken"));
      await assertUpFinishes(world, { ...spec, image: "second" }, faults);
    }));

  it("deletes a dead machine although an ordered StatefulSet waits for a pod that is stuck on it", () => {
    const apps = { db: { kind: "StatefulSet", replicas: 2, ordered: true } };
    return withPool({ spec: { size: 1 }, apps }, async (world, spec) => {
      const [first, second] = podsOf(world, "db");
      const { pods, workloads } = world.cluster;
      pods.store.patch(first.metadata.name, { metadata: { annotations: { "muster/drain": "skip" } } });
      // The second pod is gone a moment before the first turns out to be dead.
      const die = () => {
        world.cloud.harm(hostOf(world, first), "notReady");
        pods.remove(second);
      };
      await assertUpFinishes(
        world,
        { ...spec, image: "second" },
        when(() => workloads.apps.get("db").evictions > 0, die),
      );
    });
  });

  it("keeps a machine with a local volume after someone has deleted its Node", () =>
    withPool({ apps: LEDGER }, async (world, spec) => {
      const machine = hostOf(world, podsOf(world, "ledger")[0]);
      world.cloud.harm(machine, "nodeDeleted");
      assert.match((await world.stack.up(spec)).warnings.join(), /local volume of .*data-ledger-0/);
      assert.equal(machine.state, "running");
    }));

  it("drains no Node for a new taint while another is unavailable", () =>
    withPool({ apps: LEDGER }, async (world, spec) => {
      world.cloud.harm(hostOf(world, podsOf(world, "ledger")[0]), "broken");
      await world.clock.sleep(60_000);
      const { error } = await world.stack.up({ ...spec, taints: [{ key: DEDICATED, effect: "NoExecute" }] });
      assert.match(error.message, /cannot continue within/);
    }));

  it("reverts a crashing template although a sick machine has to go first", () =>
    withPool({ alone: true, spec: { size: 2 }, apps: { api: { replicas: 2 } } }, async (world, spec) => {
      const hasCrashed = () => podsOf(world, "api").some((pod) => pod?.status.containerStatuses?.[0].restartCount);
      await world.stack.up({ ...spec, image: "crashing" }, when(hasCrashed, kill));
      world.cloud.harm(hostOf(world, podsOf(world, "api").find(isHealthy)), "pressure");
      await world.clock.sleep(60_000);
      await assertUpFinishes(world, spec);
    }));

  it("replaces a sick machine whose pod has moved to a machine of the reverted template", () =>
    withPool({ alone: true, spec: { size: 1 }, apps: { api: { replicas: 1 } } }, async (world, spec) => {
      const [old] = world.cloud.all();
      const hasCrashed = () => podsOf(world, "api")[0]?.status.containerStatuses?.[0].restartCount;
      const up = world.stack.up({ ...spec, image: "crashing" });
      while (!hasCrashed()) await world.clock.sleep(1000);
      world.stack.runs.at(-1).kill();
      await up;
      world.cloud.harm(old, "pressure");
      await world.clock.sleep(60_000);
      await assertUpFinishes(world, spec);
    }));

  it("lets no two drains count on the same successor", async () => {
    const options = { alone: true, spec: { size: 5, maxSurge: 2, holdBack: 1 }, apps: { api: { replicas: 5 } } };
    for (let seed = 1; seed <= 10; seed++) {
      await withPool({ ...options, seed }, ({ stack }, spec) => stack.up({ ...spec, image: "crashing" }));
    }
  });

  it("counts on no successor of a pod that was evicted earlier under the same budget", async () => {
    const limits = { size: 3, maxSurge: 2, maxUnavailable: 1, holdBack: 1 };
    const options = { alone: true, spec: limits, apps: { web: { replicas: 4, maxUnavailable: 1 } } };
    for (let seed = 1; seed <= 10; seed++) {
      await withPool({ ...options, seed }, async (world, spec) => {
        world.delays.podStart = [3000, 5000];
        await assertUpFinishes(world, { ...spec, image: "second" });
      });
    }
  });

  it("gives a Node that an earlier run never admitted the time to start its DaemonSets", () =>
    withPool({ spec: { size: 1 }, apps: { logs: { kind: "DaemonSet" } } }, async (world, spec) => {
      const next = { ...spec, image: "second" };
      await world.stack.up(
        next,
        when(() => world.cloud.made === 2, kill),
      );
      await world.clock.sleep(120_000);
      await assertUpFinishes(world, next);
      assert.equal(world.cloud.made, 2);
    }));

  it("repairs from the stable template when the only new machine never took pods", () =>
    withPool({ spec: { size: 1 }, apps: {} }, async (world, spec) => {
      const { cloud, stack, clock } = world;
      assertSucceeded(await stack.up({ ...spec, size: 2, holdBack: 1, image: "tainted" }));
      cloud.harm(cloud.all()[1], "broken");
      await clock.sleep(60_000);
      assertSucceeded(await stack.repair());
      assert.deepEqual(
        cloud.all().map(({ image }) => image),
        ["first", "first"],
      );
    }));

  it("keeps a half-joined machine with a local volume after someone has deleted its Node", () =>
    withHalfJoinedLedger(async (world, spec) => {
      world.cloud.harm(world.cloud.all()[0], "nodeDeleted");
      assert.match((await world.stack.up({ ...spec, size: 1 })).error.message, /data-ledger-0/);
    }));

  it("names the local volume, not the version, of a half-joined machine that cannot be replaced", () =>
    withHalfJoinedLedger(async (world, spec) => {
      const { error } = await world.stack.up({ ...spec, size: 1, version: "1.34.3" });
      assert.match(error.message, /data-ledger-0/);
    }));

  it("takes no half-joined machine of the old template for the canary", () =>
    withHalfJoinedLedger(async (world, spec) => {
      const { made } = await world.stack.up({ ...spec, size: 3, image: "neverJoins" });
      assert.equal(made.filter(({ image }) => image === "neverJoins").length, 1);
    }));

  it("gives up early on an emptied Node that someone uncordons for a pod that can never be evicted", () =>
    withPool({ spec: { size: 1 } }, async (world, spec) => {
      const { cloud, cluster, stack, clock } = world;
      const [machine] = cloud.all();
      const up = stack.up({ ...spec, size: 0, drain: { timeout: "1h", loadBalancerDelay: "1m" } });
      await clock.sleep(40_000);
      new Person(world).uncordon(machine);
      cluster.workloads.deploy("late", { replicas: 1, maxUnavailable: 0, pinnedTo: machine.name });
      assert.match((await up).error.message, /1 pod left after 30s\n.*late allows no disruption/);
      assert.deepEqual(cloud.all(), [machine]);
    }));

  it("takes a taint that the pool no longer has off a Node that registers again", () =>
    withPool(
      { traits: { restarts: true }, spec: { taints: [{ key: DEDICATED, effect: "NoSchedule" }] } },
      async (world, spec) => {
        await assertUpFinishes(world, { ...spec, taints: [] });
        world.cloud.harm(world.cloud.all()[0], "nodeDeleted");
        await world.clock.sleep(30_000);
        await assertUpFinishes(world, { ...spec, taints: [] });
        assert.equal(world.cloud.made, 3);
      },
    ));

  it("removes a canary on which pods crash, also where muster/replace is why the old machine goes", () =>
    withPool({ alone: true, spec: { size: 1 }, apps: { api: { replicas: 1 } } }, async (world, spec) => {
      const [old] = world.cloud.all();
      new Person(world).replace(old);
      assert.match((await world.stack.up({ ...spec, image: "crashing" })).error.message, /CrashLoopBackOff/);
      assert.deepEqual(world.cloud.all(), [old]);
    }));

  it("goes past drain.maxUnavailable for lack of room only once a Ready pod's own successor has none", async () => {
    const apps = { api: { replicas: 4, limping: true } };
    for (let seed = 1; seed <= 10; seed++) {
      await withPool({ seed, alone: true, spec: { size: 1, maxSurge: 0 }, apps }, async ({ stack, delays }, spec) => {
        delays.controller = [1, 300];
        assertSucceeded(await stack.up({ ...spec, image: "second" }));
      });
    }
  });

  it("does not take the status of a host's earlier pods for that of its new Node", async () => {
    const options = { traits: { hosts: ["a", "b", "c"] }, apps: { logs: { kind: "DaemonSet", tolerates: "all" } } };
    for (let seed = 1; seed <= 20; seed++) {
      await withPool({ ...options, seed }, async (world, spec) => {
        world.delays.watch = [100, 300];
        await assertUpFinishes(world, { ...spec, image: "second" });
      });
    }
  });

  it("leaves a copy alone after its original has been replaced", () =>
    withPool({}, async (world, spec) => {
      world.cloud.copy(world.cloud.all()[0]);
      for (const image of ["second", "third"]) await assertUpFinishes(world, { ...spec, image });
      assert.equal(world.cloud.copies.size, 1);
    }));

  it("changes nothing after it was frozen past its lease, at any step of a restart", async () => {
    for (let boundary = 0, reached = true; reached; boundary++) {
      await withPool({ traits: { restarts: true }, spec: { size: 1 }, apps: {} }, async (world, spec) => {
        const { cloud, stack, clock } = world;
        cloud.harm(cloud.all()[0], "stopped");
        await clock.sleep(30_000);
        const repair = stack.repair({ at: new Map([[boundary, (run) => run.freeze(40_000)]]) });
        await clock.sleep(10_000);
        await assertUpFinishes(world, { ...spec, credentials: "new" });
        reached = (await repair).boundaries > boundary;
      });
    }
  });

  it("evicts a pod that a rename left crashing, when it holds up the drain of a reverted machine", () =>
    withPool(
      { spec: { size: 4, drain: { maxUnavailable: 2 } }, apps: { api: { replicas: 3 } } },
      async (world, spec) => {
        const { stack, cloud, cluster } = world;
        const renamed = { ...spec, name: "renamed" };
        await stack.up({ ...renamed, image: "crashing" });
        const person = new Person(world);
        for (const machine of cloud.all().filter(({ image }) => image === "first")) person.cordon(machine);
        const isOnSecond = (pod) => isHealthy(pod) && hostOf(world, pod)?.image === "second";
        const hasMoved = () => cluster.pods.store.all().some(isOnSecond);
        await stack.up(
          { ...renamed, image: "second" },
          when(hasMoved, (run) => run.stop()),
        );
        await assertUpFinishes(world, renamed);
      },
    ));
});
