// What a run must leave for the next one when it is stopped, killed or deferred.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("../simulation/outcome.js");
const { CRASHED, isOnNewImage, onStartOnNewImage, podsOf, setUnready } = require("../simulation/scriptedPods.js");
const { isHealthy } = require("../simulation/world/objects.js");
const { withAgentWorld } = require("./simulated.js");

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const namesOf = ({ cloud }) => [...cloud.machines.keys()];
const readyOf = (it, app) => podsOf(it, app).filter(isHealthy).length;
const failureOf = ({ error }) => error?.message ?? "it succeeded";

async function deploy({ cluster, clock }, name, options) {
  cluster.workloads.deploy(name, options);
  await clock.sleep(MINUTE);
}

async function stop(it, up) {
  it.world.stack.runs.at(-1).controller.abort(new Error("the user stopped it"));
  assert.match(failureOf(await up), /Stopped/);
}

describe("the retry of a run that was stopped", () => {
  it("in a soak still watches the pods that had moved", () =>
    withAgentWorld(async (it) => {
      const pool = { size: 2, rollout: { maxSurge: "100%", soak: "30m" } };
      await it.up(pool);
      await deploy(it, "api", { replicas: 2 });
      const old = namesOf(it);
      onStartOnNewImage(it.world, (pod) => it.clock.after(10 * MINUTE, () => setUnready(it.world, pod, CRASHED)));
      const up = it.up({ ...pool, image: "second" });
      await it.clock.sleep(2 * MINUTE);
      await stop(it, up);
      assert.match(failureOf(await it.up({ ...pool, image: "second" })), /CrashLoopBackOff/);
      assert.deepEqual(namesOf(it), old);
    }));

  it("a week before is not failed by a moved pod that has crashed since", () =>
    withAgentWorld(async (it) => {
      const pool = { size: 3, rollout: { soak: "30m" } };
      await it.up(pool);
      await deploy(it, "db", { kind: "StatefulSet", replicas: 3 });
      const up = it.up({ ...pool, image: "second" });
      await it.clock.sleep(2 * MINUTE);
      await stop(it, up);
      await it.clock.sleep(7 * 24 * HOUR);
      const moved = podsOf(it, "db").find((pod) => isOnNewImage(it, pod));
      it.cluster.workloads.crashes = (pod) => pod.metadata.name === moved.metadata.name;
      setUnready(it.world, moved, CRASHED);
      assertSucceeded(await it.up(pool));
    }));

  it("after the only Node went still knows its DaemonSets", () =>
    withAgentWorld(async (it) => {
      const pool = { size: 1, rollout: { maxSurge: 0, maxUnavailable: 1 } };
      await it.up(pool);
      await deploy(it, "ingress", { kind: "DaemonSet" });
      const up = it.up({ ...pool, image: "noDaemon" });
      await it.until("its replacement is made", () => it.cloud.all()[0]?.image === "noDaemon");
      await stop(it, up);
      assert.match(failureOf(await it.up({ ...pool, image: "noDaemon" })), /ingress.*CrashLoopBackOff/);
    }));
});

describe("a replacement for rollout.maxAge on which pods crash", () => {
  it("costs no old machine, although the agent was restarted as the last renewal ended", () =>
    withAgentWorld(async (it) => {
      await it.up({ size: 2, rollout: { maxAge: "1h" } });
      const first = namesOf(it);
      const agent = it.startAgent();
      await it.until("both are renewed", () => !first.some((name) => it.cloud.machines.has(name)), 2 * HOUR);
      await agent.stop();
      it.startAgent();
      await it.clock.sleep(10 * MINUTE);
      await deploy(it, "web", { replicas: 2 });
      const old = namesOf(it);
      it.cluster.workloads.crashes = (pod) => !old.includes(pod.spec.nodeName);
      await it.clock.sleep(1.5 * HOUR);
      assert.deepEqual([namesOf(it), readyOf(it, "web")], [old, 2]);
    }));

  it("is withdrawn although it was made in an earlier window", () =>
    withAgentWorld(async (it) => {
      const rollout = { maxAge: "20h", joinTimeout: "15m", windows: [{ start: "22:00", duration: "1h" }] };
      await it.up({ size: 2, rollout });
      await deploy(it, "db", { kind: "StatefulSet", replicas: 1 });
      const old = namesOf(it);
      const empty = old.find((name) => it.cluster.pods.on(name).length === 0);
      it.cluster.nodes.patch(empty, { spec: { unschedulable: true } });
      it.cluster.workloads.crashes = (pod) => !old.includes(pod.spec.nodeName);
      it.world.delays.boot = [5 * MINUTE, 5 * MINUTE];
      await it.clock.sleep(23 * HOUR - 8 * MINUTE - (it.clock.now() % (24 * HOUR)));
      assertSucceeded(await it.up({ size: 2, rollout }));
      await it.clock.sleep(23 * HOUR + 5 * MINUTE);
      assert.match(failureOf(await it.up({ size: 2, rollout: { ...rollout, maxAge: "30h" } })), /CrashLoopBackOff/);
      await it.clock.sleep(MINUTE);
      assert.equal(readyOf(it, "db"), 1);
    }));
});
