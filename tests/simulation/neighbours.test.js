// Load balancers, and tools that cordon or upgrade Nodes by themselves. None of them runs: the stories act for them.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { podsOf } = require("./scriptedPods.js");
const { deployOn, watchFewest } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { deploy, hasCordon, withoutChecker } = require("./unchecked.js");
const { DEDICATED, isHealthy, isReady } = require("./world/objects.js");
const { GRANTS } = require("./world/rbac.js");

const isExcluded = (node) => "node.kubernetes.io/exclude-from-external-load-balancers" in node.metadata.labels;

describe("the pods of a load balancer's Service", () => {
  /** Gives what the load balancer has met since this call. */
  function expose(world, externalTrafficPolicy) {
    const { nodes, pods } = world.cluster;
    const spec = { type: "LoadBalancer", externalTrafficPolicy, selector: { app: "ingress" } };
    world.cluster.store("Service").put({ metadata: { name: "ingress", namespace: "default" }, spec });
    world.delays.podStart = [MINUTE, MINUTE];
    const met = { noLocalRoute: false, deletedTarget: false };
    const isReached = (pod) => isHealthy(pod) && !isExcluded(nodes.get(pod.spec.nodeName));
    const look = () => (met.noLocalRoute ||= !podsOf(world, "ingress").some(isReached));
    for (const { watchers } of [nodes, pods.store]) watchers.add(look);
    nodes.watchers.add(({ type, object }) => (met.deletedTarget ||= type === "DELETED" && !isExcluded(object)));
    return met;
  }

  for (const grants of ["current", "released"])
    for (const { how, app, change } of [
      {
        how: "a single replica whose replacement starts first",
        app: { replicas: 1 },
        change: { drain: { timeout: "15m", startReplacementFirst: true } },
      },
      { how: "two replicas on one Node", app: { replicas: 2, maxUnavailable: 1 }, change: {} },
      { how: "a PodDisruptionBudget that blocks the drain", app: { replicas: 1, maxUnavailable: 0 }, change: {} },
      {
        how: "three Nodes that are drained at once",
        app: { replicas: 3, maxUnavailable: 1 },
        change: { maxSurge: "100%" },
      },
    ])
      it(`stay in reach under externalTrafficPolicy Local: ${how}, with the ${grants} RBAC`, () =>
        withoutChecker({ spec: change }, async (world, spec) => {
          world.cluster.grants = GRANTS[grants];
          if (app.replicas === 3) await deploy(world, "ingress", app);
          else await deployOn(world, world.cloud.all()[0].name, "ingress", app);
          const met = expose(world, "Local");
          const { error } = await world.stack.up({ ...spec, image: "second" });
          assert.equal(!!error, app.maxUnavailable === 0);
          assert.deepEqual(met, { noLocalRoute: false, deletedTarget: false });
        }));

  it("stay in reach through the drain for a new NoExecute taint that they tolerate", () =>
    withoutChecker({}, async (world, spec) => {
      const [{ name }] = world.cloud.all();
      world.cluster.addOutsider();
      await deployOn(world, name, "ingress", { replicas: 2, tolerates: "dedicated" });
      await deployOn(world, name, "web", { replicas: 2, tolerates: "none" });
      const met = expose(world, "Local");
      assertSucceeded(await world.stack.up({ ...spec, taints: [{ key: DEDICATED, effect: "NoExecute" }] }));
      assert.equal(met.noLocalRoute, false);
    }));

  it("are not guessed at on an interrupted Node, under the released RBAC", () =>
    withoutChecker({}, async (world) => {
      const { cloud, cluster, clock, stack } = world;
      const [{ name }] = cloud.all();
      cluster.grants = GRANTS.released;
      await deployOn(world, name, "db", { replicas: 1, maxUnavailable: 0 });
      const open = cloud.provider.bind(cloud);
      const notices = async () => (cloud.machines.has(name) ? [{ machine: name, kind: "interruption" }] : []);
      cloud.provider = (config, run) => ({ ...open(config, run), notices });
      const [wasExcluded] = await Promise.all([
        clock.sleep(MINUTE).then(() => isExcluded(cluster.nodes.get(name))),
        stack.repair(),
      ]);
      assert.ok(wasExcluded);
    }));

  it("do not put their Node's exclusion off under externalTrafficPolicy Cluster", () =>
    withoutChecker({}, async (world, spec) => {
      await deploy(world, "ingress", { replicas: 3, maxUnavailable: 1 });
      expose(world, "Cluster");
      const excluded = new Set();
      world.cluster.nodes.watchers.add(({ object }) => object.spec.unschedulable && excluded.add(isExcluded(object)));
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
      assert.deepEqual([...excluded], [true]);
    }));
});

describe("an upgrade in place beside a Node that someone else has cordoned", () => {
  async function upgradeBesideCordon(world, spec, minutes) {
    const [first, second] = world.cloud.all().map(({ name }) => name);
    await deployOn(world, first, "web", { replicas: 4 });
    const cordon = (unschedulable) => world.cluster.nodes.patch(second, { spec: { unschedulable } });
    cordon(true);
    if (minutes) world.clock.after(minutes * MINUTE, () => cordon(false));
    const fewest = watchFewest(world, "web");
    assertSucceeded(await world.stack.up({ ...spec, strategy: "inPlace", version: "1.34.3" }));
    return fewest();
  }

  it("waits for that Node's room if the cordon is lifted soon", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) =>
      assert.equal(await upgradeBesideCordon(world, spec, 5), 3),
    ));

  it("does not wait while a single replica is down", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      await deployOn(world, world.cloud.all()[0].name, "single", { replicas: 1 });
      assert.equal(await upgradeBesideCordon(world, spec, 5), 0);
    }));

  it("does not time out if the full Nodes are cordoned in turn", () =>
    withoutChecker({ traits: { room: 4 } }, async (world, spec) => {
      const { nodes } = world.cluster;
      await deploy(world, "web", { replicas: 12 });
      const goRound = when(
        () => hasCordon(world),
        () => {
          const others = nodes.all().filter(({ spec }) => !spec.unschedulable);
          for (const [turn, { metadata }] of [...others, ...others].entries())
            for (const unschedulable of [true, false])
              world.clock.after((turn + Number(!unschedulable)) * 6 * MINUTE, () =>
                nodes.patch(metadata.name, { spec: { unschedulable } }),
              );
        },
      );
      assertSucceeded(await world.stack.up({ ...spec, strategy: "inPlace", version: "1.34.3" }, goRound));
    }));

  it("goes on without it if the cordon lasts", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) =>
      assert.equal(await upgradeBesideCordon(world, spec), 0),
    ));
});

describe("a controller that takes each new Node to another version", () => {
  it("stops the rollout, which would never end", () =>
    withoutChecker({}, async (world, spec) => {
      const { cluster, clock, cloud, stack } = world;
      await deploy(world, "web", { replicas: 3, maxUnavailable: 1 });
      world.delays.podStart = [MINUTE, MINUTE];
      const seen = new Set(cloud.machines.keys());
      cluster.nodes.watchers.add(({ object: node }) => {
        const { name } = node.metadata;
        if (seen.has(name) || !isReady(node)) return;
        if (seen.add(name).size > 10) stack.runs.at(-1).kill();
        clock.after(
          45_000,
          () =>
            cluster.nodes.get(name) &&
            cluster.nodes.patch(name, { status: { nodeInfo: { kubeletVersion: "v1.33.5" } } }),
        );
      });
      const { error } = await stack.up({ ...spec, image: "second" });
      assert.match(error?.message ?? "it did not fail", /has changed its kubelet's version/);
    }));
});
