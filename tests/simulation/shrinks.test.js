// Which machine a shrink takes, and what a pool does once a zone has none.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { machinesIn, MINUTE } = require("./pools.js");
const { podsOf } = require("./scriptedPods.js");
const { deployOn } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { errorsOfTwoRuns, outcomeOf, withoutChecker } = require("./unchecked.js");
const { ZONE } = require("./world/objects.js");

const ENDLESS_NODE_CHANGES = 400;

const cordon = ({ cluster }, { name }) => cluster.nodes.patch(name, { spec: { unschedulable: true } });

/** Each of three zones has a database with a disk there, and the pool's record knows of them. */
function withDiskInEachZone(size, story) {
  return withoutChecker({ spec: { size }, traits: { zones: [..."abc"] } }, async (world, spec) => {
    const databases = {};
    for (const zone of "abc") {
      const app = world.cluster.workloads.deploy(`db-${zone}`, { kind: "StatefulSet", volume: "zonal", replicas: 1 });
      app.podSpec.nodeSelector = { [ZONE]: zone };
      databases[zone] = app;
    }
    await world.clock.sleep(5 * MINUTE);
    assertSucceeded(await world.stack.up({ ...spec, maxSurge: 1 }));
    world.delays.boot = [MINUTE, MINUTE];
    await story(world, spec, databases);
  });
}

function upUnlessEndless({ cluster, stack }, spec) {
  let changes = 0;
  cluster.nodes.watchers.add(() => ++changes === ENDLESS_NODE_CHANGES && stack.runs.at(-1).kill());
  return stack.up(spec);
}

describe("a shrink from four to three that takes the only Node of a zone with a disk", () => {
  const assertEnds = async (world, spec, app) => {
    const { killed } = await upUnlessEndless(world, { ...spec, size: 3 });
    const { name, evictions } = app;
    assert.ok(!killed && evictions <= 1, `it ${killed ? "never ends" : "ends"}, and evicts ${name} ${evictions} times`);
  };

  it("ends if someone has cordoned that Node", () =>
    withDiskInEachZone(4, async (world, spec, { c }) => {
      cordon(world, machinesIn(world, "c")[0]);
      await assertEnds(world, spec, c);
    }));

  it("replaces no other machine under allowReplace: false, if that Node is cordoned and its database retired", () =>
    withDiskInEachZone(4, async (world, spec, { a, c }) => {
      world.cluster.workloads.scale(c, 0);
      await world.clock.sleep(MINUTE);
      cordon(world, machinesIn(world, "c")[0]);
      assertSucceeded(await world.stack.up({ ...spec, size: 3, allowReplace: false }));
      assert.deepEqual({ made: world.cloud.made, evictions: a.evictions }, { made: 4, evictions: 0 });
    }));

  it("ends if the larger zone's Nodes are under maintenance", () =>
    withDiskInEachZone(4, async (world, spec, { b }) => {
      for (const { name } of machinesIn(world, "a"))
        world.cluster.nodes.patch(name, { metadata: { annotations: { "muster/maintenance": "true" } } });
      await assertEnds(world, spec, b);
    }));

  it("ends if the larger zone's Nodes have local volumes", () =>
    withDiskInEachZone(4, async (world, spec, { b }) => {
      for (const [index, { name }] of machinesIn(world, "a").entries())
        await deployOn(world, name, `cache${index}`, { kind: "StatefulSet", replicas: 1, volume: "local" });
      await assertEnds(world, spec, b);
    }));
});

describe("a shrink from three zones to two", () => {
  const assertSparesOthers = async (world, spec, { b, c }) => {
    const { error } = await world.stack.up({ ...spec, size: 2 });
    assert.deepEqual(
      { error: error?.message, evictions: b.evictions + c.evictions, made: world.cloud.made },
      { error: undefined, evictions: 0, made: 3 },
    );
  };

  it("takes only the cordoned Node, whose database has been retired and has left its claim", () =>
    withDiskInEachZone(3, async (world, spec, databases) => {
      world.cluster.workloads.scale(databases.a, 0);
      await world.clock.sleep(5 * MINUTE);
      cordon(world, machinesIn(world, "a")[0]);
      await assertSparesOthers(world, spec, databases);
    }));

  it("evicts no database for the sake of a zone that is down", () =>
    withDiskInEachZone(3, async (world, spec, databases) => {
      world.cloud.fullZones.set("a", "late");
      world.cloud.harm(machinesIn(world, "a")[0], "vanished");
      await world.clock.sleep(12 * MINUTE);
      await assertSparesOthers(world, spec, databases);
    }));
});

