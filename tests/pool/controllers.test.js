// What Muster expects of Kubernetes' controllers, in cases where the simulation only has them scripted.
const assert = require("node:assert/strict");
const kinds = require("../../dist/kube/kinds");
const { eventually } = require("../support/eventually");
const { isReady } = require("../support/workload");
const { drivePool } = require("./driver");
const { usePoolFixture } = require("./fixture");
const { addBudget, addWorkload, untilReady } = require("./pods");

const { Jobs, Namespaces, Pods, ReplicaSets, StatefulSets, VolumeClaims, Volumes } = kinds;

describe("pods that would not come back, under the real controllers", () => {
  const world = usePoolFixture();
  let pool;
  beforeEach(async () => {
    pool = drivePool();
    await pool.up(world.args({ size: 1 }));
  });

  const named = (name) => ({ namespace: world.namespace, name });
  const upgrade = (timeout = "3s") => pool.up(world.args({ size: 1, version: "1.34.3", drain: { timeout } }));
  const serving = async () =>
    (await world.pods()).filter((pod) => isReady(pod) && !pod.metadata.deletionTimestamp).map(kinds.nameOf);

  /** Running pods are left alone, and no new one is admitted. */
  async function enforcePodSecurity() {
    const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
    await world.api.patch(Namespaces, { name: world.namespace }, { metadata: { labels } });
    const probe = { metadata: named("probe"), spec: { containers: [{ name: "main", image: "x" }] } };
    await eventually("pods are refused", async () => {
      const isRefused = await world.api.create(Pods, probe).then(
        () => false,
        () => true,
      );
      await world.api.delete(Pods, named("probe"), { gracePeriodSeconds: 0 });
      return isRefused;
    });
  }

  it("takes only one of two StatefulSets down, although their PodDisruptionBudget forgets that one", async () => {
    for (const name of ["left", "right"]) await addWorkload(world, "StatefulSet", name);
    await addBudget(world, "both", "", { maxUnavailable: 1, selector: {} });
    await enforcePodSecurity();
    await assert.rejects(upgrade(), /PodDisruptionBudget \S+\/both does not count StatefulSet/);
    assert.equal((await serving()).length, 1);
  });

  it("keeps the pod that a stuck update has not reached", async () => {
    await addWorkload(world, "StatefulSet", "db", { replicas: 2 });
    await world.api.patch(StatefulSets, named("db"), {
      spec: { template: { spec: { nodeSelector: { no: "such" } } } },
    });
    await eventually("db-1 is Pending", async () => (await world.api.get(Pods, named("db-1")))?.spec.nodeSelector);
    await assert.rejects(upgrade(), /db-0: its StatefulSet would recreate it at revision db-\w+, at which \S+db-1/);
    assert.deepEqual(await serving(), ["db-0"]);
  });

  it("keeps a pod whose lower ordinal cannot be created", async () => {
    await addWorkload(world, "StatefulSet", "db", { replicas: 2 });
    await enforcePodSecurity();
    await world.api.delete(Pods, named("db-0"), { gracePeriodSeconds: 0 });
    await assert.rejects(upgrade(), /would not recreate it while \S+db-0 is missing/);
    assert.deepEqual(await serving(), ["db-1"]);
  });

  it("keeps the last pod of a ReplicaSet that can create none", async () => {
    const [first] = await addWorkload(world, "Deployment", "web", { replicas: 2 });
    await enforcePodSecurity();
    await world.api.delete(Pods, kinds.refOf(first), { gracePeriodSeconds: 0 });
    const replicaSet = named(first.metadata.ownerReferences[0].name);
    await eventually("it says so", async () => (await world.api.get(ReplicaSets, replicaSet)).status.conditions);
    await assert.rejects(upgrade(), /cannot create another: .*violates PodSecurity/);
    assert.equal((await serving()).length, 1);
  });

  it("keeps a pod that is all that holds its deleted claim", async () => {
    const common = { accessModes: ["ReadWriteOnce"], storageClassName: "" };
    const volume = { ...common, capacity: { storage: "1Gi" }, nfs: { server: "127.0.0.1", path: "/" } };
    const claim = { ...common, volumeName: world.namespace, resources: { requests: { storage: "1Gi" } } };
    await world.api.create(Volumes, { metadata: { name: world.namespace }, spec: volume });
    await world.api.create(VolumeClaims, { metadata: named("ledger"), spec: claim });
    const volumes = [{ name: "data", persistentVolumeClaim: { claimName: "ledger" } }];
    await addWorkload(world, "Deployment", "books", { podSpec: { volumes } });
    await world.api.delete(VolumeClaims, named("ledger"));
    await assert.rejects(upgrade(), /PersistentVolumeClaim \S+\/ledger is being deleted/);
    assert.ok(await world.api.get(VolumeClaims, named("ledger")));
  });

  it("keeps the old machine when a Job gives up on the new one", async () => {
    // The simulated kubelet would complete the Job's pods, so this test plays it.
    const manual = { size: 1, cloud: { image: "no-runtime" }, drain: { timeout: "25s" } };
    const old = (await pool.up(world.args(manual)))[0].name;
    const running = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
    const playKubelet = async (pod) => {
      const report = (status) => world.api.patch(Pods, kinds.refOf(pod), { status }, "status");
      const crashed = { phase: "Failed", message: "no GPU driver" };
      if (pod.status.phase === "Pending") await report(pod.spec.nodeName === old ? running : crashed);
      if (!pod.metadata.deletionTimestamp) return;
      await report({ phase: "Failed" });
      await world.api.delete(Pods, kinds.refOf(pod), { gracePeriodSeconds: 0 });
    };
    await world.watch(Pods, (pod) => pod?.spec.nodeName && playKubelet(pod).catch(() => {}), {
      namespace: world.namespace,
    });
    const spec = { restartPolicy: "Never", containers: [{ name: "main", image: "x" }] };
    const template = { metadata: { labels: { app: "train" } }, spec };
    const rules = [{ action: "Ignore", onPodConditions: [{ type: "DisruptionTarget", status: "True" }] }];
    await world.api.create(Jobs, {
      metadata: named("train"),
      spec: { backoffLimit: 0, podFailurePolicy: { rules }, template },
    });
    await untilReady(world, "train", 1);

    await assert.rejects(pool.up(world.args({ ...manual, version: "1.34.3" })), /Job \S+\/train: .*no GPU driver/);
    assert.deepEqual(world.names(), [old]);
    assert.ok((await world.api.get(Jobs, named("train"))).status.conditions.some(({ type }) => type === "Failed"));
  });
});
