const assert = require("node:assert/strict");
const { assertInOrder, assertSucceeded } = require("../simulation/outcome.js");
const { withPool } = require("../simulation/pools.js");
const { when } = require("../simulation/story/faults.js");
const { Person } = require("../simulation/story/person.js");
const { NodeRules } = require("../simulation/referee/nodeRules.js");
const { isHealthy } = require("../simulation/world/objects.js");
const { addPatching, atEveryBoundary, cordoned, FROZEN, said } = require("./simulated.js");

const PATCH = { script: "upgrade", reboot: true };
const patched = (spec, patch) => ({ ...spec, inputs: { patch: { ...PATCH, ...patch } } });
const namesOf = ({ cloud }) => cloud.all().map(({ name }) => name);
const kill = (run) => run.kill();

/** No script and no reboot may meet a pod, whatever the story does. */
const withPatching = (options, story) => {
  const spec = { maxUnavailable: 1, joinTimeout: "2m", ...options.spec };
  return withPool(
    { alone: true, ...options, spec, traits: { restarts: true, ...options.traits } },
    async (world, spec) => {
      const tally = addPatching(world);
      const result = await story(world, spec, tally);
      await world.clock.sleep(30_000);
      assert.deepEqual(tally.harm, []);
      return result;
    },
  );
};

function assertPatchedOnce(world, spec, tally) {
  const names = namesOf(world).sort();
  assert.deepEqual(
    tally.runs.toSorted(),
    names.map((name) => `${name} upgrade`),
  );
  assert.deepEqual(tally.reboots.toSorted(), names);
  assert.equal(world.cloud.made, spec.size);
  assert.ok(
    world.cloud.all().every(({ harmedAt }) => harmedAt === undefined),
    "a repair restarted a machine",
  );
  assertInOrder(world, spec);
}