describe("a zone that has lost its machine and has no capacity", () => {
  async function loseZone(world) {
    world.cloud.fullZones.set("c", "early");
    world.cloud.harm(machinesIn(world, "c")[0], "vanished");
    await world.clock.sleep(12 * MINUTE);
  }

  it("does not stop the revert of a bad image, once a repair has made the machine elsewhere", () =>
    withDiskInEachZone(3, async (world, spec) => {
      assert.ok((await world.stack.up({ ...spec, image: "neverJoins" })).error);
      await loseZone(world);
      assertSucceeded(await world.stack.repair());
      assert.deepEqual(await errorsOfTwoRuns(world, spec), [undefined, undefined]);
    }));

  for (const isKilled of [false, true])
    it(`does not stop a rollout${isKilled ? " that is killed and retried" : ""}`, () =>
      withDiskInEachZone(3, async (world, spec) => {
        await loseZone(world);
        const kill = when(
          () => isKilled && world.cloud.made === 5,
          (run) => run.kill(),
        );
        assert.equal((await errorsOfTwoRuns(world, { ...spec, image: "second" }, kill))[1], undefined);
      }));
});

describe("a shrink by one of three machines, of which two can go without harm", () => {
  const obstacles = {
    "a PodDisruptionBudget that allows no disruption": () => ({ replicas: 1, maxUnavailable: 0 }),
    "karpenter.sh/do-not-disrupt": () => ({ replicas: 1, annotations: { "karpenter.sh/do-not-disrupt": "true" } }),
    "a PodDisruptionBudget that a crashing sibling has used up": () => ({
      replicas: 2,
      limping: true,
      maxUnavailable: 1,
    }),
    "a selector for that Node's name": (pinnedTo) => ({ replicas: 1, pinnedTo }),
  };
  for (const [obstacle, app] of Object.entries(obstacles))
    it(`spares the one whose pod has ${obstacle}`, async () => {
      for (const index of [0, 1, 2])
        await withoutChecker({}, async (world, spec) => {
          const { name } = world.cloud.all()[index];
          await deployOn(world, name, "db", app(name));
          const run = await world.stack.up({ ...spec, size: 2 });
          assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 1 });
        });
    });
});

describe("a shrink of a pool whose one Node has a DaemonSet by a label set with kubectl", () => {
  it("takes the other Node, although a Job there asks for two more minutes", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const { nodes, workloads, pods } = world.cluster;
      const [labelled, other] = world.cloud.all().map(({ name }) => name);
      const managedFields = [
        { manager: "kubectl-label", fieldsV1: { "f:metadata": { "f:labels": { "f:edge": {} } } } },
      ];
      nodes.patch(labelled, { metadata: { labels: { edge: "true" }, managedFields } });
      const put = pods.store.put.bind(pods.store);
      // Its controller makes no pod for another Node.
      pods.store.put = (pod) => {
        const [term] =
          pod.spec.affinity?.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms ?? [];
        return term && term.matchFields[0].values[0] !== labelled ? pod : put(pod);
      };
      workloads.deploy("ingress", { kind: "DaemonSet" }).podSpec.nodeSelector = { edge: "true" };
      await world.clock.sleep(MINUTE);
      const annotations = { "karpenter.sh/do-not-disrupt": "true" };
      await deployOn(world, other, "backup", { kind: "Job", replicas: 1, runsForMs: 4 * MINUTE, annotations });
      const run = await world.stack.up({ ...spec, size: 1 });
      assert.deepEqual(await outcomeOf(world, run, "ingress"), { error: undefined, ready: 1 });
    }));
});

