// Pods that the scheduler refuses for other reasons than a drain's taking their room.
const assert = require("node:assert/strict");
const { withPatientPool } = require("./outages.js");
const { assertSucceeded } = require("./outcome.js");
const { excuse, MINUTE } = require("./pools.js");
const { deployOn, filterNodes, readyOf, watchFewest } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { HOSTNAME, OUTSIDER } = require("./world/objects.js");
const { Stack } = require("./world/stack.js");

describe("a successor that the scheduler puts off for a moment, although there is room", () => {
  const delays = {
    "its ephemeral volume's claim": ["Unschedulable", "waiting for ephemeral volume controller to create the claim"],
    "a scheduling gate": ["SchedulingGated", "Scheduling is blocked due to non-empty scheduling gates"],
  };
  function putOff(world, reason, message) {
    const due = new Map();
    const refusalOf = ({ metadata: { uid } }) => {
      if (!due.has(uid)) world.clock.after(2000, () => world.cluster.scheduler.wake());
      if (!due.has(uid)) due.set(uid, world.clock.now() + 2000);
      return world.clock.now() < due.get(uid) && message;
    };
    filterNodes(world, refusalOf, reason);
  }

  for (const [what, [reason, message]] of Object.entries(delays)) {
    it(`keeps drain.maxUnavailable in force while it waits for ${what}`, () =>
      withPatientPool({ spec: { strategy: "inPlace" }, apps: {} }, async (world, spec) => {
        excuse(world, "rule 17");
        await deployOn(world, world.cloud.all()[0].name, "web", { replicas: 3 });
        putOff(world, reason, message);
        const fewest = watchFewest(world, "web");
        assertSucceeded(await world.stack.up({ ...spec, version: "1.34.3" }));
        assert.equal(fewest(), 2);
      }));
  }

  it("does not cost a second machine and every replica, if it crashes on the new image", () =>
    withPatientPool({ spec: { size: 2, maxSurge: 0 }, apps: {} }, async (world, spec) => {
      excuse(world, "rule 8", "rule 17", "rule 18");
      await deployOn(world, world.cloud.all()[1].name, "web", { replicas: 3 });
      putOff(world, ...delays["its ephemeral volume's claim"]);
      assert.ok((await world.stack.up({ ...spec, image: "crashing" })).error);
      const oldMachines = world.cloud.all().filter(({ image }) => image === "first").length;
      assert.deepEqual({ oldMachines, serves: readyOf(world, "web") >= 2 }, { oldMachines: 1, serves: true });
    }));
});

