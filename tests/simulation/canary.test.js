// Rule 19 holds for every new machine that an old Node is drained for, also outside a plain rollout.
const assert = require("node:assert/strict");
const { namesOf, withAlone } = require("./controlled.js");
const { assertSucceeded } = require("./outcome.js");
const { withPool } = require("./pools.js");
const { when } = require("./story/faults.js");
const { Person } = require("./story/person.js");

const logs = { kind: "DaemonSet", namespace: "kube-system" };
/** The DaemonSet's pod starts long after its Node is Ready. */
const SLOW = { delays: { podStart: [15_000, 15_000] } };

describe("a new machine", () => {
  it("that fills a gap before rollout.checks have run must run the DaemonSets", () =>
    withAlone({ apps: { logs }, spec: { size: 2, maxSurge: 0 } }, async (world, spec) => {
      const [lost, old] = world.cloud.all();
      world.cloud.harm(lost, "vanished");
      await world.clock.sleep(60_000);
      const checks = [{ name: "url", interval: "2s", http: { url: "http://shop.invalid/" } }];
      const { error } = await world.stack.up({ ...spec, image: "noDaemon", rollout: { checks } });
      assert.match(error.message, /DaemonSet kube-system\/logs/);
      assert.ok(world.cloud.machines.has(old.name));
    }));

  it("must run the DaemonSets before a machine that cannot be replaced is drained for an upgrade", () => {
    const apps = { logs, ledger: { kind: "StatefulSet", replicas: 1, volume: "local" } };
    return withAlone({ ...SLOW, apps, spec: { size: 1, strategy: "inPlace" } }, async (world, spec) => {
      await world.clock.sleep(20_000);
      world.cloud.all()[0].drifted = true;
      assertSucceeded(await world.stack.up({ ...spec, size: 2, version: "1.34.3" }));
      assert.deepEqual(new Set(world.cloud.all().map(({ version }) => version)), new Set(["1.34.3"]));
    });
  });

  it("that a person has cordoned is kept, once the surplus has gone without it", () =>
    withAlone({ apps: {}, spec: { size: 0, minReady: "20s" } }, async (world, spec) => {
      const hasReady = () => world.cloud.all().some(({ wasReady }) => wasReady);
      await world.stack.up(
        { ...spec, size: 2 },
        when(hasReady, (run) => run.kill()),
      );
      const [kept, other] = world.cloud.all().toSorted((a, b) => Number(!!b.wasReady) - Number(!!a.wasReady));
      world.cloud.harm(other, "silent");
      await world.clock.sleep(15_000);
      new Person(world).cordon(kept);
      assertSucceeded(await world.stack.up({ ...spec, size: 1 }));
      assert.deepEqual(namesOf(world), [kept.name]);
    }));

  it("must run the DaemonSets before the Node that the autoscaler names is drained", () =>
    withAlone(
      { ...SLOW, apps: { logs }, spec: { size: 1, maxUnavailable: 1, autoscaling: { min: 1, max: 3 } } },
      async (world) => {
        await world.clock.sleep(20_000);
        const [named] = world.cloud.all();
        named.isNamed = true;
        world.operator.change({
          sizes: { "": 2 },
          removals: { [named.name]: world.cluster.recorded[named.name].requestedAt },
        });
        assertSucceeded(await world.stack.repair());
        assert.ok(world.cloud.machines.size === 2 && !world.cloud.machines.has(named.name));
      },
    ));
});

describe("a canary on which a DaemonSet starts, and then crashes", () => {
  it("costs no old machine in a retry either", () =>
    withPool({ alone: true, spec: { size: 1 }, apps: { logs, api: { replicas: 2 } } }, async (world, spec) => {
      const { cloud, cluster, clock, stack, referee } = world;
      const [old] = cloud.all();
      const crash = () => {
        const { name } = cloud.all().find((machine) => machine !== old);
        const { crashes } = cluster.workloads;
        const isDaemonThere = (pod) => pod.spec.nodeName === name && pod.metadata.name.startsWith("logs");
        cluster.workloads.crashes = (pod) => isDaemonThere(pod) || crashes.call(cluster.workloads, pod);
        cluster.pods.terminate(cluster.pods.on(name).find(isDaemonThere), 0);
      };
      const changed = { ...spec, image: "second" };
      const first = await stack.up(
        changed,
        when(() => referee.nodes.cordonedBy.has(old.name), crash),
      );
      assert.match(first.error.message, /DaemonSets do not run on/);
      await clock.sleep(30_000);
      assert.match((await stack.up(changed)).error?.message ?? "it succeeded", /DaemonSets do not run on/);
      assert.ok(cloud.machines.has(old.name));
    }));
});

