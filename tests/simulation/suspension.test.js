// Decisions that a sleeping laptop or an API outage has made stale. The referee judges each of these stories too.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { withPool } = require("./pools.js");
const { when } = require("./story/faults.js");

describe("a process that is suspended while another machine fails", () => {
  /** Plays the story once for each step boundary at which the process may be suspended. */
  async function atEachBoundary(options, first, story) {
    for (let boundary = first, isReached = true; isReached && boundary < first + 40; boundary++) {
      isReached = false;
      await withPool({ apps: {}, ...options }, (world, spec) => {
        const suspend = (machine) => (run) => {
          isReached = true;
          run.freeze(30_000);
          world.cluster.endWatches();
          world.cloud.harm(machine(), "notReady");
        };
        return story(world, spec, (machine) => ({ at: new Map([[boundary, suspend(machine)]]) }));
      });
    }
  }

  for (const restarts of [true, false]) {
    it(`does not ${restarts ? "restart" : "replace"} a machine once repair is paused`, () =>
      atEachBoundary({ spec: { maxUnhealthy: 1, maxSurge: 0 }, traits: { restarts } }, 20, async (world, _, faults) => {
        const [first, second] = world.cloud.all();
        world.cloud.harm(first, "notReady");
        await world.clock.sleep(30_000);
        assertSucceeded(await world.stack.repair(faults(() => second)));
      }));
  }

  it("does not send a cordon again once its Node cannot be spared", () =>
    withPool({ spec: { size: 2, maxSurge: 0 }, apps: {} }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      const isAsked = (run) => run.cordonsAsked.size > 0;
      const interrupt = (run) => {
        cluster.goDown(5000);
        cloud.harm(
          cloud.all().find(({ name }) => !run.cordonsAsked.has(name)),
          "broken",
        );
        clock.after(500, () => run.freeze(30_000));
      };
      const run = await stack.up({ ...spec, image: "second" }, when(isAsked, interrupt));
      assert.ok(run.frozenAt > 0);
    }));

  it("does not go by a verdict on another machine's health that is older than its bad condition", () =>
    withPool({ spec: { size: 2, maxSurge: 0 }, apps: {} }, async ({ cloud, stack }, spec) => {
      const interrupt = (run) => {
        run.freeze(55_000);
        cloud.harm(
          cloud.all().find(({ name }) => !run.cordonsAsked.has(name)),
          "pressure",
        );
      };
      const isDraining = (run) => run.cordonsAsked.size > 0;
      assert.ok((await stack.up({ ...spec, image: "second" }, when(isDraining, interrupt))).frozenAt > 0);
    }));

  it("upgrades no kubelet in place once its Node cannot be spared", () =>
    atEachBoundary({ spec: { size: 2, strategy: "inPlace" } }, 30, async (world, spec, faults) => {
      const idle = () => world.cloud.all().findLast(({ upgrading }) => !upgrading);
      const { error } = await world.stack.up({ ...spec, version: "1.33.5" }, faults(idle));
      assert.doesNotMatch(error?.message ?? "", /lease/);
    }));
});

