const assert = require("node:assert/strict");
const { gunzipSync, gzipSync } = require("node:zlib");
const { KubeError } = require("./product.js");
const { assertInOrder, assertSucceeded } = require("./outcome.js");
const { SPEC, withPool } = require("./pools.js");
const { when } = require("./story/faults.js");
const { World } = require("./world/index.js");
const { cloudError } = require("./world/provider.js");

const LAGGING = { listLag: [25_000, 25_000] };

async function assertNextUpFinishes(world, spec) {
  assertSucceeded(await world.stack.up(spec));
  assertInOrder(world, spec);
}

/** Gives each provider that is opened from now on the methods that `alter` returns. */
function alterProviders({ cloud }, alter) {
  const open = cloud.provider.bind(cloud);
  cloud.provider = (config, run) => {
    const provider = open(config, run);
    return { ...provider, ...alter(provider, config) };
  };
}

/** Shows each request to `inspect`, which may throw, before the API server takes it. */
function beforeRequests({ cluster }, inspect) {
  const serve = cluster.serve.bind(cluster);
  cluster.serve = (request) => (inspect(request), serve(request));
}

/** Hands over a pool whose only machine has fallen silent before any list showed it. */
function afterUnlistedHandOver(story) {
  return withPool({ delays: LAGGING, spec: { size: 1 }, apps: {} }, async (world, spec) => {
    world.cloud.harm(world.cloud.all()[0], "silent");
    await world.clock.sleep(10_000);
    assertSucceeded(await world.stack.up(spec, { replace: true }));
    await story(world, spec);
  });
}

const inPhase = ({ cluster }, wanted) => Object.values(cluster.recorded).some(({ phase }) => phase === wanted);
const kill = (run) => run.kill();

