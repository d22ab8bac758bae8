// The node groups on a real agent, in the simulated cluster and its time.
const assert = require("node:assert/strict");
const { NodeGroups } = require("../../dist/autoscaler/nodeGroups.js");
const { withAgentWorld } = require("../agent/simulated.js");
const { assertSucceeded } = require("../simulation/outcome.js");
const { isHealthy, isUnschedulable } = require("../simulation/world/objects.js");
const { madeUp, refOf } = require("./client.js");

const POOL = { size: 3, autoscaling: { min: 0, max: 6 } };

const withGroups = (args, story, options) =>
  withAgentWorld(async (it) => {
    const lead = async () => {
      const agent = it.startAgent();
      const source = await it.until("the agent has the pools", () => agent.source);
      const groups = new NodeGroups(source);
      void groups.keepUp(source.api.options.signal);
      return { agent, groups, id: groups.list()[0].id };
    };
    const names = () => it.cloud.all().map(({ name }) => name);
    const serve = (size) =>
      it.until(`${size} machines serve`, () => {
        const phases = Object.values(it.cluster.recorded).map(({ phase }) => phase);
        return names().length === size && phases.length === size && phases.every((phase) => phase === "serving");
      });
    const ref = (name) => refOf(it.cluster.nodes.get(name));
    assertSucceeded(await it.up({ ...POOL, ...args }));
    await story({ it, lead, names, serve, ref, ...(await lead()) });
  }, options);

