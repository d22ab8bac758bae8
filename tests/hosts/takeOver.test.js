const assert = require("node:assert/strict");
const { assertSucceeded } = require("../simulation/outcome.js");
const { withPool } = require("../simulation/pools.js");
const { when } = require("../simulation/story/faults.js");
const { isHealthy } = require("../simulation/world/objects.js");
const { GRANTS } = require("../simulation/world/rbac.js");
const { addNode, addOldGroup, atEveryBoundary, cordoned, FROZEN, said, workloadPodsOn } = require("./simulated.js");

const OLD = ["old-1", "old-2"];
const TAKE_OVER = { takeOver: { labels: { group: "old" } } };
const APPS = { web: { replicas: 4, maxUnavailable: 1 }, api: { replicas: 2 } };

/** An empty pool beside two old Nodes that run these apps. The story gets the spec that takes them over. */
const withOldGroup = ({ apps = APPS, ...options }, story) =>
  withPool({ alone: true, apps: {}, ...options, spec: { ...options.spec, size: 0 } }, async (world, spec) => {
    addOldGroup(world, OLD);
    for (const [name, app] of Object.entries(apps)) world.cluster.workloads.deploy(name, app);
    await world.clock.sleep(5000);
    return story(world, { ...spec, size: 2, inputs: TAKE_OVER });
  });

function assertTakenOver(world, names = OLD) {
  assert.deepEqual(cordoned(world), names);
  for (const name of names) {
    const { metadata, spec } = world.cluster.nodes.get(name);
    assert.deepEqual(workloadPodsOn(world, name), []);
    assert.equal(world.cloud.machines.get(name).state, "running");
    assert.equal(metadata.labels["node.kubernetes.io/exclude-from-external-load-balancers"], "true");
    assert.equal(metadata.labels["muster/pool"], undefined);
    assert.ok(!spec.taints.some(({ key }) => key.startsWith("muster/")));
  }
}

function assertUntouched({ cluster }, names = OLD) {
  for (const { metadata, spec } of names.map((name) => cluster.nodes.get(name))) {
    assert.doesNotMatch(JSON.stringify([metadata, spec]), /muster\/(?!maintenance)|exclude-from|"unschedulable":true/);
  }
}