describe("faults that the simulation has found", () => {
  it("does not excuse a new Node's taint because an old Node that has just come back has it too", () =>
    withPool({}, async (world, spec) => {
      const { nodes, kubelets } = world.cluster;
      await world.clock.sleep(60_000);
      const [{ name }] = world.cloud.all();
      const taints = [{ key: "example.com/driver-not-ready", effect: "NoSchedule" }];
      const renewed = (condition) => ({ ...condition, lastTransitionTime: world.clock.timestamp });
      nodes.patch(name, { spec: { taints }, status: { conditions: nodes.get(name).status.conditions.map(renewed) } });
      const register = kubelets.register.bind(kubelets);
      kubelets.register = (node) => register({ ...node, taints: [...node.taints, ...taints] });
      // The referee objects to a drain that starts before the image's agent has lifted the taint.
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));

  it("starts the join time-out anew when the process was frozen before it sent the create", () =>
    withPool({}, async (world, spec) => {
      const freeze = (run) => run.freeze(59_000);
      const isStored = () => inPhase(world, "starting");
      assertSucceeded(await world.stack.up({ ...spec, size: 4 }, when(isStored, freeze)));
    }));

  it("keeps the new machines that came up when another one's create fails", () =>
    withPool({ spec: { size: 1, holdBack: 1, maxSurge: 3, minReady: "20s" } }, async (world, spec) => {
      let waits = 0;
      const failLate = () => world.clock.sleep(10_000).then(() => Promise.reject(cloudError("internal error")));
      alterProviders(world, ({ beginCreate }) => ({
        async beginCreate(...request) {
          const promise = await beginCreate(...request);
          return waits++ === 0 ? { ...promise, wait: failLate } : promise;
        },
      }));
      const { error } = await world.stack.up({ ...spec, size: 3, version: "1.33.5" });
      assert.match(error.message, /internal error/);
      assert.deepEqual(
        world.cloud.all().map(({ version }) => version),
        ["1.33.4", "1.33.5"],
      );
    }));

  it("fails when the last machine of a rollout without surge comes up unhealthy", async () => {
    const options = { spec: { size: 1, maxSurge: 0, maxUnavailable: 1 }, traits: { checksHealth: true } };
    const causes = { pressured: /step "join".*disk-pressure/, checkThrows: /step "join".*its health is unknown/ };
    for (const [image, cause] of Object.entries(causes)) {
      const { error } = await withPool(options, ({ stack }, spec) => stack.up({ ...spec, image }));
      assert.match(error?.message ?? "", cause);
    }
  });

  it("deletes the Node of a failed machine although the watch never showed it", () =>
    new World(1).play(async (world) => {
      world.cluster.nodes.watchers.add = () => world.cluster.nodes.watchers;
      const { error } = await world.stack.up({ ...SPEC, size: 1 });
      assert.match(error.message, /no Node registered/);
      assert.deepEqual([world.cloud.all(), world.cluster.nodes.all()], [[], []]);
    }));

  it("makes no machine in the region that the pool has left", () =>
    withPool({}, async (world, spec) => {
      await world.stack.up(
        { ...spec, size: 4 },
        when(() => inPhase(world, "starting"), kill),
      );
      await assertNextUpFinishes(world, { ...spec, size: 4, region: "south" });
      assert.equal(world.cloud.made, 3 + 4);
    }));

  it("moves machines that no list shows yet", () =>
    withPool({ delays: LAGGING }, (world, spec) => assertNextUpFinishes(world, { ...spec, region: "south" })));

  it("loses no unlisted machine to a kill just before its delete", () =>
    withPool({ delays: LAGGING, spec: { size: 0 }, apps: {} }, async (world, spec) => {
      const faults = when(() => inPhase(world, "deleting"), kill);
      assert.ok((await world.stack.up({ ...spec, size: 1, image: "wrongVersion" }, faults)).killed);
      await assertNextUpFinishes(world, spec);
    }));

  it("gives up no old machine while it cleans up the canary of an earlier run", () =>
    withPool({ spec: { maxUnavailable: 2 }, delays: { delete: [20_000, 20_000] } }, async (world, spec) => {
      const bad = { ...spec, image: "neverJoins" };
      await world.stack.up(
        bad,
        when(() => world.cloud.made === 4, kill),
      );
      assert.match((await world.stack.up(bad)).error.message, /no Node registered/);
      assert.equal(world.cloud.all().filter(({ image }) => image === "first").length, 3);
    }));

  it("does not make, past its own limit, a machine that a stopped run had only named", () =>
    withPool({}, async (world, spec) => {
      await world.stack.up(
        { ...spec, version: "1.34.3" },
        when(() => inPhase(world, "starting"), kill),
      );
      const records = world.cluster.store("ConfigMap");
      const [{ metadata, binaryData }] = records.all();
      const record = gunzipSync(Buffer.from(binaryData["record.json.gz"], "base64")).toString();
      const onlyNamed = gzipSync(record.replace(/,"attempt":"\w+"/, "")).toString("base64");
      records.patch(metadata.name, { binaryData: { "record.json.gz": onlyNamed } });
      assert.ok(inPhase(world, "starting") && world.cloud.made === 3);
      await assertNextUpFinishes(world, { ...spec, size: 1, version: "1.34.3" });
    }));

  it("replaces nothing for new credentials when machines appear between two lists", () =>
    withPool({ delays: LAGGING }, async (world, spec) => {
      const { cloud, clock } = world;
      alterProviders(world, (provider, { credentials }) => {
        const isPreview = world.cluster.store("Lease").all().length === 0;
        return credentials || isPreview ? {} : { list: () => clock.sleep(25_000).then(provider.list) };
      });
      await assertNextUpFinishes(world, { ...spec, credentials: "new" });
      assert.equal(cloud.made, 3);
    }));

  it("shrinks by a Node whose bad condition is too new for a verdict", () =>
    withPool({}, async (world, spec) => {
      const ailing = Object.keys(world.cluster.recorded).at(-1);
      world.cloud.harm(world.cloud.machines.get(ailing), "pressure");
      await assertNextUpFinishes(world, { ...spec, size: 2 });
      assert.ok(!world.cloud.machines.has(ailing));
    }));

  it("counts no Node as available that has fallen ill while the run waited for a list", () =>
    withPool({ delays: LAGGING, spec: { strategy: "inPlace" } }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      const [first, , last] = Object.keys(cluster.recorded).map((name) => cloud.machines.get(name));
      clock.after(2000, () => cloud.harm(last, "pressure"));
      const wasStillThere = [];
      cluster.nodes.watchers.add(({ object }) => {
        if (object.metadata.name === first.name && object.spec.unschedulable)
          wasStillThere.push(cloud.machines.has(last.name));
      });
      assertSucceeded(await stack.up({ ...spec, version: "1.34.3" }));
      assert.equal(wasStillThere[0], false, "a Node was taken before the ailing one was dealt with");
    }));

  it("keeps a stopped machine that came back although its restart seemed to fail", () =>
    withPool(
      { traits: { restarts: true }, delays: { boot: [200, 200], create: [2000, 2000] } },
      async (world, spec) => {
        const { cloud, clock } = world;
        const [stopped] = cloud.all();
        cloud.harm(stopped, "stopped");
        await clock.sleep(30_000);
        const loseReply = () => Promise.reject(cloudError("connection reset"));
        alterProviders(world, (provider) => ({ restart: (info) => provider.restart(info).then(loseReply) }));
        await assertNextUpFinishes(world, spec);
        assert.ok(cloud.machines.has(stopped.name));
      },
    ));

  it("removes a dead machine without a turn in rollout.budget, which a drain that waits for its pods may hold", () => {
    const apps = { db: { replicas: 3, maxUnavailable: 1, kind: "StatefulSet" } };
    const shared = { maxUnavailable: 2, budget: { name: "shared", maxDraining: 1 } };
    return withPool({ traits: { restarts: true }, spec: shared, apps }, async (world, spec) => {
      const [dead, unwanted] = world.cloud.all();
      world.cloud.harm(dead, "broken");
      unwanted.annotated = true;
      world.cluster.nodes.patch(unwanted.name, { metadata: { annotations: { "muster/replace": "true" } } });
      await world.clock.sleep(60_000);
      await assertNextUpFinishes(world, spec);
    });
  });

  it("sends nothing after its end, although one of its marks could not be undone", () =>
    withPool({}, async (world, spec) => {
      const { cluster, cloud, stack } = world;
      const [refused, putOff] = cloud.all().map(({ name }) => name);
      beforeRequests(world, ({ method, name }) => {
        if (method === "GET" && name === refused) throw new KubeError(403, "forbidden");
        if (method === "GET" && name === putOff) throw new KubeError(429, "too many requests");
      });
      // The referee asks no run to undo its marks just after an outage.
      cluster.outage.until = Infinity;
      Object.defineProperty(cluster, "isDown", { value: false });
      const run = await stack.up({ ...spec, image: "refused" });
      assert.match(run.warnings.join(), /could not be undone/);
      assert.equal(run.counts.openTimers, 0);
    }));

  it("backs off while the provider throttles an upgrade in place", () =>
    withPool({ spec: { strategy: "inPlace" } }, async (world, spec) => {
      let refusals = 5;
      const throttled = () => Promise.reject(cloudError("slow down", "Throttled"));
      alterProviders(world, (provider) => ({
        run: (...args) => (refusals-- > 0 ? throttled() : provider.run(...args)),
      }));
      await assertNextUpFinishes(world, { ...spec, version: "1.33.5" });
    }));

  it("admits a Node that has registered again", () =>
    withPool({ traits: { restarts: true } }, async (world, spec) => {
      world.cloud.harm(world.cloud.all()[0], "nodeDeleted");
      await assertNextUpFinishes(world, spec);
      assert.equal(world.cloud.made, 3);
    }));

  it("halts a rollout whose new machines develop a bad condition", () =>
    withPool({ spec: { size: 5, minReady: "10s" } }, async (world, spec) => {
      const { cloud, stack } = world;
      const sicken = () =>
        cloud.harm(
          cloud.all().find(({ image }) => image === "second"),
          "pressure",
        );
      const faults = when(() => inPhase(world, "deleting"), sicken);
      const { error } = await stack.up({ ...spec, image: "second" }, faults);
      assert.match(error.message, /it came up, but is now unhealthy: DiskPressure has been True/);
    }));

  it("counts a Node as available the moment that its bad condition is over", () =>
    withPool({ delays: { create: [200, 200], boot: [200, 200] } }, async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      // Of two that are equally sick, the one that the record has first would go first.
      const [recovering, sick] = Object.keys(cluster.recorded).map((name) => cloud.machines.get(name));
      for (const machine of [recovering, sick]) cloud.harm(machine, "pressure");
      await clock.sleep(60_000);
      const recover = () => {
        recovering.harm = undefined;
        cluster.kubelets.setCondition(recovering.name, "DiskPressure", "False");
      };
      const faults = when(() => inPhase(world, "starting"), recover);
      const drains = [];
      cluster.nodes.watchers.add(({ object }) => object.spec.unschedulable && drains.push(object.metadata.name));
      assertSucceeded(await stack.up({ ...spec, image: "second" }, faults));
      assert.equal(drains[0], sick.name);
    }));

  it("does not count a half-joined machine with a bad condition as available", () =>
    withPool({ spec: { size: 0, minReady: "20s", maxSurge: 0 } }, async (world, spec) => {
      const { cloud, clock, stack } = world;
      const grown = { ...spec, size: 3 };
      const allReady = () => cloud.all().filter(({ wasReady }) => wasReady).length === 3;
      const up = stack.up(grown);
      while (!allReady()) await clock.sleep(5000);
      stack.runs.at(-1).kill();
      await up;
      for (const name of Object.keys(world.cluster.recorded).slice(1)) cloud.harm(cloud.machines.get(name), "pressure");
      await clock.sleep(60_000);
      await assertNextUpFinishes(world, { ...grown, image: "second" });
    }));

  it("rides out an outage of the API server at any step, the last included", () =>
    withPool({}, async ({ cluster, stack, clock }, spec) => {
      for (let boundary = 0, reached = true; reached; boundary++) {
        const at = new Map([[boundary, () => cluster.goDown(40_000)]]);
        const run = await stack.up({ ...spec, credentials: `key-${boundary}` }, { at });
        assertSucceeded(run);
        reached = run.boundaries > boundary;
        await clock.sleep(60_000);
      }
    }));

  it("moves the machines in a hand-over to another region", () =>
    withPool({}, async (world, spec) => {
      const moved = { ...spec, region: "south" };
      assertSucceeded(await world.stack.up(moved, { replace: true }));
      assertInOrder(world, moved);
    }));

  it("keeps the settings of a machine that no list has shown since a hand-over", () =>
    afterUnlistedHandOver(async (world, spec) => {
      const { clock, stack } = world;
      assertSucceeded(await stack.up({ ...spec, region: "south" }));
      await clock.sleep(60_000);
      await assertNextUpFinishes(world, { ...spec, region: "south" });
    }));

  it("deletes a machine that no list has shown since a hand-over through the settings that made it", () =>
    afterUnlistedHandOver(async (world, spec) => {
      await assertNextUpFinishes(world, { ...spec, size: 0, region: "south" });
    }));

  it("remembers the region of a killed run through a hand-over that is killed too", () =>
    withPool({ spec: { size: 0 }, apps: {} }, async (world, spec) => {
      const { cloud, stack } = world;
      const south = { ...spec, size: 1, region: "south" };
      await stack.up(
        south,
        when(() => cloud.made === 1, kill),
      );
      cloud.harm(cloud.all()[0], "silent");
      const { history } = world.cluster.store("ConfigMap");
      const writes = history.length;
      await stack.up(south, { replace: true, ...when(() => history.length > writes, kill) });
      await assertNextUpFinishes(world, { ...south, region: "west" });
    }));

  for (const { made, ...change } of [
    { region: "south", made: 2 },
    { region: "south", image: "second", made: 2 },
    { credentials: "new", made: 1 },
  ]) {
    it(`finds the machine of a killed first run after ${JSON.stringify(change)}`, () =>
      new World(1).play(async (world) => {
        const spec = { ...SPEC, size: 1 };
        await world.stack.up(
          spec,
          when(() => world.cloud.made === 1, kill),
        );
        await assertNextUpFinishes(world, { ...spec, ...change });
        assert.equal(world.cloud.made, made);
      }));
  }

  it("does not resume a killed first run's machine in another region before any list or Node shows it", () =>
    new World(1, { delays: { ...LAGGING, boot: [20_000, 20_000] } }).play(async (world) => {
      const spec = { ...SPEC, size: 1 };
      await world.stack.up(
        spec,
        when(() => world.cloud.made === 1, kill),
      );
      await assertNextUpFinishes(world, { ...spec, region: "south" });
    }));

  it("moves a pool to another region after a hand-over was killed", () =>
    withPool({}, async (world, spec) => {
      const sources = () => Object.values(world.cluster.recorded).map(({ source }) => source);
      const [original] = sources();
      const faults = when(() => !sources().includes(original), kill);
      assert.ok((await world.stack.up(spec, { replace: true, ...faults })).killed);
      await assertNextUpFinishes(world, { ...spec, region: "south" });
    }));
});

describe("allowReplace: false, set after a rollout was killed with a replacement's name in the record", () => {
  it("keeps the old machine, although the pool is then above its size", () =>
    withPool({ spec: { size: 1 } }, async ({ stack, cluster, cloud }, spec) => {
      const next = { ...spec, image: "second" };
      await stack.up(
        next,
        when(
          () => Object.keys(cluster.recorded).length === 2,
          (run) => run.kill(),
        ),
      );
      assert.equal(cloud.made, 1);
      assert.match((await stack.up({ ...next, allowReplace: false })).error.message, /allowReplace/);
    }));
});
