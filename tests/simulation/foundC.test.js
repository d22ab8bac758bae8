// Shrinks, zone outages and Jobs that a pool gets wrong.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { isOnNewImage } = require("./scriptedPods.js");
const { deployOn, readyOf } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, errorsOfTwoRuns, outcomeOf, withoutChecker } = require("./unchecked.js");
const { HOSTNAME, isHealthy, ZONE } = require("./world/objects.js");

const ENDLESS_NODE_CHANGES = 400;

const machinesIn = ({ cloud }, zone) => cloud.all().filter(({ placement }) => placement.zone === zone);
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

describe("an evicted Job with a second container that exits with 0", () => {
  it("stops the run when its main container crashes on the new image, after an image pull of three minutes", () =>
    withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
      const { clock, cluster } = world;
      const { store } = cluster.pods;
      await deploy(world, "training", { kind: "Job", replicas: 1 });
      world.delays.podStart = [3 * MINUTE, 3 * MINUTE];
      const put = store.put.bind(store);
      const helper = { name: "helper", restartCount: 0, state: { terminated: { exitCode: 0, reason: "Completed" } } };
      const report = (name, main) => {
        const pod = store.get(name);
        if (!pod) return undefined;
        const conditions = [pod.status.conditions[0], { type: "Ready", status: "False" }];
        const containerStatuses = [helper, { name: "main", ...main }].map((status) => ({ ready: false, ...status }));
        return put({ ...pod, status: { ...pod.status, phase: "Running", conditions, containerStatuses } });
      };
      const crashed = { state: { waiting: { reason: "CrashLoopBackOff" } }, restartCount: 1 };
      store.put = (pod) => {
        if (!isHealthy(pod) || !isOnNewImage(world, pod)) return put(pod);
        clock.after(5000, () => report(pod.metadata.name, crashed));
        return report(pod.metadata.name, { state: { running: { startedAt: clock.timestamp } }, restartCount: 0 });
      };
      const { succeeded } = await world.stack.up({ ...spec, image: "second" });
      await clock.sleep(10 * MINUTE);
      assert.deepEqual({ succeeded: !!succeeded, ready: readyOf(world, "training") }, { succeeded: false, ready: 1 });
    }));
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

describe("a Deployment with one replica more than there are Nodes for", () => {
  it("does not stop the retry of a rollout that was killed while a replacement was starting", () =>
    withoutChecker({}, async (world, spec) => {
      const app = await deploy(world, "web", { replicas: 4, apartBy: HOSTNAME });
      Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStop: [10_000, 10_000] });
      const next = { ...spec, image: "second" };
      const kill = when(
        () => app.evictions >= 2,
        (run) => world.clock.after(70_000, () => run.kill()),
      );
      await world.stack.up(next, kill);
      await world.clock.sleep(MINUTE);
      assert.deepEqual(await outcomeOf(world, await world.stack.up(next), "web"), { error: undefined, ready: 3 });
    }));
});