describe("takeOver", () => {
  it("sends crashing pods back after a kill, although it has been removed from the program", () =>
    withOldGroup({ apps: { api: { replicas: 2, fragile: true } } }, async (world, given) => {
      const spec = { ...given, image: "crashing" };
      const pods = () => world.cluster.pods.store.all();
      const hasMoved = () => pods().some(({ spec }) => spec.nodeName?.startsWith("workers"));
      assertSucceeded(await world.stack.up({ ...spec, inputs: undefined }));
      assert.ok(
        (
          await world.stack.up(
            spec,
            when(hasMoved, (run) => run.kill()),
          )
        ).killed,
      );
      assert.match((await world.stack.up({ ...spec, inputs: undefined })).error.message, /CrashLoopBackOff/);
      await world.clock.sleep(5000);
      assert.equal(pods().filter(isHealthy).length, 2);
    }));

  it("names each Node, moves each pod once, leaves the Nodes cordoned, and then has nothing to do", () =>
    withOldGroup({ apps: { ...APPS, agent: { kind: "DaemonSet" } } }, async (world, spec) => {
      const run = await world.stack.up(spec);
      assertSucceeded(run);
      for (const name of OLD) assert.match(said(run), new RegExp(`take over node/${name}: it matches takeOver.labels`));
      assertTakenOver(world);
      assert.equal(run.evictions.length, 6);
      assert.ok(world.cluster.pods.store.all().every(isHealthy));
      assert.equal(world.stack.state.outputs.machines.length, 2);
      assert.ok((await world.stack.up(spec)).unchanged);
      assertSucceeded(await world.stack.up({ ...spec, inputs: {} }));
      assertTakenOver(world);
    }));

  it("takes no control-plane Node, no Node of a pool, and none that lacks one of the labels", () =>
    withOldGroup({}, async (world, spec) => {
      const labels = { group: "old", "node-role.kubernetes.io/worker": "" };
      const spared = {
        control: { ...labels, "node-role.kubernetes.io/control-plane": "" },
        theirs: { ...labels, "muster/pool": "another" },
      };
      for (const [name, labels] of Object.entries(spared)) addNode(world, name, { labels, room: 0 });
      world.cluster.nodes.patch("old-1", { metadata: { labels } });
      await world.clock.sleep(1000);
      const versions = () => ["control", "theirs", "old-2"].map((name) => world.cluster.nodes.get(name));
      const before = versions();
      assertSucceeded(await world.stack.up({ ...spec, inputs: { takeOver: { labels } } }));
      assertTakenOver(world, ["old-1"]);
      assert.deepEqual(versions(), before);
    }));

  it("warns when nothing matches, and when the pool is empty", () =>
    withOldGroup({}, async (world, spec) => {
      assert.match(
        said(await world.stack.up({ ...spec, size: 0 })),
        /node.old-1 is not drained, since the pool has no/,
      );
      const mistyped = { ...spec, inputs: { takeOver: { labels: { group: "odl" } } } };
      assert.match(said(await world.stack.up(mistyped)), /takeOver.labels matches no Node/);
      assertUntouched(world);
    }));

  for (const [image, cause] of [
    ["neverReady", /was not Ready/],
    ["noDaemon", /DaemonSet default.agent/],
    ["tiny", /Insufficient cpu/],
    ["crashing", /CrashLoopBackOff/],
  ]) {
    it(`stops, and leaves every pod running on the old Nodes, when the pool's image is ${image}`, () =>
      withOldGroup({ apps: { web: APPS.web, agent: { kind: "DaemonSet" } } }, async (world, spec) => {
        // As an earlier `up` without takeOver would have, which holds a machine to fewer checks.
        await world.stack.up({ ...spec, image, inputs: {} });
        if (image === "tiny") world.cluster.nodes.patch("old-2", { status: { allocatable: { cpu: "2500m" } } });
        const { error } = await world.stack.up({ ...spec, image });
        assert.match(error.message, cause);
        await world.clock.sleep(5000);
        assert.equal(OLD.flatMap((name) => workloadPodsOn(world, name)).length, 4);
        assertUntouched(world, ["old-2"]);
      }));
  }

  it("is stopped by a local volume, unless drain.deleteLocalData is set", () =>
    withOldGroup({ apps: { db: { kind: "StatefulSet", replicas: 1, volume: "local" } } }, async (world, spec) => {
      world.cluster.grants = GRANTS.current;
      const { nodeName } = world.cluster.pods.get("db-0").spec;
      const { error } = await world.stack.up(spec);
      assert.match(
        error.message,
        new RegExp(`node/${nodeName} is not drained .* PersistentVolumeClaim default/data-db-0`),
      );
      assert.ok(isHealthy(world.cluster.pods.get("db-0")));
      assertUntouched(world, [nodeName]);
      assertSucceeded(await world.stack.up({ ...spec, drain: { deleteLocalData: true } }));
      assertTakenOver(world);
    }));

  it("waits for a window, skips a Node under maintenance, and is not done by a supervisor", () =>
    withOldGroup({}, async (world, spec) => {
      const run = await world.stack.up({ ...spec, rollout: FROZEN });
      assertSucceeded(run);
      assert.match(said(run), /Deferred, since a freeze is in force.*node.old-1/);
      assertSucceeded(await world.stack.repair());
      assertUntouched(world);
      world.cluster.nodes.patch("old-2", { metadata: { annotations: { "muster/maintenance": "true" } } });
      assertSucceeded(await world.stack.up(spec));
      assertTakenOver(world, ["old-1"]);
      assertUntouched(world, ["old-2"]);
    }));

  it("gives a Node back when a check fails during its soak", () =>
    withOldGroup({}, async (world, spec) => {
      const rollout = { soak: "2m", checks: [{ name: "front", http: { url: "http://front.invalid/" } }] };
      const isEmpty = () => cordoned(world).some((name) => workloadPodsOn(world, name).length === 0);
      const fail = () => (world.monitoring.failingUntil = Infinity);
      const { error } = await world.stack.up({ ...spec, rollout }, when(isEmpty, fail));
      assert.match(error.message, /front/);
      assertUntouched(world);
    }));

  for (const unschedulable of [null, true])
    it(`drains a Node again that someone has put back to use${unschedulable ? ", and cordoned again" : ""}`, () =>
      withOldGroup({}, async (world, spec) => {
        assertSucceeded(await world.stack.up(spec));
        world.cluster.nodes.patch("old-1", { spec: { unschedulable: null } });
        await world.clock.sleep(1000);
        world.cluster.workloads.deploy("late", { replicas: 6 });
        await world.clock.sleep(5000);
        assert.notDeepEqual(workloadPodsOn(world, "old-1"), []);
        world.cluster.nodes.patch("old-1", { spec: { unschedulable } });
        assertSucceeded(await world.stack.up(spec));
        assertTakenOver(world);
      }));

  it("lets a destroy move the pods back within their budgets, once the Nodes are uncordoned", () =>
    withOldGroup({}, async (world, spec) => {
      assertSucceeded(await world.stack.up(spec));
      assertSucceeded(await world.stack.up({ ...spec, inputs: {} }));
      for (const name of OLD) world.cluster.nodes.patch(name, { spec: { unschedulable: null } });
      await world.clock.sleep(1000);
      // To the referee, any machine that outlives a destroy was leaked.
      for (const name of OLD) world.cloud.machines.delete(name);
      const run = await world.stack.destroy();
      assertSucceeded(run);
      assert.equal(run.evictions.length, 6);
      assert.doesNotMatch(said(run), /No schedulable worker/);
    }));

  it("leaves a Node to the pool that has begun to take it over", () =>
    withOldGroup({}, async (world, spec) => {
      const before = world.cluster.nodes.patch("old-2", { metadata: { annotations: { "muster/taking-over": "b" } } });
      assert.match(said(await world.stack.up(spec)), /node.old-2 is left to another pool/);
      assert.deepEqual(world.cluster.nodes.get("old-2"), before);
    }));

  it("undoes a killed run's marks once takeOver is removed", () =>
    withOldGroup({}, async (world, spec) => {
      const isDraining = () => cordoned(world).length > 0;
      await world.stack.up(
        spec,
        when(isDraining, (run) => run.kill()),
      );
      assertSucceeded(await world.stack.up({ ...spec, inputs: {} }));
      assertUntouched(world);
    }));

  for (const [how, where, stride] of [
    ["kill", "any", 1],
    ["stop", "every third", 3],
  ]) {
    it(`is finished by the next run after a ${how} at ${where} step boundary`, () => {
      const story = (faults) =>
        withOldGroup({ apps: { web: { replicas: 2, maxUnavailable: 1 } } }, async (world, spec) => {
          assertSucceeded(await world.stack.up({ ...spec, size: 1, inputs: {} }));
          const run = await world.stack.up({ ...spec, size: 1 }, faults);
          assertSucceeded(await world.stack.up({ ...spec, size: 1 }));
          assertTakenOver(world);
          assert.equal(world.cloud.made, 1);
          return run;
        });
      return atEveryBoundary(how, story, stride);
    });
  }
});
