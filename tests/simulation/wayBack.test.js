// An old machine stays while a pod that the new template has not taken may need it.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE, withPool } = require("./pools.js");
const { deployOn, readyOf } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");
const { HOSTNAME, isHealthy, isTerminating } = require("./world/objects.js");

const PATIENT = { joinTimeout: "15m", drain: { timeout: "15m" } };
const oldMachines = ({ cloud }) => cloud.all().filter(({ image }) => image === "first");

async function withSeeds(options, story) {
  for (let seed = 1; seed <= 5; seed++) await withPool({ alone: true, apps: {}, ...options, seed }, story);
}

describe("a template that pods do not run on", () => {
  it("does not cost the machine on which a moved pod was still starting", () =>
    withSeeds({ spec: { ...PATIENT, maxSurge: "100%" } }, async (world, spec) => {
      await deploy(world, "db", { kind: "StatefulSet", replicas: 2 });
      Object.assign(world.delays, { boot: [MINUTE, MINUTE], podStart: [3 * MINUTE, 3 * MINUTE] });
      const hosts = new Set();
      world.cluster.pods.store.watchers.add(({ object: pod, previous }) => {
        if (isTerminating(pod) && !isTerminating(previous) && !isHealthy(previous)) hosts.add(pod.spec.nodeName);
      });

      const { error } = await world.stack.up({ ...spec, image: "tiny" });
      assert.match(error.message, /Insufficient cpu/);
      assert.equal(hosts.size, 1);
      assert.ok(oldMachines(world).some(({ name }) => hosts.has(name)));
      await world.clock.sleep(10 * MINUTE);
      assert.equal(readyOf(world, "db"), 2);
    }));

  it("keeps no crashing pod that a scale-up has put on a new machine which stays", () =>
    withoutChecker({}, async (world, spec) => {
      const { cluster, cloud, clock } = world;
      await deployOn(world, cloud.all()[0].name, "web", { replicas: 1, maxUnavailable: 1 });
      const api = await deploy(world, "api", { replicas: 0 });
      const scaleUp = when(
        () => readyOf(world, "web") === 0,
        () => clock.after(MINUTE, () => cluster.workloads.scale(api, 6)),
      );
      const run = await world.stack.up({ ...spec, image: "crashing" }, scaleUp);
      const { error, ready } = await outcomeOf(world, run, "api");
      assert.match(error, /CrashLoopBackOff/);
      assert.equal(ready, 6);
    }));

  it("costs no machine whose pod has taken the room on a Node that is back in service", () =>
    withSeeds({ spec: { ...PATIENT, size: 8, maxUnavailable: 1 } }, async (world, spec) => {
      await deploy(world, "ingress", { replicas: 8, apartBy: HOSTNAME });
      const { error } = await world.stack.up({ ...spec, image: "crashing" });
      assert.match(error.message, /CrashLoopBackOff/);
      assert.equal(oldMachines(world).length, 8);
      await world.clock.sleep(10 * MINUTE);
      assert.equal(readyOf(world, "ingress"), 8);
    }));
});

describe("a template that pods crash on", () => {
  it("costs no machine in a retry that begins while the pod that came back is still starting", () =>
    withoutChecker({ spec: { size: 8, maxUnavailable: 1 } }, async (world, spec) => {
      const { clock, stack } = world;
      await deploy(world, "ingress", { replicas: 8, apartBy: HOSTNAME });
      world.delays.podStart = [MINUTE, MINUTE];
      const next = { ...spec, image: "crashing" };
      assert.match((await stack.up(next)).error.message, /CrashLoopBackOff/);
      await clock.sleep(20_000);
      assert.match((await stack.up(next)).error.message, /CrashLoopBackOff/);
      await clock.sleep(10 * MINUTE);
      assert.deepEqual({ old: oldMachines(world).length, ready: readyOf(world, "ingress") }, { old: 8, ready: 8 });
    }));
});

describe("a revert beside old machines on which a pod crashes", () => {
  it("replaces an empty one first, and keeps the machine that the pod's sibling runs on until then", () =>
    withSeeds({ spec: { size: 3, maxSurge: 0, maxUnavailable: 1 }, traits: { room: 4 } }, async (world, spec) => {
      const { cloud, cluster, stack } = world;
      assertSucceeded(await stack.up({ ...spec, image: "crashing" }));
      assertSucceeded(await stack.up({ ...spec, image: "second", holdBack: 2 }));
      const [empty] = cloud.all();
      cluster.nodes.patch(empty.name, { spec: { unschedulable: true } });
      await deploy(world, "db", { kind: "StatefulSet", ordered: false, replicas: 2, fragile: true });
      await deploy(world, "api", { replicas: 2, limping: true, apartBy: HOSTNAME });
      cluster.nodes.patch(empty.name, { spec: { unschedulable: null } });
      assert.deepEqual(await outcomeOf(world, await stack.up(spec), "db"), { error: undefined, ready: 2 });
    }));
});
