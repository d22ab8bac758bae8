const assert = require("node:assert/strict");
const { requestEviction } = require("../../dist/lifecycle/drain/evictionApi");
const kinds = require("../../dist/kube/kinds");
const { eventually } = require("../support/eventually");
const { isReady } = require("../support/workload");
const { drivePool } = require("./driver");
const { usePoolFixture } = require("./fixture");
const { addBudget, addPod, addWorkload, untilReady } = require("./pods");

const { Budgets, Namespaces, Nodes, Pods, refOf, VolumeAttachments, VolumeClaims, Volumes } = kinds;
const EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers";

describe("a drain, on a real API server with the least RBAC", () => {
  const world = usePoolFixture();
  let pool, node;
  beforeEach(async () => {
    pool = drivePool();
    node = (await pool.up(world.args({ size: 1 })))[0].name;
  });
  const upgrade = (drain, signal) => pool.up(world.args({ size: 1, version: "1.34.3", drain }), signal);
  const untilOutput = (pattern) => eventually(`the output has ${pattern}`, () => pattern.test(pool.output));
  /** The pods that were told to stop while the old Node still existed. */
  async function watchEvictions() {
    const evicted = [];
    const isNew = (pod, previous) =>
      previous && !previous.metadata.deletionTimestamp && (!pod || pod.metadata.deletionTimestamp);
    const note = (pod, previous) =>
      isNew(pod, previous) && world.names().includes(node) && evicted.push(previous.metadata.labels.app);
    await world.watch(Pods, note, { namespace: world.namespace });
    return evicted;
  }

  it("excludes a Node from load balancers only once its local endpoints are evicted", async () => {
    const { api, namespace } = world;
    await addWorkload(world, "Deployment", "ingress");
    await addBudget(world, "ingress", "ingress", { minAvailable: 1 });
    const spec = {
      type: "LoadBalancer",
      externalTrafficPolicy: "Local",
      selector: { app: "ingress" },
      ports: [{ port: 80 }],
    };
    await api.create(kinds.Services, { metadata: { name: "ingress", namespace }, spec });
    let wasExcluded = false;
    await world.watch(
      Nodes,
      (seen) => (wasExcluded ||= seen?.metadata.name === node && EXCLUDED in seen.metadata.labels),
    );
    const run = upgrade();
    await untilOutput(/waiting on PDB/);
    assert.equal(wasExcluded, false);
    await api.delete(Budgets, { name: "ingress", namespace });
    await run;
    assert.equal(wasExcluded, true);
  });

  it("evicts, skips and waits for pods by their kind", async () => {
    await Promise.all([
      addWorkload(world, "DaemonSet", "daemon"),
      addWorkload(world, "Deployment", "scratch", { podSpec: { volumes: [{ name: "tmp", emptyDir: {} }] } }),
      addPod(world, "mirror", node, {
        metadata: { annotations: { "kubernetes.io/config.mirror": "x" } },
        spec: { automountServiceAccountToken: false },
      }),
      addPod(world, "skipped", node, { metadata: { annotations: { "muster/drain": "skip" } } }),
    ]);
    const finished = await addPod(world, "finished", node);
    const patient = await addPod(world, "patient", node, { metadata: { annotations: { "muster/drain": "wait" } } });
    await world.api.patch(Pods, refOf(finished), { status: { phase: "Failed" } }, "status");

    const evicted = await watchEvictions();
    const run = upgrade();
    await untilOutput(/waits on test-\d+\/patient: it has muster\/drain=wait/);
    // That status is shown from the start, while the other pods' evictions are still under way.
    await eventually("two pods are evicted", () => evicted.length >= 2);
    assert.deepEqual(evicted.sort(), ["finished", "scratch"]);
    await world.api.patch(Pods, refOf(patient), { status: { phase: "Succeeded" } }, "status");
    await run;
    assert.match(pool.output, /Evicting test-\d+\/scratch-.*: its emptyDir data is lost/);
    assert.deepEqual(evicted.filter((app) => app !== "patient").sort(), ["finished", "scratch"]);
  });

  it("moves nothing while an unmanaged pod blocks the Node, unless it may evict that", async () => {
    await addWorkload(world, "Deployment", "web");
    await addPod(world, "bare", node);
    const evicted = await watchEvictions();
    await assert.rejects(upgrade({ timeout: "1s" }), /test-\d+\/bare: it is unmanaged.*drain.evictUnmanaged/);
    assert.match(pool.output, /A drain would wait on:\n {2}test-\d+\/bare on workers-\w+: it is unmanaged/);
    assert.deepEqual(evicted, []);
    await upgrade({ evictUnmanaged: true });
    assert.deepEqual(
      (await world.pods()).map(({ metadata }) => metadata.labels.app),
      ["web"],
    );
  });

  it("names both budgets of a pod that has two, in preview and in the error", async () => {
    await addWorkload(world, "Deployment", "web");
    for (const name of ["first", "second"]) await addBudget(world, name, "web", { maxUnavailable: 1 });
    const both = /PodDisruptionBudgets test-\d+\/first and test-\d+\/second both select it/;
    await assert.rejects(upgrade({ timeout: "1s" }), both);
    assert.match(pool.output, both);
  });

  it("deletes what is left only with drain.force, and only at the deadline", async () => {
    await addWorkload(world, "Deployment", "web");
    await addBudget(world, "web", "web", { minAvailable: 1 });
    await upgrade({ timeout: "4s", force: true });
    assert.match(pool.output, /waiting on PDB[^]*drain.force deletes test-\d+\/web-/);
    assert.ok(!world.names().includes(node));
  });

  it("does not evict a StatefulSet's pod again when it returns under its name", async () => {
    const [first] = await addWorkload(world, "StatefulSet", "db");
    await addWorkload(world, "Deployment", "slow", { replicas: 3 });
    await addBudget(world, "slow", "slow", { maxUnavailable: 1 });
    const incarnations = new Set();
    await world.watch(Pods, (pod) => pod && incarnations.add(pod.metadata.uid), {
      namespace: world.namespace,
      labelSelector: "app=db",
    });
    await upgrade();
    const [second] = await untilReady(world, "db", 1);
    assert.equal(second.metadata.name, first.metadata.name);
    assert.deepEqual([...incarnations], [first.metadata.uid, second.metadata.uid]);

    // An eviction that comes late, for the first pod, must miss the second.
    assert.equal((await requestEviction(world.api, first)).outcome, "later");
    assert.equal((await world.api.get(Pods, refOf(second))).metadata.deletionTimestamp, undefined);
  });

  it("is not held up by a never-Ready pod outside the pool, or by a namespace that is being deleted", async () => {
    await addWorkload(world, "Deployment", "nowhere", { ready: 0, podSpec: { nodeSelector: { no: "such-node" } } });
    await addBudget(world, "nowhere", "nowhere", { minAvailable: 1 });
    const doomed = { api: world.api, namespace: `${world.namespace}-doomed` };
    await world.api.create(Namespaces, { metadata: { name: doomed.namespace } });
    await addWorkload(doomed, "Deployment", "web");
    await world.api.delete(Namespaces, { name: doomed.namespace });
    assert.deepEqual(
      (await upgrade()).map(({ version }) => version),
      ["1.34.3"],
    );
  });

  it("evicts a pod that keeps coming back last and once", async () => {
    const podSpec = { tolerations: [{ operator: "Exists" }], nodeSelector: { "kubernetes.io/hostname": node } };
    await addWorkload(world, "Deployment", "limpet", { podSpec });
    await addWorkload(world, "Deployment", "web");
    const evicted = await watchEvictions();
    await upgrade();
    assert.deepEqual(evicted, ["web", "limpet"]);
    assert.ok(!world.names().includes(node));
  });

  it("excludes the Node from load balancers first, and when stopped undoes its own marks and no one else's", async () => {
    await addWorkload(world, "Deployment", "web");
    await addBudget(world, "web", "web", { minAvailable: 1 });
    const stopAtBudget = async () => {
      const stop = new AbortController();
      pool.output = "";
      const run = upgrade({}, stop.signal);
      await untilOutput(/waiting on PDB/);
      const { metadata, spec } = await world.api.get(Nodes, { name: node });
      stop.abort(new Error("the user asked"));
      await assert.rejects(run, /Stopped, since the user asked/);
      return [metadata.labels[EXCLUDED], spec.unschedulable];
    };
    assert.deepEqual(await stopAtBudget(), ["true", true]);
    await world.assertNoMarks();

    await world.api.patch(
      Nodes,
      { name: node },
      { metadata: { labels: { [EXCLUDED]: "" } }, spec: { unschedulable: true } },
    );
    await stopAtBudget();
    const { metadata, spec } = await world.api.get(Nodes, { name: node });
    assert.deepEqual([metadata.labels[EXCLUDED], spec.unschedulable], ["", true]);
  });

  it("waits for volumes to detach, but not for those of pods that stay", async () => {
    for (const name of ["leaving", "staying"]) await attachVolume(name);
    const volumes = [{ name: "data", persistentVolumeClaim: { claimName: "staying" } }];
    await addPod(world, "keeper", node, { metadata: { annotations: { "muster/drain": "skip" } }, spec: { volumes } });
    const run = upgrade();
    await untilOutput(/waiting for 1 volume to detach/);
    assert.ok(world.names().includes(node));
    await world.api.delete(VolumeAttachments, { name: "leaving" });
    await run;
    assert.doesNotMatch(pool.output, /still attached/);
  });

  it("repairs a dead Node whose pod never stops and whose volume never detaches", async () => {
    const [stuck] = await addWorkload(world, "Deployment", "web");
    await attachVolume("stuck");
    await world.silence(node, "Unknown");
    const [machine] = await pool.up(world.args({ size: 1, drain: { volumeTimeout: "1h" } }));
    assert.deepEqual(world.names(), [machine.name]);
    assert.notEqual(machine.name, node);
    assert.notEqual((await untilReady(world, "web", 1))[0].metadata.uid, stuck.metadata.uid);
  });

  it("keeps to budgets when it deletes a pool while another has workers", async () => {
    await addWorkload(world, "Deployment", "web");
    await addBudget(world, "web", "web", { minAvailable: 1 });
    await drivePool("other").up(world.args({ size: 1 }));
    await pool.up(world.args({ size: 1, drain: { timeout: "1s" } }));
    await assert.rejects(
      pool.destroy(),
      /PodDisruptionBudget test-\d+\/web allows no disruption \(1 healthy, 1 needed\)/,
    );
    await world.assertNoMarks();
    await world.api.delete(Budgets, { namespace: world.namespace, name: "web" });
    await pool.destroy();
    assert.match(world.names().join(), /^other-\w+$/);
  });

  describe("with startReplacementFirst", () => {
    const drain = { startReplacementFirst: true };

    it("moves a single replica with no gap, and says why it cannot for Recreate or a single-writer volume", async () => {
      await attachVolume("single", false);
      await addWorkload(world, "Deployment", "recreate", { spec: { strategy: { type: "Recreate" } } });
      await addWorkload(world, "Deployment", "disk", {
        podSpec: { volumes: [{ name: "data", persistentVolumeClaim: { claimName: "single" } }] },
      });
      await addWorkload(world, "Deployment", "web");
      await addBudget(world, "web", "web", { minAvailable: 1 });
      const counts = [];
      const count = (pods) => pods.all().filter((pod) => isReady(pod) && !pod.metadata.deletionTimestamp).length;
      await world.watch(Pods, (_, __, pods) => counts.push(count(pods)), {
        namespace: world.namespace,
        labelSelector: "app=web",
      });
      await upgrade(drain);
      assert.equal(Math.min(...counts), 1);
      assert.match(pool.output, /recreate are evicted before their replacements start, since its strategy is Recreate/);
      assert.match(
        pool.output,
        /disk are evicted before their replacements start, since its volume single is ReadWriteOnce/,
      );
      assert.doesNotMatch(pool.output, /A drain would wait/);
    });

    it("hands the pod back to its ReplicaSet when the successor never starts", async () => {
      const [pod] = await addWorkload(world, "Deployment", "web", {
        podSpec: { nodeSelector: { "kubernetes.io/hostname": node } },
      });
      await assert.rejects(upgrade({ ...drain, timeout: "2s" }), /its replacement is not Ready yet/);
      const [left] = await eventually("one pod is left, with its controller", async () => {
        const pods = await world.pods();
        return pods.length === 1 && pods[0].metadata.ownerReferences[0].controller && pods;
      });
      assert.deepEqual([left.metadata.uid, left.metadata.labels], [pod.metadata.uid, pod.metadata.labels]);
    });
  });

  async function attachVolume(name, attached = true) {
    const { api, namespace } = world;
    const common = { accessModes: ["ReadWriteOnce"], storageClassName: "" };
    const csi = { driver: "test.example.com", volumeHandle: name };
    await api.create(Volumes, {
      metadata: { name },
      spec: { ...common, capacity: { storage: "1Gi" }, csi, claimRef: { namespace, name } },
    });
    await api.create(VolumeClaims, {
      metadata: { name, namespace },
      spec: { ...common, volumeName: name, resources: { requests: { storage: "1Gi" } } },
    });
    if (!attached) return;
    await api.create(VolumeAttachments, {
      metadata: { name },
      spec: { attacher: csi.driver, nodeName: node, source: { persistentVolumeName: name } },
    });
    await api.patch(VolumeAttachments, { name }, { status: { attached: true } }, "status");
  }
});