describe("a delete that is recorded, but not sent yet", () => {
  const findDeleting = ({ cloud, cluster }) =>
    cloud.all().find(({ name }) => cluster.recorded[name]?.phase === "deleting");
  const PAUSES = {
    "a suspension": (_, run) => run.freeze(30_000),
    "an API outage": (world) => world.cluster.goDown(20_000),
  };

  /** Faults under which every other machine fails during the pause. */
  const failingOthers = (world, pause) =>
    when(
      () => findDeleting(world),
      (run) => {
        pause(world, run);
        for (const other of world.cloud.all()) if (other !== findDeleting(world)) world.cloud.harm(other, "notReady");
      },
    );

  for (const [what, pause] of Object.entries(PAUSES)) {
    it(`is called off if the machine has become needed during ${what}`, () =>
      withPool({ apps: {}, spec: { size: 2 } }, async (world, spec) => {
        const phases = [];
        world.cluster.nodes.watchers.add(({ object, previous }) => {
          if (previous?.spec.unschedulable && !object.spec.unschedulable)
            phases.push(world.cluster.recorded[object.metadata.name].phase);
        });
        assertSucceeded(await world.stack.up({ ...spec, size: 1 }, failingOthers(world, pause)));
        assert.deepEqual(
          [world.cloud.all().map(({ harm }) => harm), world.cloud.made, phases],
          [[undefined], 2, ["serving"]],
        );
      }));
  }

  it("gives way to a drain for an unlisted machine whose kubelet is back", () =>
    withPool({}, async (world) => {
      const [machine] = world.cloud.all();
      world.cloud.harm(machine, "silent");
      await world.clock.sleep(60_000);
      machine.listedAt = Infinity;
      const heal = (run) => (run.freeze(8000), world.cloud.heal(machine));
      await world.stack.repair(when(() => findDeleting(world), heal));
      assert.equal(world.cluster.workloads.apps.get("web").evictions, 1);
    }));

  it("is called off for a failed canary too", () =>
    withPool({ alone: true, apps: { api: { replicas: 1 } }, spec: { size: 1 } }, async (world, spec) => {
      await world.stack.up({ ...spec, image: "crashing" }, failingOthers(world, PAUSES["a suspension"]));
      assert.equal(world.cloud.machines.size, 2);
    }));

  it("is called off for a machine whose kubelet has registered again", () =>
    withPool({ spec: { maxSurge: 0 } }, async (world) => {
      const [machine] = world.cloud.all();
      world.cloud.harm(machine, "nodeDeleted");
      await world.clock.sleep(30_000);
      const heal = (run) => (run.freeze(30_000), world.cloud.heal(machine));
      assertSucceeded(await world.stack.repair(when(() => findDeleting(world), heal)));
      assert.equal(machine.state, "running");
    }));
});

describe("a destroy that is suspended in mid-drain", () => {
  it("does not count that time as a wait for evicted pods", async () => {
    for (let seed = 1; seed <= 10; seed++) {
      const options = { seed, alone: true, spec: { size: 2 }, apps: { api: { replicas: 8 } } };
      await withPool(options, async ({ stack, cluster }) => {
        cluster.addOutsider();
        const hasEvicted = (run) => run.evictions.length > 0;
        const run = await stack.destroy(when(hasEvicted, (run) => run.freeze(50_000)));
        assertSucceeded(run);
        // Two may be down, and no pod starts within 100 ms.
        const times = run.evictions.map(({ at }) => at);
        assert.ok(
          times.slice(2).every((at, index) => at - times[index] >= 100),
          `evicted at ${times.join()}`,
        );
      });
    }
  });
});

describe("a destroy whose first eviction the API server holds up", () => {
  it("does not count that time as a wait for evicted pods", () => {
    let throttle;
    const requests = (request) => (request.body?.metadata?.name === "muster-evictions" && throttle?.(), request);
    const apps = { db: { kind: "StatefulSet", replicas: 2 } };
    return withPool({ alone: true, spec: { size: 1 }, apps, sabotage: { requests } }, async (world) => {
      const { stack, cluster, clock } = world;
      cluster.addOutsider();
      throttle = () => {
        throttle = undefined;
        cluster.goDown(50_000);
      };
      const run = await stack.destroy({});
      assertSucceeded(run);
      assert.ok(clock.now() - run.startedAt > 50_000);
      const [first, second] = run.evictions.map(({ at }) => at);
      assert.ok(second - first >= 200, `evicted at ${first} and ${second}`);
    });
  });
});

describe("a write that was refused with a 401", () => {
  it("is not sent again by a process that was suspended past its lease", () =>
    withPool({}, async ({ stack, clock, referee }, spec) => {
      const next = { ...spec, image: "second" };
      const { promise: isFrozen, resolve } = Promise.withResolvers();
      const onSend = referee.onSend.bind(referee);
      referee.onSend = (run, request) => {
        onSend(run, request);
        if (request.method !== "PATCH" || request.kind.kind !== "Node") return;
        referee.onSend = onSend;
        run.unauthorizedUntil = clock.now() + 1000;
        resolve(run.freeze(120_000));
      };
      const frozen = stack.up(next);
      await isFrozen;
      assertSucceeded(await stack.up(next));
      assert.ok((await frozen).error);
    }));
});

