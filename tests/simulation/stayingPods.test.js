const assert = require("node:assert/strict");
const { addPatching } = require("../hosts/simulated.js");
const { assertSucceeded } = require("./outcome.js");
const { excuse, MINUTE, withSlowPool } = require("./pools.js");
const { CRASHED, isOnNewImage, podsOf, setUnready } = require("./scriptedPods.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");
const { isHealthy, OUTSIDER } = require("./world/objects.js");

describe("pods that no drain moves", () => {
  const logs = { kind: "DaemonSet" };
  const store = { kind: "StatefulSet", replicas: 3, volume: "local", annotations: { "muster/drain": "skip" } };
  const minutes = { podStart: 1, podStop: 1, boot: 1 };
  const PATCH = { image: "first", inputs: { patch: { script: "true", reboot: true } } };

  /** The DaemonSet's pod crashes three minutes after it is Ready on a machine that `isChanged`. */
  function crashLater(world, isChanged) {
    excuse(world, "the promise", "rule 1", "rule 19");
    const seen = new Set();
    const look = () => {
      for (const pod of podsOf(world, "logs").filter(isHealthy)) {
        const machine = world.cloud.machines.get(pod.spec.nodeName);
        if (seen.has(pod.metadata.uid) || !machine || !isChanged(machine)) continue;
        seen.add(pod.metadata.uid);
        world.clock.after(3 * MINUTE, () => setUnready(world, pod, CRASHED));
      }
      if (world.stack.runs.at(-1).alive) world.clock.after(10_000, look);
    };
    world.clock.after(10_000, look);
  }

  for (const { what, limits, change } of [
    { what: "an upgrade in place", limits: { strategy: "inPlace" }, change: { image: "first", version: "1.34.3" } },
    { what: "a patch", limits: { maxUnavailable: 1 }, change: PATCH },
    { what: "a rename", limits: {}, change: { name: "next" } },
  ]) {
    it(`stop ${what} and its retry if they crash minutes after they were Ready`, () => {
      const apps = { logs, web: { replicas: 12, maxUnavailable: 1 } };
      return withSlowPool({ size: 6, apps, minutes, ...limits }, async (world, spec) => {
        const { reboots } = addPatching(world);
        crashLater(
          world,
          ({ name, image, version }) => reboots.includes(name) || image === "second" || version === "1.34.3",
        );
        for (let attempt = 0; attempt < 2; attempt++) {
          const { error } = await world.stack.up({ ...spec, ...change });
          assert.match(error?.message ?? "it succeeded", /logs-\w+ is not Ready.*CrashLoopBackOff/);
        }
      });
    });
  }

  it("are Ready again before the next Node is rebooted", () => {
    return withSlowPool(
      { size: 3, maxUnavailable: 1, apps: { store }, minutes: { podStart: 8 } },
      async (world, spec) => {
        excuse(world, "rule 10");
        addPatching(world);
        let least = 3;
        world.cluster.pods.store.watchers.add(
          () => (least = Math.min(least, podsOf(world, "store").filter(isHealthy).length)),
        );
        assertSucceeded(await world.stack.up({ ...spec, ...PATCH }));
        assert.equal(least, 2);
      },
    );
  });

  it("must run on the last hosts of a rollout without surge too", () =>
    withSlowPool({ size: 2, apps: { logs }, minutes, traits: { hosts: ["one", "two"] } }, async (world, spec) => {
      excuse(world, "rule 1");
      world.cluster.workloads.crashes = (pod) => pod.spec.nodeName === "two" && isOnNewImage(world, pod);
      for (let attempt = 0; attempt < 2; attempt++)
        assert.match((await world.stack.up(spec)).error?.message ?? "it succeeded", /not Ready on two/);
    }));

  it("stop an upgrade in place at its first Node, even if only one replica is there", () =>
    withSlowPool({ size: 3, strategy: "inPlace", apps: { web: { replicas: 3 } }, minutes: {} }, async (world, spec) => {
      const isUpgraded = ({ spec }) => world.cloud.machines.get(spec.nodeName).version === "1.33.5";
      world.clock.after(5 * MINUTE, () => setUnready(world, podsOf(world, "web").find(isUpgraded), CRASHED));
      excuse(world, "rule 1");
      assert.ok((await world.stack.up({ ...spec, image: "first", version: "1.33.5", rollout: { soak: "10m" } })).error);
      assert.equal(podsOf(world, "web").filter(isUpgraded).length, 1);
    }));

  it("have the next script tried on the machine where the last one broke them", () =>
    withSlowPool({ size: 3, maxUnavailable: 1, apps: { store }, minutes: {} }, async (world, spec) => {
      excuse(world, "rule 10");
      const { reboots } = addPatching(world);
      world.cluster.workloads.crashes = (pod) => reboots.slice(1).includes(pod.spec.nodeName);
      for (const script of ["one", "two"])
        assert.ok((await world.stack.up({ ...spec, ...PATCH, inputs: { patch: { script, reboot: true } } })).error);
      assert.equal(podsOf(world, "store").filter(isHealthy).length, 2);
    }));

  it("need not run on a host where they crashed before", () =>
    withSlowPool({ size: 2, apps: { logs }, minutes, traits: { hosts: ["one", "two"] } }, async (world, spec) => {
      const isOnLast = (pod) => pod.spec.nodeName === "two";
      world.cluster.workloads.crashes = isOnLast;
      setUnready(world, podsOf(world, "logs").find(isOnLast), CRASHED);
      assertSucceeded(await world.stack.up(spec));
    }));

  it("must run on the other hosts if they crashed before on the first", () =>
    withSlowPool({ size: 2, apps: { logs }, minutes, traits: { hosts: ["one", "two"] } }, async (world, spec) => {
      excuse(world, "rule 1", "rule 19");
      const isOnFirst = (pod) => pod.spec.nodeName === "one";
      world.cluster.workloads.crashes = (pod) => isOnFirst(pod) || isOnNewImage(world, pod);
      setUnready(world, podsOf(world, "logs").find(isOnFirst), CRASHED);
      assert.match((await world.stack.up(spec)).error?.message ?? "it succeeded", /not Ready on two/);
    }));

  it("hold a rename that was stopped and is tried again days later", () =>
    withSlowPool({ size: 3, apps: { logs }, minutes }, async ({ clock, stack }, spec) => {
      const renamed = { ...spec, name: "next", image: "noDaemon" };
      clock.after(10 * MINUTE, () => stack.runs.at(-1).stop());
      assert.match((await stack.up(renamed)).error.message, /Stopped/);
      await clock.sleep(2 * 1440 * MINUTE);
      assert.match((await stack.up(renamed)).error?.message ?? "it succeeded", /do not run on a newer pool/);
    }));
});

describe("a pod that has come back to its cordoned Node", () => {
  it("keeps the machine while another replica uses up their PodDisruptionBudget", () =>
    withoutChecker({ alone: false, spec: { size: 1, rollout: { soak: "10m" } } }, async (world, spec) => {
      const { pods, nodes } = world.cluster;
      const [{ name }] = world.cloud.all();
      const bind = pods.bind.bind(pods);
      pods.bind = (pod) => bind(pod, pod.metadata.name === "db-0" && nodes.get(name) ? name : OUTSIDER);
      await deploy(world, "db", { kind: "StatefulSet", replicas: 3, maxUnavailable: 1, tolerates: "all" });
      world.clock.after(5 * MINUTE, () => setUnready(world, pods.get("db-1"), CRASHED));
      const { error, ready } = await outcomeOf(world, await world.stack.up({ ...spec, image: "second" }), "db");
      assert.match(error ?? "it succeeded", /db-0: .*PodDisruptionBudget default\/db/);
      assert.deepEqual([ready, world.cloud.machines.has(name)], [2, true]);
    }));
});
