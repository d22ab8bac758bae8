// Machines at the pace of a real cloud, under the default timeouts.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("../simulation/outcome.js");
const { withAgentWorld } = require("./simulated.js");

const MINUTE = 60_000;
const DEFAULTS = { health: {}, drain: {}, rollout: { joinTimeout: "15m" } };

function slowDown({ world }, minutes) {
  for (const [name, count] of Object.entries(minutes)) world.delays[name] = [count * MINUTE, count * MINUTE];
}

describe("a slow cloud", () => {
  it("costs no machine that a late list once left out, when its kubelet falls silent for a minute", () =>
    withAgentWorld(async (it) => {
      const { cloud, cluster, clock } = it;
      await it.up({ ...DEFAULTS, size: 4 });
      const last = cloud.all().at(-1);
      slowDown(it, { create: 1, listLag: 3, delete: 10 });
      const up = it.up({ ...DEFAULTS, size: 4, image: "second" });
      const serves = ({ name, image }) => image === "second" && cluster.recorded[name]?.phase === "serving";
      const machine = await it.until("the canary serves", () => cloud.all().find(serves));
      // Any NotReady Node makes the run list again.
      const [bystander] = [last, ...cloud.all()].filter(({ name }) => !cluster.nodes.get(name).spec.unschedulable);
      cluster.kubelets.setCondition(bystander.name, "Ready", "False");
      await clock.sleep(15_000);
      cluster.kubelets.reportReady(bystander.name);
      await clock.sleep(15 * MINUTE);
      cluster.kubelets.stop(machine.name);
      await clock.sleep(MINUTE);
      assert.equal(machine.state, "running");
      cloud.heal(machine);
      assertSucceeded(await up);
    }));

  it("does not keep an agent whose run has failed from the next interruption", () =>
    withAgentWorld(async (it) => {
      const notices = [];
      it.provider = () => ({ notices: async () => notices });
      await it.up({ ...DEFAULTS, size: 4 });
      it.startAgent();
      slowDown(it, { delete: 15 });
      const [first, second] = it.cloud.all();
      it.cloud.fullZones.set("a", "early");
      notices.push({ machine: first.name, kind: "interruption" });
      await it.clock.sleep(4 * MINUTE);
      it.cloud.fullZones.clear();
      notices.push({ machine: second.name, kind: "interruption" });
      await it.until("it is drained", () => it.cluster.nodes.get(second.name).spec.unschedulable, 2 * MINUTE);
    }));
});

describe("a provider that restarts machines", () => {
  const withRestarts = (story) => withAgentWorld(story, { traits: { restarts: true } });

  it("is not asked to reset those whose kubelets are the last to reconnect after an outage", () =>
    withRestarts(async (it) => {
      const { kubelets } = it.cluster;
      await it.up({ ...DEFAULTS, size: 10 });
      it.startAgent();
      const cutOff = it.cloud.all().slice(0, 5);
      for (const { name } of cutOff) kubelets.stop(name);
      await it.clock.sleep(60 * MINUTE);
      const boots = () => cutOff.map((machine) => machine.boots);
      const before = boots();
      for (const { name, version } of cutOff) {
        kubelets.register({ name, version, labels: {}, taints: [], room: 100 });
        kubelets.reportReady(name);
        await it.clock.sleep(25_000);
      }
      await it.clock.sleep(10 * MINUTE);
      assert.deepEqual(boots(), before);
    }));

  it("keeps someone's copy of one that it restarted weeks ago", () =>
    withRestarts(async (it) => {
      const { cloud, clock } = it;
      await it.up({ size: 3 });
      const [machine] = cloud.all();
      cloud.harm(machine, "silent");
      await clock.sleep(10 * MINUTE);
      assertSucceeded(await it.up({ size: 3 }));
      await clock.sleep(30 * 1440 * MINUTE);
      cloud.copy(machine);
      cloud.harm(machine, "vanished");
      await clock.sleep(10 * MINUTE);
      assertSucceeded(await it.up({ size: 3 }));
      assert.equal(cloud.copies.size, 1);
    }));
});