describe("a run that waits for a dead run's lease", () => {
  it("gives it its whole time again after each API outage", () =>
    withPool({ apps: {} }, async ({ stack, cluster, clock }, spec) => {
      const next = { ...spec, size: 4 };
      await stack.up(
        next,
        when(
          (run) => run.hasWritten,
          (run) => run.kill(),
        ),
      );
      for (const afterMs of [8000, 22_000]) clock.after(afterMs, () => cluster.goDown(6000));
      assertSucceeded(await stack.up(next));
    }));
});

describe("a drain whose process is suspended", () => {
  it("paces the pods that have become Ready meanwhile", async () => {
    const options = { apps: {}, spec: { size: 1 }, delays: { podStart: [20_000, 20_000] } };
    for (let steps = 0; steps < 6; steps++) {
      await withPool(options, async ({ stack, cluster }, spec) => {
        cluster.workloads.deploy("api", { replicas: 4 });
        let left = steps;
        const isDue = (run) => run.cordonsAsked.size > 0 && left-- === 0;
        const suspend = (run) => (run.freeze(30_000), cluster.endWatches());
        assertSucceeded(await stack.up({ ...spec, image: "second" }, when(isDue, suspend)));
      });
    }
  });
});

describe("a process that is suspended for longer than rollout.joinTimeout", () => {
  it("does not count that time against a create that it has yet to send", () =>
    withPool({ spec: { size: 1 }, apps: {} }, async ({ stack, cloud, cluster }, spec) => {
      const isNamed = () => Object.keys(cluster.recorded).length === 2;
      const freeze = when(isNamed, (run) => run.freeze(70_000));
      assertSucceeded(await stack.up({ ...spec, size: 2 }, freeze));
      assert.equal(cloud.made, 2);
    }));
});

describe("a pod that gets Ready while its eviction is on its way", () => {
  it("is not evicted as one that is down", () =>
    withPool(
      { apps: {}, spec: { size: 1 }, alone: true, delays: { podStart: [600_000, 600_000] } },
      async (world, spec) => {
        const { stack, cluster, clock } = world;
        cluster.workloads.deploy("api", { replicas: 1 });
        await clock.sleep(5000);
        const evict = cluster.budgets.evict.bind(cluster.budgets);
        const answers = [];
        cluster.budgets.evict = (name, options) => {
          if (answers.length === 0)
            cluster.pods.store.patch(name, {
              status: { phase: "Running", conditions: [{ type: "Ready", status: "True" }] },
            });
          try {
            evict(name, options);
            answers.push("accepted");
          } catch (error) {
            answers.push(error.status);
            throw error;
          }
        };
        await stack.up({ ...spec, image: "second" });
        assert.deepEqual(answers.slice(0, 2), [409, "accepted"]);
      },
    ));
});

describe("an API server that refuses every token as it comes back", () => {
  for (const { title, refusingMs, outcome } of [
    { title: "is waited for", refusingMs: 10_000, outcome: /^$/ },
    { title: "fails the run", refusingMs: 30_000, outcome: /login failed/ },
  ]) {
    it(`${title} if that lasts ${refusingMs / 1000} s`, () =>
      withPool({}, async ({ stack, cluster, clock, referee }, spec) => {
        const restart = (run) => {
          cluster.goDown(8000);
          clock.after(8000, () => (run.unauthorizedUntil = clock.now() + refusingMs));
        };
        const isDraining = () => referee.nodes.cordonedBy.size > 0;
        const { error } = await stack.up({ ...spec, image: "second" }, when(isDraining, restart));
        assert.match(error?.message ?? "", outcome);
      }));
  }
});

describe("a failed canary whose back-out meets an API outage", () => {
  it("is withdrawn only once the old Node is uncordoned", () => {
    const options = { alone: true, spec: { size: 1 }, apps: { api: { replicas: 1, fragile: true } } };
    return withPool(options, async ({ stack, cluster, cloud, clock }, spec) => {
      const hasTimedOut = ({ evictions: [first] }) => first && clock.now() - first.at >= 90_000;
      const { error } = await stack.up(
        { ...spec, image: "crashing" },
        when(hasTimedOut, () => cluster.goDown(20_000)),
      );
      assert.match(error.message, /CrashLoopBackOff/);
      const [{ image, name }, ...others] = cloud.all();
      assert.deepEqual([image, others], ["first", []]);
      assert.equal(cluster.pods.on(name).length, 1);
    });
  });
});