describe("an autoscaled pool under the agent", () => {
  it("has its first create sent within a second, with repair off too", () =>
    withGroups({ health: { repair: false } }, async ({ it, groups, id, serve }) => {
      await it.clock.sleep(5000);
      await groups.increaseSize(id, 2);
      await it.until("a create is sent", () => it.cloud.made > 3, 1000);
      await serve(5);
    }));

  it("does not roll back because a scale-up in mid-rollout finds no capacity", () =>
    withGroups({ autoscaling: { min: 0, max: 10 } }, async ({ it, groups, id, serve }) => {
      const rollout = { maxSurge: "100%", soak: "10m", onFailure: "rollBack" };
      const next = { ...POOL, autoscaling: { min: 0, max: 10 }, image: "second", rollout };
      const up = it.up(next);
      await serve(6);
      it.cloud.fullZones.set("a", "early");
      await groups.increaseSize(id, 1);
      assert.match((await up).error.message, /the zone is full/);
      it.cloud.fullZones.clear();
      assertSucceeded(await it.up(next));
    }));

  it("gives up no Node before the DaemonSets run on those that it has just made", () =>
    withGroups({}, async ({ it, groups, id, names, ref }) => {
      const [old] = names();
      const logs = it.cluster.workloads.deploy("logs", { kind: "DaemonSet" });
      const ready = () => it.cluster.workloads.podsOf(logs).filter(isHealthy).length;
      await it.until("the DaemonSet runs", () => ready() === 3);
      const inTurn = (name, ...delays) =>
        Object.defineProperty(it.world.delays, name, { get: () => Array(2).fill(delays.shift() ?? 1000) });
      // The first machine is slow to start its pod, and the second keeps the run going.
      inTurn("podStart", 60_000);
      inTurn("boot", 1000, 20_000);
      await groups.increaseSize(id, 2);
      const phases = () => Object.values(it.cluster.recorded).map(({ phase }) => phase);
      await it.until("a new machine serves", () => phases().filter((phase) => phase === "serving").length === 4);
      await groups.deleteNodes(id, [ref(old)]);
      await it.until("the old machine is deleted", () => it.cloud.machines.get(old)?.state !== "running");
      assert.equal(ready(), 5);
    }));

  it("is clamped by an up, and otherwise keeps its size until autoscaling is removed", () =>
    withGroups({}, async ({ it, groups, id, names, serve }) => {
      await groups.increaseSize(id, 2);
      await serve(5);
      for (const [change, size] of [
        [{ size: 1, image: "second" }, 5],
        [{ image: "second", autoscaling: { min: 0, max: 4 } }, 4],
        [{ image: "second" }, 4],
        [{ image: "second", autoscaling: undefined }, 3],
      ]) {
        assertSucceeded(await it.up({ ...POOL, ...change }));
        await it.clock.sleep(10_000);
        assert.equal(names().length, size);
      }
      assert.deepEqual(groups.list(), []);
    }));

  for (const isKilled of [false, true]) {
    it(`keeps what it gained under a higher max during an up${isKilled ? " that is killed" : ""}`, () =>
      withGroups({ size: 2, autoscaling: { min: 1, max: 3 } }, async ({ it, agent, groups, id, names }) => {
        // The agent is slow to look with the new spec.
        it.provider = (real) => ({ list: (...args) => it.clock.sleep(3000).then(() => real.list(...args)) });
        const args = { size: 2, version: "1.33.5", autoscaling: { min: 1, max: 10 } };
        const up = it.up(args);
        await it.until("the rollout has begun", () => it.cloud.made >= 3);
        await groups.increaseSize(id, 5);
        await it.until("the pool has grown", () => names().length >= 7);
        if (isKilled) it.world.stack.runs.findLast((run) => run !== agent.run).kill();
        await up;
        await it.clock.sleep(60_000);
        if (isKilled) await assert.rejects(groups.increaseSize(id, 1), /if that was interrupted, run it again/);
        assertSucceeded(await it.up(args));
        await it.clock.sleep(10_000);
        assert.deepEqual([names().length, groups.targetSize(id)], [7, 7]);
      }));
  }

  it("shrinks by name while its rollout waits for a window", () =>
    withGroups({}, async ({ it, groups, id, names, serve, ref }) => {
      const rollout = { windows: [{ start: "12:00", duration: "1h" }] };
      assertSucceeded(await it.up({ ...POOL, image: "second", rollout }));
      await it.clock.sleep(10_000);
      const [first, second, third] = names();
      await groups.deleteNodes(id, [ref(second)]);
      await serve(2);
      assert.deepEqual(names(), [first, third]);
    }));

  it("does not shrink while the agent replaces a machine without surge", () =>
    withGroups({ rollout: { maxSurge: 0, maxUnavailable: 1 } }, async ({ it, groups, id, names, ref }) => {
      const [marked, other] = names();
      it.annotate({ name: marked }, "muster/replace");
      await it.until("the marked machine is gone", () => !names().includes(marked));
      assert.equal(groups.list()[0].minSize, 3);
      await assert.rejects(groups.deleteNodes(id, [ref(other)]), /the agent is replacing machines/);
    }));

  it("keeps a named machine that holds a local volume, and loses no other in its place", () =>
    withGroups({}, async ({ it, agent, groups, id, names, ref }) => {
      it.cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 1, volume: "local" });
      await it.clock.sleep(10_000);
      const before = names();
      await groups.deleteNodes(id, [ref(it.cluster.store("Pod").all()[0].spec.nodeName)]);
      await it.until("the size is restored", () => groups.targetSize(id) === 3, 10_000);
      await it.clock.sleep(120_000);
      assert.deepEqual(names(), before);
      assert.ok(agent.seen("log").some(({ message }) => /withdrawn: .* local volume/.test(message)));
    }));

  it("keeps a named machine whose place the autoscaler asks for again, since its pods have no room", () =>
    withGroups(
      { size: 2, rollout: { maxSurge: 0, maxUnavailable: 1 } },
      async ({ it, groups, id, names, ref }) => {
        const before = names();
        const api = it.cluster.workloads.deploy("api", { replicas: 4 });
        const pods = () => it.cluster.workloads.podsOf(api);
        await it.until("the pods run", () => pods().filter(isHealthy).length === 4);
        await groups.deleteNodes(id, [ref(before[0])]);
        await it.until("a pod is Pending", () => pods().some(isUnschedulable));
        await groups.increaseSize(id, 1);
        await it.until("the pods are back", () => pods().filter(isHealthy).length === 4, 30_000);
        assert.ok(names().includes(before[0]));
      },
      { traits: { room: 2 } },
    ));

  it("gives a removal up when the other machines are too unhealthy to spare it", () =>
    withGroups({ health: { repair: false } }, async ({ it, groups, id, names, ref }) => {
      const before = names();
      it.cloud.harm(it.cloud.machines.get(before[0]), "notReady");
      await it.clock.sleep(60_000);
      await groups.deleteNodes(id, [ref(before[1])]);
      await it.until("the size is restored", () => groups.targetSize(id) === 3, 3_600_000);
      assert.deepEqual(names(), before);
    }));

  it("has a removal finished by the next agent", () =>
    withGroups({}, async ({ agent, groups, id, lead, names, serve, ref }) => {
      const [first, ...others] = names();
      await groups.deleteNodes(id, [ref(first)]);
      agent.run.kill();
      const next = await lead();
      await serve(2);
      assert.deepEqual([names(), next.groups.targetSize(id)], [others, 2]);
    }));

  for (const when of ["early", "late"]) {
    it(`gets a machine that autoscaling.min needs from another zone, after a stock-out that shows ${when}`, () =>
      withGroups(
        { size: 2, autoscaling: { min: 2, max: 6 } },
        async ({ it, groups, id, serve }) => {
          await it.clock.sleep(10_000);
          it.cloud.fullZones.set("a", when);
          it.cloud.harm(
            it.cloud.all().find(({ placement }) => placement.zone === "a"),
            "vanished",
          );
          const failed = () => groups.instances(id).find(({ stockOut }) => stockOut);
          await groups.deleteNodes(id, [madeUp((await it.until("the stock-out is reported", failed)).id)]);
          await serve(2);
          assert.deepEqual(
            groups.list().map(({ id }) => groups.targetSize(id)),
            [0, 2],
          );
        },
        { traits: { zones: ["a", "b"] } },
      ));
  }
});
