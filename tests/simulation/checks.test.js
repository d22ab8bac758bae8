const assert = require("node:assert/strict");
const { gunzipSync } = require("node:zlib");
const { assertUpFinishes, imagesOf, isDraining, namesOf, TONIGHT, withAlone } = require("./controlled.js");
const { assertInOrder, assertSucceeded } = require("./outcome.js");
const { when } = require("./story/faults.js");

const ERRORS = { name: "errors", interval: "2s", prometheus: { url: "http://prometheus.invalid", query: "e", max: 0 } };
const CHECKED = { checks: [ERRORS], soak: "20s", onFailure: "rollBack" };
const checked = (spec, change) => ({ ...spec, stable: spec, rollout: CHECKED, ...change });

describe("a rollout with checks", () => {
  for (const maxSurge of [1, "100%"]) {
    it(`returns to the same machines when the workload answers errors, with a surge of ${maxSurge}`, () =>
      withAlone({ spec: { maxSurge } }, async (world, spec) => {
        const before = namesOf(world);
        const bad = checked(spec, { image: "erroring" });
        const { error } = await world.stack.up(bad);
        assert.match(error.message, /"errors" failed 3 times in a row. Its last values: \d, \d, \d[^]*was rolled back/);
        assert.deepEqual(namesOf(world), before);
        assertInOrder(world, spec);
        assert.match((await world.stack.up(bad)).messages[0], /replace /);
      }));
  }

  it("starts no rollback after an abort that came as the rollout failed, and the next up finishes it", () =>
    withAlone({}, async (world, spec) => {
      const bad = checked(spec, { image: "erroring" });
      const isRollingBack = ({ messages }) => messages.some((message) => message.includes("is being rolled back"));
      const { error } = await world.stack.up(
        bad,
        when(isRollingBack, () => world.operator.abort()),
      );
      assert.match(error.message, /rollback did not finish.*muster abort/);
      assert.ok(imagesOf(world).includes("erroring"));
      assert.match((await world.stack.up(bad)).error.message, /was rolled back/);
      assertInOrder(world, spec);
    }));

  it("can be reverted after a kill in the rollback, although only the failed settings find the new machines", () =>
    withAlone({ spec: { region: "north.example" } }, async (world, spec) => {
      const isRollingBack = ({ messages }) => messages.some((message) => message.includes("is being rolled back"));
      const isDrainingBack = (run) => isRollingBack(run) && isDraining(world);
      const bad = checked(spec, { image: "erroring", region: "south.example" });
      assert.ok(
        (
          await world.stack.up(
            bad,
            when(isDrainingBack, (run) => run.kill()),
          )
        ).killed,
      );
      await world.clock.sleep(30_000);
      await assertUpFinishes(world, spec);
    }));

  it("does not soak a Node again for each Job that tolerates its cordon", () =>
    withAlone({ spec: { size: 1 } }, async (world, spec) => {
      const [pinnedTo] = namesOf(world);
      const job = { kind: "Job", replicas: 1, tolerates: "all", runsForMs: 5000, pinnedTo };
      for (let count = 1; count <= 10; count++) {
        const deploy = () => world.cluster.nodes.get(pinnedTo) && world.cluster.workloads.deploy(`job${count}`, job);
        world.clock.after(count * 40_000, deploy);
      }
      await assertUpFinishes(world, checked(spec, { image: "second", rollout: { ...CHECKED, soak: "60s" } }));
    }));

  it("rebuilds from the stable template where no machine could be kept", () =>
    withAlone({ spec: { maxSurge: 0 } }, async (world, spec) => {
      assert.match((await world.stack.up(checked(spec, { image: "erroring" }))).error.message, /was rolled back/);
      assertInOrder(world, spec);
    }));

  it("leaves something that the next up finishes, wherever it is killed", async () => {
    const play = (boundary) =>
      withAlone({ spec: { size: 2 } }, async (world, spec) => {
        const bad = checked(spec, { image: "erroring" });
        const { killed } = await world.stack.up(bad, { at: new Map([[boundary, (run) => run.kill()]]) });
        await world.clock.sleep(1000);
        if (killed) assert.match((await world.stack.up(bad)).error.message, /was rolled back/, `at ${boundary}`);
        assertInOrder(world, spec);
        return killed;
      });
    let boundary = 0;
    while (await play(boundary)) boundary += 5;
    assert.ok(boundary > 100);
  });

  it("stops where it is without rollBack, and lets the revert through although the check fails", () =>
    withAlone({}, async (world, spec) => {
      const rollout = { ...CHECKED, onFailure: "stop" };
      assert.match((await world.stack.up({ ...spec, rollout, image: "erroring" })).error.message, /"errors" failed/);
      assert.ok(world.monitoring.erringPods.length > 0);
      await assertUpFinishes(world, { ...spec, rollout });
    }));

  it("leaves the replica that its rollback has stranded to count against later runs", () =>
    withAlone({ apps: {}, spec: { size: 1, drain: { deleteLocalData: true } } }, async (world, spec) => {
      const { cluster, stack } = world;
      cluster.workloads.deploy("web", { replicas: 1 });
      await world.clock.sleep(5000);
      const ledger = () => cluster.workloads.deploy("ledger", { kind: "StatefulSet", replicas: 1, volume: "local" });
      const { error } = await stack.up(
        checked(spec, { image: "erroring" }),
        when(() => isDraining(world), ledger),
      );
      assert.match(error.message, /was rolled back/);
      const stored = cluster.store("ConfigMap").get("muster-evictions")?.binaryData["evictions.json.gz"];
      assert.match(stored ? gunzipSync(Buffer.from(stored, "base64")).toString() : "nothing", /ledger-0/);
    }));

  it("does not let a retry succeed after the last machine has failed the check", () =>
    withAlone({ apps: { api: { replicas: 1 } }, spec: { size: 1, maxSurge: 0 } }, async (world, spec) => {
      const bad = { ...spec, image: "erroring", rollout: { checks: [ERRORS] } };
      for (let tries = 0; tries < 2; tries++)
        assert.match((await world.stack.up(bad)).error.message, /"errors" failed/);
    }));

  it("does not let a retry succeed under holdBack, nor grow from the template that failed", () =>
    withAlone({ spec: { maxSurge: 0, holdBack: 2 }, traits: { room: 1 } }, async (world, spec) => {
      const bad = { ...spec, image: "erroring", rollout: { checks: [ERRORS] } };
      for (let tries = 0; tries < 2; tries++)
        assert.match((await world.stack.up(bad)).error.message, /"errors" failed/);
      assertSucceeded(await world.stack.up({ ...bad, size: 5, holdBack: 0, rollout: { ...bad.rollout, ...TONIGHT } }));
      assert.equal(imagesOf(world).filter((image) => image === "erroring").length, 1);
    }));

  it("lets the revert of a template that failed through a closed window", () =>
    withAlone({}, async (world, spec) => {
      assert.ok(
        (await world.stack.up({ ...spec, image: "erroring", rollout: { ...CHECKED, onFailure: "stop" } })).error,
      );
      await assertUpFinishes(world, { ...spec, rollout: TONIGHT });
    }));

  it("soaks the new machine, and not the old, where pods have no room in between", () =>
    withAlone({ apps: { api: { replicas: 1 } }, spec: { size: 1, maxSurge: 0 } }, async (world, spec) => {
      const run = await world.stack.up({ ...spec, image: "second", rollout: { checks: [ERRORS], soak: "600s" } });
      const madeAt = Date.parse(run.made[0].createdAt);
      assert.ok(run.succeeded && madeAt - run.startedAt < 30_000 && world.clock.now() - madeAt > 600_000);
    }));

  it("rolls nothing back for a scale-up that fails", () =>
    withAlone({}, async (world, spec) => {
      const staged = { ...spec, image: "second", holdBack: 1, rollout: { onFailure: "rollBack" } };
      assertSucceeded(await world.stack.up(staged));
      world.cloud.fullZones.set("a", "early");
      assert.doesNotMatch((await world.stack.up({ ...staged, size: 4 })).error.message, /rollback|rolled back/);
    }));

  it("rolls back to the size in the program, and not to that of the machines that it finds", () =>
    withAlone({}, async (world, spec) => {
      const [old] = world.cloud.all();
      const stop = () => world.cloud.harm(old, "vanished");
      const faults = when(({ hasRolledBack }) => hasRolledBack, stop);
      const { error, made } = await world.stack.up(checked(spec, { size: 2, maxSurge: 2, image: "erroring" }), faults);
      assert.match(error.message, /was rolled back/);
      assert.equal(made.length, 0);
    }));

  it("keeps a provider's words out of the pool's record", () =>
    withAlone({}, async (world, spec) => {
      assert.match((await world.stack.up({ ...spec, image: "refused" })).error.message, /no such image/);
      const [{ binaryData }] = world.cluster.store("ConfigMap").all();
      const record = gunzipSync(Buffer.from(binaryData["record.json.gz"], "base64")).toString();
      assert.match(record, /failed at step/);
      assert.doesNotMatch(record, /no such image/);
    }));

  it("makes no machine while a check fails from the start", () =>
    withAlone({}, async (world, spec) => {
      world.monitoring.failingUntil = Infinity;
      const { error, made } = await world.stack.up(checked(spec, { image: "second" }));
      assert.match(error.message, /"errors" failed/);
      assert.deepEqual(made, []);
    }));

  it("repairs although a check fails", () =>
    withAlone({}, async (world, spec) => {
      world.monitoring.failingUntil = Infinity;
      world.cloud.harm(world.cloud.all()[0], "silent");
      await world.clock.sleep(60_000);
      await assertUpFinishes(world, { ...spec, rollout: CHECKED });
    }));

  for (const [title, downMs] of Object.entries({
    "waits for a Prometheus that is down for a while": 40_000,
    "stops, and rolls nothing back, when Prometheus stays down": Infinity,
  })) {
    it(title, () =>
      withAlone({}, async (world, spec) => {
        const goDown = () => (world.monitoring.downUntil = world.clock.now() + downMs);
        const faults = when(() => isDraining(world), goDown);
        const { error } = await world.stack.up(checked(spec, { image: "second" }), faults);
        if (downMs < Infinity) return assert.equal(error, undefined);
        assert.match(error.message, /Prometheus could not be asked/);
        assert.deepEqual(imagesOf(world), ["first", "first", "first", "second"]);
      }),
    );
  }

  for (const [what, rollout] of [
    ["soak", { ...CHECKED, soak: "0s" }],
    ["checks", { ...CHECKED, checks: undefined }],
  ]) {
    it(`is caught by the referee when its ${what} is left out`, async () => {
      const sabotage = { inputs: (spec) => (spec.stable ? { ...spec, rollout } : spec) };
      const story = withAlone({ sabotage }, (world, spec) => world.stack.up(checked(spec, { image: "second" })));
      await assert.rejects(story, /rule 25/);
    });
  }
});