describe("patch", () => {
  it("drains, patches and reboots each machine in turn, once, and changes no revision", () =>
    withPatching(
      { apps: { web: { replicas: 3, maxUnavailable: 1 }, agent: { kind: "DaemonSet" } } },
      async (world, spec, tally) => {
        const { revision } = world.stack.state.outputs;
        const run = await world.stack.up(patched(spec));
        assertSucceeded(run);
        for (const name of namesOf(world)) assert.match(said(run), new RegExp(`patch ${name}: .*with a reboot`));
        assertPatchedOnce(world, spec, tally);
        assert.equal(tally.mostAtOnce, 1);
        assert.equal(world.stack.state.outputs.revision, revision);
        assert.ok((await world.stack.up(patched(spec))).unchanged);
        assertSucceeded(await world.stack.up(patched(spec, { trigger: 2, reboot: false })));
        assert.deepEqual([tally.runs.length, tally.reboots.length], [6, 3]);
      },
    ));

  it("drains a Node again before its reboot, if someone has uncordoned it during the script", () =>
    withPatching({}, async (world, spec, tally) => {
      const up = world.stack.up(patched(spec));
      while (tally.runs.length === 0) await world.clock.sleep(10);
      new Person(world).uncordon(world.cloud.machines.get(tally.runs[0].split(" ")[0]));
      world.cluster.workloads.deploy("api", { replicas: 3 });
      const run = await up;
      assertSucceeded(run);
      assert.match(said(run), /put back into service before its reboot/);
      assert.match(tally.harm.shift(), /took pods as it ended its script/);
      assertPatchedOnce(world, spec, tally);
    }));

  it("patches one machine alone, and then as many as maxUnavailable allows", () =>
    withPatching({ apps: {}, spec: { size: 5, maxUnavailable: 2 } }, async (world, spec, tally) => {
      await world.stack.up(patched(spec, { script: "fail" }));
      assert.equal(tally.runs.splice(0).length, 1);
      assertSucceeded(await world.stack.up(patched(spec)));
      assert.equal(tally.mostAtOnce, 2);
    }));

  // Only the referee is told of the one unavailable Node, which a patch may take by default.
  const sabotage = { inputs: (spec) => ({ ...spec, maxUnavailable: undefined }) };

  it("goes on under the default limits, where the pods have no room until their machine is back", () =>
    withPatching({ sabotage, traits: { room: 1 } }, async (world, spec, tally) => {
      assertSucceeded(await world.stack.up(patched(spec)));
      assertPatchedOnce(world, spec, tally);
    }));

  it("stops at the machine where the script fails, quotes it, and tries no other on a retry", () =>
    withPatching({}, async (world, spec, tally) => {
      for (const script of ["fail", "fail", "fail again"]) {
        const { error } = await world.stack.up(patched(spec, { script }));
        assert.match(error.message, /failed at step "patch": .*E: no such package\n.*status 100/s);
        assert.deepEqual(cordoned(world), []);
      }
      assert.equal(new Set(tally.runs.map((line) => line.split(" ")[0])).size, 1);
      assert.deepEqual(tally.reboots, []);
    }));

  it("stops at a machine that does not come back, and leaves it to repair", () =>
    withPatching({ traits: { restarts: false } }, async (world, spec, tally) => {
      tally.comesBack = false;
      assert.match((await world.stack.up(patched(spec))).error.message, /reported no new boot within 2m/);
      assert.equal(tally.reboots.length, 1);
      world.cloud.harm(world.cloud.machines.get(tally.reboots[0]), "broken");
      tally.comesBack = true;
      assertSucceeded(await world.stack.up(patched(spec)));
      assertInOrder(world, spec);
    }));

  it("is run by a new machine before it serves, and by no machine that is about to be replaced", () =>
    withPatching({ spec: { maxUnavailable: undefined } }, async (world, spec, tally) => {
      const changed = { ...spec, image: "second" };
      assertSucceeded(await world.stack.up(patched(changed)));
      assert.deepEqual(tally.reboots.toSorted(), namesOf(world).sort());
      assert.equal(tally.runs.length, 3);
      assertInOrder(world, changed);
    }));

  it("leaves the last good machine unpatched when pods crash on a patched one", () =>
    withPatching({ spec: { size: 2 }, apps: { web: { replicas: 1 } } }, async (world, spec, tally) => {
      const { workloads, pods } = world.cluster;
      workloads.crashes = ({ spec }) => tally.reboots.includes(spec.nodeName);
      assert.match((await world.stack.up(patched(spec))).error.message, /CrashLoopBackOff/);
      await world.clock.sleep(5000);
      assert.equal(tally.runs.length, 1);
      assert.ok(pods.store.all().every(isHealthy));
    }));

  it("reaches a machine that is past maxAge, and is kept for its local volume", () =>
    withPatching(
      { spec: { size: 1 }, apps: { db: { kind: "StatefulSet", replicas: 1, volume: "local" } } },
      async (world, spec, tally) => {
        await world.clock.sleep(3 * 3_600_000);
        assertSucceeded(await world.stack.up(patched({ ...spec, rollout: { maxAge: "2h" } })));
        assertPatchedOnce(world, spec, tally);
      },
    ));

  it("reaches such a machine under rollout.checks too", () =>
    withPatching(
      { spec: { size: 1 }, apps: { db: { kind: "StatefulSet", replicas: 1, volume: "local" } } },
      async (world, spec, tally) => {
        await world.clock.sleep(3 * 3_600_000);
        const rollout = { maxAge: "2h", checks: [{ name: "shop", http: { url: "http://shop.invalid/" } }] };
        assertSucceeded(await world.stack.up(patched({ ...spec, rollout })));
        assertPatchedOnce(world, spec, tally);
      },
    ));

  it("follows an upgrade in place", () =>
    withPatching({ spec: { strategy: "inPlace" } }, async (world, spec, tally) => {
      const newer = { ...spec, version: "1.34.3" };
      const run = await world.stack.up(patched(newer));
      assertSucceeded(run);
      assert.match(said(run), /version 1.33.4 → 1.34.3, and the patch/);
      assertPatchedOnce(world, newer, tally);
    }));

  it("lets a repair use the last patch that worked", () =>
    withPatching({}, async (world, spec, tally) => {
      assertSucceeded(await world.stack.up(patched(spec)));
      assert.ok((await world.stack.up(patched(spec, { script: "fail" }))).error);
      world.cloud.harm(world.cloud.all()[2], "vanished");
      await world.clock.sleep(60_000);
      assertSucceeded(await world.stack.repair());
      assert.equal(tally.runs.at(-1), `${namesOf(world).at(-1)} upgrade`);
      assert.equal(world.cloud.made, 4);
    }));

  it("obeys a freeze, holdBack and muster/maintenance", () =>
    withPatching({}, async (world, spec, tally) => {
      assert.match(said(await world.stack.up(patched({ ...spec, rollout: FROZEN }))), /Deferred, since a freeze/);
      assertSucceeded(await world.stack.repair());
      assert.deepEqual(tally.runs, []);
      assertSucceeded(await world.stack.up(patched({ ...spec, holdBack: 2 })));
      const [waiting] = namesOf(world).filter((name) => !tally.reboots.includes(name));
      assert.equal(tally.reboots.length, 1);
      world.cluster.nodes.patch(waiting, { metadata: { annotations: { "muster/maintenance": "true" } } });
      assertSucceeded(await world.stack.up(patched(spec)));
      assert.deepEqual([tally.reboots.length, tally.reboots.includes(waiting)], [2, false]);
    }));

  it("stops when a check fails in the first machine's soak", () =>
    withPatching({}, async (world, spec, tally) => {
      const rollout = { soak: "2m", checks: [{ name: "front", http: { url: "http://front.invalid/" } }] };
      const isBack = () => tally.reboots.length > 0 && cordoned(world).length === 0;
      const fail = () => (world.monitoring.failingUntil = Infinity);
      assert.match((await world.stack.up(patched({ ...spec, rollout }), when(isBack, fail))).error.message, /front/);
      assert.equal(tally.runs.length, 1);
    }));

  it("is not run again when the record is lost, or a Node is", () =>
    withPatching({}, async (world, spec, tally) => {
      assertSucceeded(await world.stack.up(patched(spec)));
      const records = world.cluster.store("ConfigMap");
      for (const { metadata } of records.all()) records.remove(metadata.name);
      world.cluster.nodes.patch(namesOf(world)[0], { metadata: { annotations: { "muster/patch": null } } });
      assertSucceeded(await world.stack.up(patched(spec)));
      assertPatchedOnce(world, spec, tally);
    }));

  const SMALL = { spec: { size: 2 }, apps: { web: { replicas: 2, maxUnavailable: 1 } } };

  it("reboots each machine once after a kill at any step boundary, with a supervisor at work", () =>
    atEveryBoundary("kill", (faults) =>
      withPatching(SMALL, async (world, spec, tally) => {
        const run = await world.stack.up(patched(spec), faults);
        await world.clock.sleep(run.boundaries % 2 === 0 ? 0 : 30_000);
        if (run.boundaries % 4 < 2) assertSucceeded(await world.stack.repair());
        assertSucceeded(await world.stack.up(patched(spec)));
        assertPatchedOnce(world, spec, tally);
        return run;
      }),
    ));

  it("reboots a new machine once after a kill at any step boundary", () =>
    atEveryBoundary("kill", (faults) =>
      withPatching({ apps: {}, spec: { size: 0 } }, async (world, empty, tally) => {
        const spec = { ...empty, size: 1 };
        const run = await world.stack.up(patched(spec), faults);
        assertSucceeded(await world.stack.up(patched(spec)));
        assertPatchedOnce(world, spec, tally);
        return run;
      }),
    ));

  it("keeps the cordon when it is stopped in mid-script, until a run without the patch has seen the script end", () =>
    withPatching(SMALL, async (world, spec, tally) => {
      // These would have the stopped run undo its cordon. `tally.harm` shows what that would do.
      const { referee, clock, stack } = world;
      const rules = referee.rules;
      referee.rules = rules.filter((set) => !(set instanceof NodeRules));
      const up = stack.up(patched(spec));
      while (tally.runs.length === 0) await clock.sleep(500);
      stack.runs.at(-1).stop();
      assert.match(said(await up), /stays cordoned, since its patch may still be under way/);
      assert.equal(cordoned(world).length, 1);
      referee.rules = rules;
      assertSucceeded(await stack.up(spec));
      assert.deepEqual([tally.runs.length, tally.reboots], [1, []]);
      assertInOrder(world, spec);
    }));

  it("finishes the machine that a killed run left drained, although a freeze has begun", () =>
    withPatching(SMALL, async (world, spec, tally) => {
      await world.stack.up(
        patched(spec),
        when(() => tally.runs.length > 0, kill),
      );
      assertSucceeded(await world.stack.up(patched({ ...spec, rollout: FROZEN })));
      assert.deepEqual([tally.runs.length, cordoned(world)], [1, []]);
    }));

  for (const [what, change, refusal] of [
    ["rollBack", { rollout: { onFailure: "rollBack" } }, /rollout.onFailure: cannot be rollBack with patch/],
    ["maxUnavailable 0", { maxUnavailable: "0%" }, /rollout.maxUnavailable: must be above 0 with patch/],
  ]) {
    it(`is refused with ${what}`, () =>
      withPatching({}, async (world, spec) => {
        assert.match((await world.stack.up(patched({ ...spec, ...change }))).error.message, refusal);
      }));
  }

  it("is refused on a managed image", () =>
    withPatching({ traits: { managed: true } }, async (world, spec) => {
      assert.match((await world.stack.up(patched(spec))).error.message, /patch: cannot be used/);
    }));
});