describe("a Deployment whose autoscaler asks for more pods than fit", () => {
  it("does not stop a rollout that has begun", () =>
    withPatientPool({ traits: { room: 2 }, apps: { web: { replicas: 6, maxUnavailable: 3 } } }, async (world, spec) => {
      const { workloads } = world.cluster;
      world.delays.boot = [2 * MINUTE, 2 * MINUTE];
      world.clock.after(MINUTE, () => workloads.scale(workloads.apps.get("web"), 8));
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));
});

function spread({ cluster, clock }, app) {
  cluster.workloads.deploy("web", { ...app, spreadBy: HOSTNAME });
  return clock.sleep(MINUTE);
}

describe("a scale-up that a strict topology spread refuses, since a shrink has cordoned Nodes", () => {
  it("gets room, so that its PodDisruptionBudget opens", () =>
    withPatientPool({ spec: { size: 4 }, apps: {} }, async (world, spec) => {
      const { workloads, nodes } = world.cluster;
      await spread(world, { replicas: 4, maxUnavailable: 1 });
      const isCordoning = () => nodes.all().some((node) => node.spec.unschedulable);
      const scaleUp = when(isCordoning, () => workloads.scale(workloads.apps.get("web"), 12));
      assertSucceeded(await world.stack.up({ ...spec, size: 2 }, scaleUp));
    }));
});

describe("a blue-green rollout of a Deployment with a strict topology spread over hostnames", () => {
  it("leaves no pod Pending for the soak of another Node", () => {
    const spec = { maxSurge: "100%", rollout: { soak: "1h" } };
    return withPatientPool({ spec, apps: {} }, async (world, spec) => {
      const { cluster, clock } = world;
      await spread(world, { replicas: 6, maxUnavailable: 1 });
      const pendingSince = new Map();
      let longest = 0;
      cluster.pods.store.watchers.add(({ type, object: { metadata, spec }, previous }) => {
        if (type === "ADDED") pendingSince.set(metadata.uid, clock.now());
        else if (spec.nodeName && previous && !previous.spec.nodeName)
          longest = Math.max(longest, clock.now() - pendingSince.get(metadata.uid));
      });
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
      assert.ok(longest < 5 * MINUTE, `a pod was Pending for ${Math.round(longest / MINUTE)} minutes`);
    });
  });
});

describe("a StatefulSet's successor whose ephemeral claim is still its predecessor's", () => {
  it("keeps drain.maxUnavailable in force", () =>
    withPatientPool({ spec: { strategy: "inPlace" }, apps: {} }, async (world, spec) => {
      const { clock, cluster, cloud } = world;
      excuse(world, "rule 17");
      await deployOn(world, cloud.all()[0].name, "web", { kind: "StatefulSet", replicas: 3, volume: "ephemeral" });
      const due = new Map();
      filterNodes(world, ({ metadata: { uid, name } }) => {
        if (!due.has(uid)) clock.after(2000, () => cluster.scheduler.wake());
        if (!due.has(uid)) due.set(uid, clock.now() + 2000);
        return clock.now() < due.get(uid) && `persistentvolumeclaim "${name}-data" is being deleted`;
      });
      const fewest = watchFewest(world, "web");
      assertSucceeded(await world.stack.up({ ...spec, version: "1.34.3" }));
      assert.equal(fewest(), 2);
    }));
});

describe("a strict topology spread over the hostnames of two pools", () => {
  it("does not fail one pool's shrink while a Node of another soaks", () =>
    withPatientPool({ spec: { size: 1 }, apps: {} }, async (world, spec) => {
      const second = new Stack(world);
      // The checker knows one pool at a time.
      world.referee.rules.length = 0;
      await second.up({ ...spec, name: "second", size: 2 });
      await spread(world, { replicas: 3, maxUnavailable: 1 });
      const next = { ...spec, image: "second" };
      const soaking = world.stack.up({ ...next, rollout: { soak: "1h" } });
      await world.clock.sleep(2 * MINUTE);
      const runs = await Promise.all([soaking, second.up({ ...next, name: "second", size: 1 })]);
      runs.forEach(assertSucceeded);
    }));
});

describe("a pool that shrinks to 0, beside room for one pod", () => {
  it("goes, although a replica that always crashes takes that room from its Ready sibling", () =>
    withPatientPool({ spec: { size: 1 }, apps: { api: { replicas: 2, limping: true } } }, async (world, spec) => {
      world.cluster.addOutsider(1);
      Object.assign(world.delays, { api: [100, 200], controller: [1, 5] });
      assertSucceeded(await world.stack.up({ ...spec, size: 0 }));
    }));
});

describe("a drain that may go on without room", () => {
  it("keeps to drain.maxUnavailable while the scheduler is yet to notice a Node that was uncordoned", () =>
    withPatientPool({ spec: { size: 1, maxSurge: 0 }, apps: { web: { replicas: 4 } } }, async (world, spec) => {
      const { clock, cluster, stack, delays } = world;
      const cordon = (unschedulable) => cluster.nodes.patch(OUTSIDER, { spec: { unschedulable } });
      cluster.addOutsider();
      cordon(true);
      delays.controller = [3000, 3000];
      const fewest = watchFewest(world, "web");
      // The scheduler then refuses the first replacement for the cordon's taint, which is lifted a moment later.
      cluster.pods.store.watchers.add(({ type }) => type === "ADDED" && clock.after(1000, () => cordon(false)));
      assertSucceeded(await stack.up({ ...spec, image: "second" }));
      assert.equal(fewest(), 3);
    }));
});
