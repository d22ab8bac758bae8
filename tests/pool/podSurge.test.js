const assert = require("node:assert/strict");
const {
  Budgets,
  defineKind,
  Deployments,
  NetworkPolicies,
  Nodes,
  Pods,
  ReplicaSets,
  Services,
} = require("../../dist/kube/kinds");
const { displace, restoreDisplaced } = require("../../dist/lifecycle/drain/replaceFirst");
const { eventually } = require("../support/eventually");
const { drivePool } = require("./driver");
const { usePoolFixture } = require("./fixture");
const { addBudget, addWorkload, needing, untilReady, watchReady } = require("./pods");

const EndpointSlices = defineKind("discovery.k8s.io/v1", "EndpointSlice");
const isDisplaced = (pod) => !!pod?.metadata.labels["muster/displaced"];

describe("drain.podSurge and rollout.closeOldNodes, among the real controllers with the least RBAC", () => {
  const world = usePoolFixture();
  let pool, old;
  const named = (name) => ({ namespace: world.namespace, name });
  const addService = (name, selector) =>
    world.api.create(Services, { metadata: named(name), spec: { selector, ports: [{ port: 80 }] } });
  async function start(size) {
    pool = drivePool();
    old = (await pool.up(world.args({ size }))).map(({ name }) => name);
  }
  const roll = (args) => pool.up(world.args({ size: old.length, cloud: { image: "next" }, ...args }));

  it("keeps every pod Ready and in its Service under a PodDisruptionBudget that allows no disruption", async () => {
    await start(2);
    await addWorkload(world, "Deployment", "web", { replicas: 6 });
    await addBudget(world, "web", "web", { maxUnavailable: 0 });
    await addService("web", { app: "web" });
    const { namespace } = world;
    const [web, endpoints, expected, extra] = [await watchReady(world, "web"), [], new Set(), []];
    const serving = (slice) => slice.endpoints?.filter(({ conditions }) => conditions.ready) ?? [];
    await world.watch(EndpointSlices, (_, __, all) => endpoints.push(all.all().flatMap(serving).length), { namespace });
    await eventually("the Service has its endpoints", () => endpoints.at(-1) === 6);
    endpoints.length = 0;
    await world.watch(Budgets, (budget) => expected.add(budget.status.expectedPods), { namespace });
    const countExtra = (pods) => pods.all().filter((pod) => isDisplaced(pod) && !pod.metadata.deletionTimestamp).length;
    await world.watch(Pods, (_, __, pods) => extra.push(countExtra(pods)), { namespace });

    await roll({ drain: { podSurge: "25%" } });
    assert.deepEqual([web.least, Math.min(...endpoints), [...expected], Math.max(...extra)], [6, 6, [6], 2]);
    assert.equal(web.pods.size, 12);
    assert.equal((await world.api.get(Deployments, named("web"))).metadata.generation, 1);
  });

  it("evicts first, and says why, under a full ResourceQuota or a Service of one revision", async () => {
    await start(1);
    const [pod] = await addWorkload(world, "Deployment", "pinned");
    await addService("pinned", pod.metadata.labels);
    await addWorkload(world, "Deployment", "web", { replicas: 2, podSpec: needing("100m") });
    const quotas = defineKind("v1", "ResourceQuota");
    const spec = { hard: { pods: "2" }, scopes: ["NotBestEffort"] };
    await world.api.create(quotas, { metadata: named("full"), spec });
    await eventually("the quota is full", async () => (await world.api.get(quotas, named("full"))).status?.used);
    await roll({ drain: { podSurge: 1, timeout: "24s" } });
    assert.match(pool.output, /pinned are evicted before .* since Service pinned selects on pod-template-hash/);
    assert.match(pool.output, /web are evicted before .* since a replacement has no room\.\n.*exceeded quota/);
    await untilReady(world, "web", 2);
  });

  it("evicts first a pod that a NetworkPolicy selects or admits by its revision", async () => {
    await start(1);
    const selectorOf = async (name) => ({
      matchLabels: (await addWorkload(world, "Deployment", name))[0].metadata.labels,
    });
    const [guarded, admitted] = [await selectorOf("guarded"), await selectorOf("admitted")];
    await addWorkload(world, "Deployment", "web");
    const ingress = [{ from: [{ podSelector: admitted }, { podSelector: { matchLabels: { app: "web" } } }] }];
    await world.api.create(NetworkPolicies, { metadata: named("door"), spec: { podSelector: guarded, ingress } });
    await roll({ drain: { podSurge: 1 } });
    const evictedFirst = pool.output.matchAll(/(\w+) are evicted before .* NetworkPolicy \S+door selects on pod-/g);
    assert.deepEqual([...evictedFirst].map(([, app]) => app).sort(), ["admitted", "guarded"]);
  });

  it("leaves no stray pod when a Deployment is rolled out or deleted while its pod is displaced", async () => {
    await start(1);
    const { api, namespace } = world;
    const displaced = async (name) => {
      const [pod] = await addWorkload(world, "Deployment", name, { spec: { revisionHistoryLimit: 0 } });
      const replicaSet = await api.get(ReplicaSets, named(pod.metadata.ownerReferences[0].name));
      assert.ok(await displace(api, "owner", pod, replicaSet.metadata.ownerReferences[0]));
      await untilReady(world, name, 2);
    };
    await Promise.all([displaced("rolled"), displaced("deleted")]);
    await api.delete(Deployments, named("deleted"));
    await api.patch(Deployments, named("rolled"), { spec: { template: { metadata: { labels: { next: "yes" } } } } });
    await untilReady(world, "deleted", 0);
    await eventually("only the new ReplicaSet is left", async () => {
      const { items } = await api.list(ReplicaSets, { namespace });
      return items.length === 1 && items[0].metadata.labels.next;
    });
    assert.equal((await untilReady(world, "rolled", 2)).filter(isDisplaced).length, 1);
    await restoreDisplaced(api, "owner");
    assert.equal((await untilReady(world, "rolled", 1))[0].metadata.labels.next, "yes");
  });

  it("moves pods once although they prefer the old Nodes, which it closes", async () => {
    await start(3);
    for (const name of old) await world.api.patch(Nodes, { name }, { metadata: { labels: { liked: "yes" } } });
    // The pods tolerate the taint that only steers, so nothing but a closed Node keeps them away.
    const tolerations = [{ operator: "Exists", effect: "PreferNoSchedule" }];
    const preference = { matchExpressions: [{ key: "liked", operator: "Exists" }] };
    const affinity = {
      nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] },
    };
    await addWorkload(world, "Deployment", "web", { replicas: 6, podSpec: { tolerations, affinity } });
    const web = await watchReady(world, "web");
    await roll({ rollout: { closeOldNodes: true } });
    assert.equal(web.pods.size, 12);
    await world.assertNoMarks();
  });

  it("opens closed Nodes for a pod that fits nowhere else", async () => {
    await start(2);
    for (const name of old) await world.api.patch(Nodes, { name }, { metadata: { labels: { needed: "yes" } } });
    await addWorkload(world, "Deployment", "web", { replicas: 2, podSpec: { nodeSelector: { needed: "yes" } } });
    const closed = new Set();
    const isClosed = (node) =>
      node?.spec.taints?.some(({ key, effect }) => /^muster\/(?!joining)/.test(key) && effect === "NoSchedule");
    await world.watch(Nodes, (node) => isClosed(node) && closed.add(node.metadata.name));
    await assert.rejects(
      roll({ rollout: { closeOldNodes: true }, drain: { timeout: "6s" } }),
      /node affinity\/selector/,
    );
    assert.equal(closed.size, 2);
    // The first old Node could go only because its pod ran on the second, which the pods then cannot leave.
    assert.equal(world.names().filter((name) => old.includes(name)).length, 1);
    await world.assertNoMarks();
  });
});
