const assert = require("node:assert/strict");
const { withPool } = require("./pools.js");
const { isHealthy } = require("./world/objects.js");

const Pods = { apiVersion: "v1", kind: "Pod", plural: "pods" };
const Volumes = { apiVersion: "v1", kind: "PersistentVolume", plural: "persistentvolumes" };
const Leases = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", plural: "leases" };

describe("the simulated cluster", () => {
  it("refuses what the released rbac.yaml does not grant", () =>
    withPool({}, async ({ cluster }) => {
      assert.throws(() => cluster.serve({ method: "GET", kind: Volumes }), { status: 403 });
      assert.throws(() => cluster.serve({ method: "GET", kind: Volumes, name: "absent" }), { status: 404 });
      assert.throws(() => cluster.serve({ method: "GET", kind: Leases, namespace: "kube-node-lease" }), {
        status: 403,
      });
      assert.deepEqual(cluster.serve({ method: "GET", kind: Leases, namespace: "kube-system" }).items, []);
    }));

  it("leaves Pending the pods that do not fit, and selects them by an empty Node name", () =>
    withPool({ alone: true, traits: { room: 1 }, apps: { web: { replicas: 5 } } }, async ({ cluster }) => {
      const { items } = cluster.serve({ method: "GET", kind: Pods, query: { fieldSelector: "spec.nodeName=" } });
      const messages = items.map(({ status }) => status.conditions[0].message);
      assert.deepEqual(messages, Array(2).fill("0/3 nodes are available: 3 Insufficient cpu."));
    }));

  it("keeps a StatefulSet's pod on a silent Node until that Node is gone", () => {
    const apps = { db: { kind: "StatefulSet", replicas: 3 }, web: { replicas: 3 } };
    return withPool({ apps }, async ({ cluster, cloud, clock }) => {
      const ready = (app) =>
        cluster.pods.store.all().filter((pod) => pod.metadata.labels.app === app && isHealthy(pod));
      const [dead] = cloud.all();
      cloud.harm(dead, "silent");
      await clock.sleep(600_000);
      assert.deepEqual([ready("web").length, ready("db").length], [3, 2]);
      cluster.nodes.remove(dead.name);
      await clock.sleep(90_000);
      assert.equal(ready("db").length, 3);
    });
  });
});