describe("a shrink from two machines to one, of which one can go without harm", () => {
  const managedFields = [{ manager: "kubectl-label", fieldsV1: { "f:metadata": { "f:labels": { "f:team": {} } } } }];
  const annotations = { "karpenter.sh/do-not-disrupt": "true" };

  it("spares a long Job with do-not-disrupt, although the other Node has a label that nothing selects", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const [labelled, other] = world.cloud.all().map(({ name }) => name);
      world.cluster.nodes.patch(labelled, { metadata: { labels: { team: "blue" }, managedFields } });
      await deployOn(world, other, "training", { kind: "Job", replicas: 1, runsForMs: 360 * MINUTE, annotations });
      assert.equal((await world.stack.up({ ...spec, size: 1 })).error?.message, undefined);
    }));

  it("takes the Node of the crashing replica, which its PodDisruptionBudget lets go", async () => {
    for (const index of [0, 1])
      await withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
        const { nodes, workloads } = world.cluster;
        const { name } = world.cloud.all()[index];
        await deployOn(world, name, "db", { replicas: 1, maxUnavailable: 1 });
        nodes.patch(name, { spec: { unschedulable: true } });
        workloads.scale(Object.assign(workloads.apps.get("db"), { limping: true }), 2);
        await world.clock.sleep(5 * MINUTE);
        nodes.patch(name, { spec: { unschedulable: false } });
        const run = await world.stack.up({ ...spec, size: 1 });
        assert.deepEqual(await outcomeOf(world, run, "db"), { error: undefined, ready: 1 });
      });
  });
});

describe("a shrink to one machine, with labels that were set with kubectl", () => {
  const managedFields = [{ manager: "kubectl-label", fieldsV1: { "f:metadata": { "f:labels": { "f:team": {} } } } }];
  const label = ({ cluster }, name) =>
    cluster.nodes.patch(name, { metadata: { labels: { team: "blue" }, managedFields } });
  const job = (minutes) => ({
    kind: "Job",
    replicas: 1,
    runsForMs: minutes * MINUTE,
    annotations: { "karpenter.sh/do-not-disrupt": "true" },
  });

  it("spares a long Job, although the other Node's pod selects a label that both have", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const [first, second] = world.cloud.all().map(({ name }) => name);
      for (const name of [first, second]) label(world, name);
      await deployOn(world, second, "training", job(360));
      const deployed = deployOn(world, first, "web", { replicas: 1 });
      world.cluster.workloads.apps.get("web").podSpec.nodeSelector = { team: "blue" };
      await deployed;
      const run = await world.stack.up({ ...spec, size: 1 });
      assert.deepEqual(await outcomeOf(world, run, "web"), { error: undefined, ready: 1 });
    }));

  it("keeps one of the two Nodes with a label that a pod selects, although a Job on the third asks for time", () =>
    withoutChecker({}, async (world, spec) => {
      const [first, second, third] = world.cloud.all().map(({ name }) => name);
      for (const name of [first, second]) label(world, name);
      await deployOn(world, third, "report", job(5));
      const deployed = deployOn(world, first, "web", { replicas: 1 });
      world.cluster.workloads.apps.get("web").podSpec.nodeSelector = { team: "blue" };
      await deployed;
      const run = await world.stack.up({ ...spec, size: 1 });
      assert.deepEqual(await outcomeOf(world, run, "web"), { error: undefined, ready: 1 });
    }));

  it("spares the only Node with a label that a pod's node affinity requires", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const [labelled, other] = world.cloud.all().map(({ name }) => name);
      label(world, labelled);
      await deployOn(world, labelled, "web", { replicas: 1 });
      await deployOn(world, other, "report", job(5));
      // The simulated scheduler knows no matchExpressions.
      const nodeSelectorTerms = [{ matchExpressions: [{ key: "team", operator: "In", values: ["blue"] }] }];
      const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
      world.cluster.pods.store.patch(podsOf(world, "web")[0].metadata.name, { spec: { affinity } });
      world.cluster.workloads.apps.get("web").podSpec.nodeSelector = { team: "blue" };
      const run = await world.stack.up({ ...spec, size: 1 });
      assert.deepEqual(await outcomeOf(world, run, "web"), { error: undefined, ready: 1 });
    }));
});
