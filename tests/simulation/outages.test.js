// Outages that are longer than any that a seed draws.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE, withPool } = require("./pools.js");
const { CRASHED, podsOf, setUnready } = require("./scriptedPods.js");
const { when } = require("./story/faults.js");
const { Person } = require("./story/person.js");
const { isHealthy } = require("./world/objects.js");

const PATIENT = { joinTimeout: "15m", drain: { timeout: "15m" }, health: { unhealthyAfter: "5m" } };

function withPatientPool({ spec = {}, ...options }, story) {
  return withPool({ alone: true, spec: { ...PATIENT, ...spec }, ...options }, async (world, spec) => {
    await world.clock.sleep(10 * MINUTE);
    world.delays.podStart = [10_000, 15_000];
    await story(world, spec);
  });
}

async function readyLater(world, app) {
  await world.clock.sleep(MINUTE);
  return podsOf(world, app).filter(isHealthy).length;
}

const evictionsOf = ({ cluster }, app) => cluster.workloads.apps.get(app).evictions;

/** Every Node turns Unknown while its pods run on, and reconnects after the time that `delayOf` gives its machine. */
function cutOffKubelets({ cluster: { kubelets, nodes }, cloud, clock }, delayOf) {
  for (const machine of cloud.all().filter(({ name }) => nodes.get(name))) {
    const { name, version } = machine;
    kubelets.stop(name);
    kubelets.setCondition(name, "Ready", "Unknown");
    clock.after(delayOf(machine), () => {
      if (!nodes.get(name)) return;
      kubelets.register({ name, version, labels: {}, taints: [], room: cloud.traits.room });
      kubelets.reportReady(name);
    });
  }
}

/** An `up` whose watch on Pods holds its events back for `ms`, from when the condition holds. */
function upWithLatePods(world, spec, condition, ms) {
  let late;
  const holdBack = () => {
    late = [];
    world.clock.after(ms, () => {
      for (const deliver of late) deliver();
      late = undefined;
    });
  };
  const up = world.stack.up(spec, when(condition, holdBack));
  const { surroundings } = world.stack.runs.at(-1);
  const real = surroundings.transport();
  const watch = (request, onEvent, signal) => {
    const deliver = (event) => (late && request.kind.kind === "Pod" ? late.push(() => onEvent(event)) : onEvent(event));
    return real.watch(request, deliver, signal);
  };
  surroundings.transport = () => ({ ...real, watch });
  return up;
}

describe("Nodes that are all unreachable for a while", () => {
  const apps = { web: { replicas: 6 } };
  const crashing = { cause: /CrashLoopBackOff/, room: 100 };
  const rename = { ...crashing, size: 3, change: { name: "other", image: "crashing" } };
  const rollout = { ...crashing, size: 1, change: { image: "crashing" } };
  const shrink = { cause: /Insufficient cpu/, room: 1, size: 6, change: { size: 2 } };
  for (const [title, { cause, room, size, change, oldAfter }] of Object.entries({
    "a rename to a template that crashes them": { ...rename, oldAfter: 45_000 },
    "that rename, if the old Nodes reconnect first": { ...rename, oldAfter: 20_000 },
    "a rollout to a template that crashes them": { ...rollout, oldAfter: 45_000 },
    "that rollout, if the old Node reconnects first": { ...rollout, oldAfter: 20_000 },
    "a shrink that leaves them no room": { ...shrink, oldAfter: 45_000 },
  })) {
    it(`keep their pods in ${title}`, () =>
      withPatientPool({ spec: { size }, apps, traits: { room } }, async (world, spec) => {
        const { cluster, clock, stack } = world;
        const next = { ...spec, ...change };
        const fail = (run) => ((run.mayFail = true), cluster.goDown(10 * MINUTE));
        await stack.up(
          next,
          when(() => evictionsOf(world, "web") > 0, fail),
        );
        await clock.sleep(cluster.outage.until - clock.now());
        cutOffKubelets(world, ({ image }) => (image === "first" ? oldAfter : 30_000));
        const { error } = await stack.up(next);
        assert.match(error?.message ?? "it succeeded", cause);
        assert.ok((await readyLater(world, "web")) >= 4);
      }));
  }

  it("are drained after health.unhealthyAfter if none reconnects", () =>
    withPatientPool({ apps }, async (world, spec) => {
      for (const machine of world.cloud.all()) world.cloud.harm(machine, "silent");
      await world.clock.sleep(20_000);
      const startedAt = world.clock.now();
      assertSucceeded(await world.stack.up({ ...spec, name: "other" }));
      assert.ok(world.clock.now() - startedAt > 4 * MINUTE);
      assert.equal(await readyLater(world, "web"), 6);
    }));

  it("hold up no destroy, and neither does a single one hold up a rename", async () => {
    for (const count of [1, 3]) {
      await withPatientPool({ apps }, async (world, spec) => {
        for (const machine of world.cloud.all().slice(0, count)) world.cloud.harm(machine, "silent");
        await world.clock.sleep(20_000);
        const startedAt = world.clock.now();
        assertSucceeded(await (count === 1 ? world.stack.up({ ...spec, name: "other" }) : world.stack.destroy()));
        assert.ok(world.clock.now() - startedAt < 3 * MINUTE);
      });
    }
  });
});