describe("a canary without surge, beside machines that are all held back", () => {
  const causes = { tainted: /it has the taint example.com\/never-ready/, noDaemon: /DaemonSet default\/logs/ };
  for (const [image, cause] of Object.entries(causes)) {
    it(`fails the run if its image is ${image}`, () =>
      withPool({ spec: { maxSurge: 0 }, apps: { logs: { kind: "DaemonSet" } } }, async ({ stack, cloud }, spec) => {
        const { error } = await stack.up({ ...spec, image, holdBack: 2 });
        assert.match(error.message, cause);
        assert.deepEqual(
          cloud.all().map((machine) => machine.image),
          ["first", "first"],
        );
      }));

    it(`fails the retry too, which has no old machine left to replace, if its image is ${image}`, () =>
      withPool({ spec: { maxSurge: 0 }, apps: { logs: { kind: "DaemonSet" } } }, async ({ stack }, spec) => {
        await stack.up({ ...spec, image, holdBack: 2 });
        assert.match((await stack.up({ ...spec, image, holdBack: 2 })).error?.message ?? "it succeeded", cause);
      }));

    it(`is not stood in for by a scale-up whose image is ${image}, so repair keeps to the stable one`, () =>
      withPool({ apps: { logs: { kind: "DaemonSet" } } }, async ({ stack, cloud, clock }, spec) => {
        const { messages } = await stack.up({ ...spec, image, holdBack: 3, size: 4 });
        assert.match(messages.join("\n"), cause);
        cloud.harm(cloud.all()[0], "vanished");
        await clock.sleep(120_000);
        assert.deepEqual(
          (await stack.repair()).made.map((machine) => machine.image),
          ["first"],
        );
      }));
  }
});

describe("a canary without surge, whose rollout is paused once it has been requested", () => {
  it("is checked all the same", () =>
    withPool({ spec: { maxSurge: 0 }, apps: { logs } }, async ({ stack, cloud, operator }, spec) => {
      const pause = when(
        () => cloud.made === 4,
        () => operator.pause(),
      );
      const { error } = await stack.up({ ...spec, image: "noDaemon" }, pause);
      assert.match(error.message, /DaemonSet kube-system\/logs/);
    }));
});

describe("the canary of a pool of one without surge", () => {
  const spec = { size: 1, maxSurge: 0 };

  it("fails the run and its retry if it keeps a taint, and a revert brings the pool back", () =>
    withPool({ spec }, async ({ stack, cloud }, spec) => {
      for (const attempt of ["first", "second"]) {
        const { error } = await stack.up({ ...spec, image: "tainted" });
        assert.match(error?.message ?? `the ${attempt} succeeded`, /it has the taint example.com\/never-ready/);
      }
      assertSucceeded(await stack.up(spec));
      assert.deepEqual(
        cloud.all().map((machine) => machine.image),
        ["first"],
      );
    }));

  it("is checked although the old Node was NotReady", () =>
    withPool({ spec, apps: {} }, async ({ stack, cloud, clock }, spec) => {
      cloud.harm(cloud.all()[0], "notReady");
      await clock.sleep(60_000);
      const { error } = await stack.up({ ...spec, image: "tainted" });
      assert.match(error.message, /it has the taint example.com\/never-ready/);
    }));

  it("may keep a taint that the old Node had", () =>
    withPool({ spec: { ...spec, image: "tainted" } }, async ({ stack, cloud }, spec) => {
      assertSucceeded(await stack.up({ ...spec, version: "1.34.3" }));
      assert.deepEqual(
        cloud.all().map((machine) => machine.version),
        ["1.34.3"],
      );
    }));
});
