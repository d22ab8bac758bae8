// What real workloads do and the simulated ones do not. Each story scripts it.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { excuse, withPool } = require("./pools.js");
const { KubeError } = require("./product.js");
const { CRASHED, isOnNewImage, onStartOnNewImage, podsOf, setUnready } = require("./scriptedPods.js");
const { isHealthy } = require("./world/objects.js");

describe("a workload that fails once another has moved to the new machines", () => {
  /** The pod that moves first is the database, and `client` runs on another old Node. */
  function withCutOffClient(container, story) {
    const apps = { a: { replicas: 1 }, b: { replicas: 1 } };
    return withPool({ alone: true, apps, spec: { size: 2, joinTimeout: "10m" } }, async (world, spec) => {
      const { workloads } = world.cluster;
      excuse(world, "the promise", "rule 18");
      world.delays.boot = [90_000, 90_000];
      let client;
      onStartOnNewImage(world, (pod) => {
        if (client) return;
        client = pod.metadata.labels.app === "a" ? "b" : "a";
        workloads.crashes = (other) => other.metadata.labels.app === client;
        world.clock.after(10_000, () => setUnready(world, podsOf(world, client)[0], container));
      });
      const run = await world.stack.up({ ...spec, image: "second" });
      await story(run, client, world, { ...spec, image: "second" });
    });
  }

  it("stops the run, however long ago its probe began to fail", () =>
    withCutOffClient(undefined, (run, client, { cloud }) => {
      assert.match(run.error?.message ?? "it succeeded", new RegExp(`Deployment default/${client}: .* not Ready`));
      assert.ok(cloud.all().some(({ image }) => image === "first"));
    }));

  it("counts as down by itself in the next run, if it has not come back", () =>
    withCutOffClient(undefined, async (run, client, { stack }, spec) => {
      assert.ok(run.error);
      assertSucceeded(await stack.up(spec));
    }));

  it("is named if it crashes, which may be its own doing", () =>
    withCutOffClient(CRASHED, (run, client) => {
      assertSucceeded(run);
      assert.match(run.warnings.join(), new RegExp(`have none now: Deployment default/${client}\\.`));
    }));
});

describe("a Deployment with minReadySeconds", () => {
  const withQueueWorker = (story) =>
    withPool({ alone: true, spec: { size: 1 }, apps: { worker: { replicas: 2 } } }, async (world, spec) => {
      world.cluster.store("Deployment").patch("worker", { spec: { minReadySeconds: 40 } });
      await story(world, { ...spec, image: "second" });
    });

  it("is asked for it again if the first read fails", () =>
    withQueueWorker(async (world, spec) => {
      let failures = 0;
      world.sabotage.requests = (request) => {
        if (request.kind?.kind === "Deployment" && failures++ === 0) throw new KubeError(400, "a proxy's error page");
        return request;
      };
      const { evictions } = await world.stack.up(spec);
      assert.ok(failures > 0 && evictions[1].at - evictions[0].at >= 40_000);
    }));

  it("keeps the old machine if its pods crash before that time is up", () =>
    withQueueWorker(async (world, spec) => {
      const { cloud, cluster, clock, stack } = world;
      const [old] = cloud.all();
      onStartOnNewImage(world, (pod) => clock.after(20_000, () => setUnready(world, pod, CRASHED)));
      const { error, evictions } = await stack.up(spec);
      assert.match(error?.message ?? "it succeeded", /CrashLoopBackOff/);
      assert.equal(evictions.filter(({ machine }) => machine === old).length, 1);
      await clock.sleep(30_000);
      assert.equal(cluster.pods.on(old.name).filter(isHealthy).length, 2);
    }));

  it("keeps it in a retry that finds the new pod Ready", () =>
    withQueueWorker(async (world, spec) => {
      const { cloud, clock, stack } = world;
      const [old] = cloud.all();
      onStartOnNewImage(world, (pod) => {
        clock.after(1000, () => stack.runs.length === 2 && stack.runs[1].stop());
        clock.after(20_000, () => setUnready(world, pod, CRASHED));
      });
      await stack.up(spec);
      // The checker knows of no scripted crash, and so of no reason to withdraw the canary.
      excuse(world, "rule 1");
      assert.match((await stack.up(spec)).error?.message ?? "it succeeded", /CrashLoopBackOff/);
      assert.deepEqual([...cloud.machines.keys()], [old.name]);
      assert.equal(podsOf(world, "worker").filter(isHealthy).length, 2);
    }));

  it("holds the evictions of a rename back only once", () =>
    withPool(
      { alone: true, spec: { size: 1 }, apps: { web: { replicas: 6, maxUnavailable: 1 } } },
      async (world, spec) => {
        world.cluster.store("Deployment").patch("web", { spec: { minReadySeconds: 30 } });
        const { evictions } = await world.stack.up({ ...spec, name: "renamed" });
        const pauses = evictions.slice(1).map(({ at }, index) => at - evictions[index].at >= 30_000);
        assert.deepEqual(pauses, [true, false, false, false, false]);
      },
    ));

  it("holds them back although other replicas have moved to old Nodes", () =>
    withPool(
      { alone: true, spec: { maxSurge: 0 }, apps: { web: { replicas: 12, maxUnavailable: 1 } } },
      async (world, spec) => {
        world.cluster.store("Deployment").patch("web", { spec: { minReadySeconds: 40 } });
        await world.clock.sleep(60_000);
        const starts = [];
        onStartOnNewImage(world, () => starts.push(world.clock.now()));
        assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
        assert.ok(starts[2] - starts[0] >= 40_000);
      },
    ));

  it("lets it go otherwise", () => withQueueWorker(async ({ stack }, spec) => assertSucceeded(await stack.up(spec))));
});

describe("drains that queue on one PodDisruptionBudget", () => {
  const options = { alone: true, apps: { web: { replicas: 6, maxUnavailable: 1 } }, spec: { maxSurge: "100%" } };

  it("go on past drain.timeout for as long as pods move", () =>
    withPool(options, async (world, spec) => {
      world.delays.podStart = [30_000, 30_000];
      assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
    }));
});

describe("a pod whose readiness gate stays closed on the new machines", () => {
  it("has the kubelet's words quoted", () =>
    withPool({ alone: true, spec: { size: 1 }, apps: { web: { replicas: 2 } } }, async (world, spec) => {
      const gate = { reason: "ReadinessGatesNotReady", message: 'readiness gate "example.com/target" is not "True"' };
      const { store } = world.cluster.pods;
      const put = store.put.bind(store);
      store.put = (pod) => {
        if (!isHealthy(pod) || !isOnNewImage(world, pod)) return put(pod);
        const conditions = [pod.status.conditions[0], { type: "Ready", status: "False", ...gate }];
        return put({ ...pod, status: { ...pod.status, conditions } });
      };
      const { error } = await world.stack.up({ ...spec, image: "second" });
      assert.match(error.message, /readiness gate "example.com\/target"/);
    }));
});

describe("a finished pod whose finalizer nobody removes", () => {
  it("does not keep its machine", () => {
    const apps = { job: { kind: "Job", replicas: 1, runsForMs: 1000 } };
    return withPool({ alone: true, spec: { size: 1 }, apps }, async ({ cluster: { pods }, clock, stack }, spec) => {
      await clock.sleep(10_000);
      const [{ metadata, status }] = pods.store.all();
      assert.equal(status.phase, "Succeeded");
      pods.remove = () => void pods.store.patch(metadata.name, { metadata: { deletionTimestamp: clock.timestamp } });
      assertSucceeded(await stack.up({ ...spec, image: "second" }));
    });
  });
});
