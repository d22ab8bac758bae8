const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const path = require("node:path");
const { promisify } = require("node:util");
const { defineKind, Nodes, Services } = require("../../dist/kube/kinds");
const { condaPrefix } = require("../../dist/providers/local/conda");
const { usePlanDirectory } = require("../cli/simulated");
const { eventually } = require("../support/eventually");
const { drivePool } = require("./driver");
const { usePoolFixture } = require("./fixture");
const { addPod, addWorkload, needing } = require("./pods");

describe("the costs that a plan names, on a real API server with the least RBAC", () => {
  const world = usePoolFixture();
  const takePlans = usePlanDirectory();
  let pool, names;
  beforeEach(async () => {
    pool = drivePool();
    names = (await pool.up(world.args())).map(({ name }) => name);
  });

  /** The harms of an upgrade, each with the apps of its pods. */
  async function harmsOf(change) {
    takePlans();
    await pool.preview(world.args({ version: "1.34.3", ...change }));
    const appOf = (pod) => pod.split("/")[1].split("-")[0];
    const [{ harms }] = takePlans();
    return Object.fromEntries(Object.entries(harms).map(([kind, pods]) => [kind, pods.map(appOf).sort()]));
  }

  it("has a workload whose template sets nodeName, and none that the scheduler placed", async () => {
    await addWorkload(world, "Deployment", "placed", { replicas: 2 });
    await addWorkload(world, "Deployment", "named", { replicas: 2, podSpec: { nodeName: names[0] } });
    assert.deepEqual(await harmsOf(), { pinned: ["named", "named"] });
  });

  it("has the pods that select a label set with kubectl, until the program has that label", async () => {
    const kubectl = `${await condaPrefix("kubernetes-client", "1.34.3")}/bin/kubectl`;
    const login = ["--kubeconfig", path.join(world.folder, "kubeconfig"), "--cache-dir", world.folder];
    await promisify(execFile)(kubectl, [...login, "label", "node", names[0], "disk=fast"]);
    const nodeSelectorTerms = [{ matchExpressions: [{ key: "disk", operator: "Exists" }] }];
    const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
    await addWorkload(world, "DaemonSet", "tuner", { podSpec: { affinity } });
    await addWorkload(world, "DaemonSet", "logs", {
      ready: 2,
      podSpec: { nodeSelector: { "muster/pool": pool.state.owner } },
    });
    await addWorkload(world, "Deployment", "db", { replicas: 2, podSpec: { nodeSelector: { disk: "fast" } } });
    assert.deepEqual(await harmsOf(), { daemonLeftOut: ["tuner"], noNode: ["db", "db"] });
    assert.deepEqual(await harmsOf({ labels: { disk: "fast" } }), {});
  });

  it("has a DaemonSet that selects a label which another tool has set", async () => {
    const labels = { disk: "fast", "feature.node.kubernetes.io/disk": "fast" };
    const request = { method: "PATCH", kind: Nodes, name: names[0], query: { fieldManager: "k9s" } };
    await world.api.send({ ...request, body: { metadata: { labels } } });
    for (const [name, key] of Object.entries({ tuner: "disk", found: "feature.node.kubernetes.io/disk" }))
      await addWorkload(world, "DaemonSet", name, { podSpec: { nodeSelector: { [key]: "fast" } } });
    assert.deepEqual(await harmsOf(), { daemonInDoubt: ["tuner"] });
    assert.deepEqual(await harmsOf({ labels: { disk: "fast" } }), {});
  });

  it("has the Services whose load balancer reaches the Nodes, until it is given time", async () => {
    const status = { loadBalancer: { ingress: [{ ip: "192.0.2.1" }] } };
    for (const [name, allocateLoadBalancerNodePorts] of Object.entries({ front: true, direct: false })) {
      const metadata = { name, namespace: world.namespace };
      const spec = { type: "LoadBalancer", ports: [{ port: 80 }], allocateLoadBalancerNodePorts };
      await world.api.create(Services, { metadata, spec });
      await world.api.send({ method: "PATCH", kind: Services, ...metadata, subresource: "status", body: { status } });
    }
    try {
      assert.deepEqual(await harmsOf(), { loadBalancer: ["front"] });
      assert.deepEqual(await harmsOf({ drain: { loadBalancerDelay: "30s" } }), {});
    } finally {
      await world.api.delete(Services, { name: "front", namespace: world.namespace });
    }
  });

  it("has a DaemonSet's hostPath data, but not the host's own files", async () => {
    const mounting = (...paths) => ({
      ready: 2,
      podSpec: { volumes: paths.map((path, index) => ({ name: `v${index}`, hostPath: { path } })) },
    });
    await addWorkload(
      world,
      "DaemonSet",
      "agent",
      mounting("/", "/var/run/agent", "/var/lib/kubelet/", "/lib/modules"),
    );
    await addWorkload(world, "DaemonSet", "store", mounting("/dev", "/var/lib/longhorn"));
    await addWorkload(world, "DaemonSet", "books", mounting("/library"));
    assert.deepEqual(await harmsOf(), { hostPath: ["books", "books", "store", "store"] });
    assert.deepEqual(await harmsOf({ rollout: { strategy: "inPlace" } }), {});
  });

  it("has the pods that may go down with their machine", async () => {
    const volumes = [{ name: "tmp", emptyDir: {} }];
    await addWorkload(world, "Deployment", "left", { annotations: { "muster/drain": "skip" }, podSpec: { volumes } });
    await addWorkload(world, "Deployment", "back", { replicas: 2, podSpec: { tolerations: [{ operator: "Exists" }] } });
    assert.deepEqual(await harmsOf(), {
      emptyDir: ["left"],
      singleReplica: ["left"],
      notDrained: ["back", "back", "left"],
    });
    assert.deepEqual((await harmsOf({ size: 0 })).noNode, ["back", "back", "left"]);
  });

  it("has an operator's pods until Muster may read its replicas", async () => {
    const [group, kind, plural] = ["example.com", "Queue", "queues"];
    const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
    await world.api.create(defineKind("apiextensions.k8s.io/v1", "CustomResourceDefinition"), {
      metadata: { name: `${plural}.${group}` },
      spec: {
        group,
        scope: "Namespaced",
        names: { kind, plural },
        versions: [{ name: "v1", served: true, storage: true, schema }],
      },
    });
    const [apiVersion, metadata] = [`${group}/v1`, { name: "mail", namespace: world.namespace }];
    const queue = await eventually("the kind is served", () =>
      world.api.create(defineKind(apiVersion, kind), { metadata, spec: { replicas: 2 } }).catch(() => false),
    );
    const ownerReferences = [{ apiVersion, kind, name: "mail", uid: queue.metadata.uid, controller: true }];
    for (const [index, node] of names.entries())
      await addPod(world, `mail-${index}`, node, { metadata: { ownerReferences } });
    assert.deepEqual(await harmsOf(), { unfollowed: ["mail", "mail"] });

    const rbac = (kind) => defineKind("rbac.authorization.k8s.io/v1", kind);
    await world.api.create(rbac("Role"), {
      metadata,
      rules: [{ apiGroups: [group], resources: [plural], verbs: ["get"] }],
    });
    await world.api.create(rbac("RoleBinding"), {
      metadata,
      roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "Role", name: "mail" },
      subjects: [{ kind: "ServiceAccount", name: "muster", namespace: "kube-system" }],
    });
    await eventually("no harm is left", async () => Object.keys(await harmsOf()).length === 0);
  });

  it("has the pods that wait for room where there is no surge", async () => {
    await addWorkload(world, "Deployment", "web", { replicas: 4, podSpec: needing("1500m") });
    assert.deepEqual(await harmsOf(), {});
    for (const rollout of [{ maxSurge: 0 }, { strategy: "inPlace" }, { strategy: "inPlace", maxSurge: 1 }]) {
      assert.deepEqual(await harmsOf({ rollout }), { awaitsRoom: ["web", "web"] });
    }
    assert.equal((await harmsOf({ rollout: { maxSurge: 0, maxUnavailable: 2 } })).awaitsRoom.length, 4);
    assert.deepEqual(await harmsOf({ size: 3, rollout: { maxSurge: 0 } }), {});
  });
});