describe("a watch on Pods that is over a minute behind", () => {
  const options = { spec: { size: 1 }, apps: { api: { replicas: 1 }, web: { replicas: 3, fragile: false } } };
  const ways = {
    "is silent": (world, spec, condition) => upWithLatePods(world, spec, condition, 85_000),
    "is broken by an outage": (world, spec, condition) =>
      world.stack.up(
        spec,
        when(condition, () => world.cluster.goDown(70_000)),
      ),
  };
  for (const [title, up] of Object.entries(ways)) {
    it(`makes no eviction forgotten when it ${title}`, async () => {
      for (let seed = 1; seed <= 3; seed++) {
        await withPatientPool({ ...options, seed }, async (world, spec) => {
          const { error } = await up(world, { ...spec, image: "crashing" }, () => evictionsOf(world, "api") > 0);
          assert.match(error?.message ?? "it succeeded", /CrashLoopBackOff/);
          assert.equal(await readyLater(world, "api"), 1);
        });
      }
    });
  }

  it("lets no upgrade in place pass for one that its pods survive", () =>
    withPatientPool({ spec: { strategy: "inPlace" }, apps: { web: { replicas: 6 } } }, async (world, spec) => {
      const { cluster, cloud } = world;
      cluster.nodes.watchers.add(({ object: node }) => {
        if (node.status.nodeInfo.kubeletVersion !== "v1.33.5") return;
        for (const pod of cluster.pods.on(node.metadata.name)) setUnready(world, pod, CRASHED);
      });
      cluster.workloads.crashes = (pod) => cloud.machines.get(pod.spec.nodeName).version === "1.33.5";
      const isUpgrading = () => Object.values(cluster.recorded).some(({ staged }) => staged);
      const { error } = await upWithLatePods(world, { ...spec, version: "1.33.5" }, isUpgrading, 85_000);
      assert.match(error?.message ?? "it succeeded", /CrashLoopBackOff/);
      assert.equal(await readyLater(world, "web"), 4);
    }));
});

describe("a controller that exits during an outage of the API server", () => {
  it("is followed to a template that crashes it", () =>
    withPatientPool({ spec: { size: 1 }, apps: { operator: { replicas: 2 } } }, async (world, spec) => {
      const { cluster, cloud, clock, stack } = world;
      const [old] = cloud.all();
      const loseLeases = () => {
        cluster.goDown(MINUTE);
        for (const pod of podsOf(world, "operator")) setUnready(world, pod, CRASHED);
        clock.after(2 * MINUTE, () => cluster.pods.resume(old.name));
      };
      const hasCanary = () => cluster.nodes.all().length > 1;
      const { error } = await stack.up({ ...spec, image: "crashing" }, when(hasCanary, loseLeases));
      assert.match(error?.message ?? "it succeeded", /CrashLoopBackOff/);
      assert.equal(await readyLater(world, "operator"), 2);
    }));
});

describe("a pod that the scheduler preempts for an evicted one", () => {
  const interruptions = {
    "after a kill": (world, run) => world.clock.after(20_000, () => run.kill()),
    "after a stop": (world, run) => world.clock.after(20_000, () => run.stop()),
    "if an outage hides the preemption": (world) => world.cluster.goDown(MINUTE),
  };
  for (const [title, interrupt] of Object.entries(interruptions)) {
    it(`stops a shrink ${title}`, () =>
      withPatientPool({ spec: { size: 2 }, traits: { room: 1 }, apps: {} }, async (world, spec) => {
        const { cluster, cloud, clock, stack } = world;
        const { pods, workloads } = cluster;
        const api = workloads.deploy("api", { replicas: 0 });
        api.podSpec.priority = 1000;
        workloads.scale(api, 1);
        workloads.deploy("web", { replicas: 1 });
        await clock.sleep(MINUTE);
        new Person(world).replace(cloud.machines.get(podsOf(world, "api")[0].spec.nodeName));
        const preempt = () => {
          const [victim] = podsOf(world, "web");
          if (podsOf(world, "api")[0].spec.nodeName || !isHealthy(victim)) return;
          const mark = { type: "DisruptionTarget", status: "True", reason: "PreemptionByScheduler" };
          const status = { ...victim.status, conditions: [...victim.status.conditions, mark] };
          pods.terminate(pods.store.put({ ...victim, status }));
        };
        pods.store.watchers.add(() => clock.after(500, preempt));

        const next = { ...spec, size: 1 };
        let run = await stack.up(
          next,
          when(
            () => evictionsOf(world, "api") > 0,
            (run) => interrupt(world, run),
          ),
        );
        if (run.killed || run.controller.signal.aborted) run = await stack.up(next);
        assert.match(run.error?.message ?? "it succeeded", /default\/web/);
        assert.equal(cloud.all().length, 2);
      }));
  }
});
