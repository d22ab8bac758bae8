const assert = require("node:assert/strict");
const { servicesAtRisk } = require("../../dist/lifecycle/machine/upgrade");
const { confinedTo, forgetsReadiness } = require("../../dist/lifecycle/upgrade/readinessGaps");
const { assertSucceeded } = require("../simulation/outcome.js");
const { withPool } = require("../simulation/pools.js");

/** Resolves to how many pods were evicted. */
const patchWith = (app, options = {}) =>
  withPool({ spec: { strategy: "inPlace" }, apps: { web: app }, ...options }, async ({ stack, cluster }, spec) => {
    const run = await stack.up({ ...spec, version: "1.33.5" });
    assertSucceeded(run);
    return cluster.workloads.apps.get("web").evictions;
  });

describe("a patch in place", () => {
  it("drains a Node that has every Ready pod of a workload, where Services cannot be read", async () => {
    assert.ok((await patchWith({ replicas: 1 })) > 0);
  });

  it("evicts nothing where other Nodes have Ready pods too", async () => {
    assert.equal(await patchWith({ replicas: 3, maxUnavailable: 1 }, { alone: true }), 0);
  });

  it("trusts kubelets from 1.35 on to remember readiness", () => {
    assert.deepEqual(["1.34.9", "1.35.0", "1.36.1"].map(forgetsReadiness), [true, false, false]);
  });

  it("expects RKE2 to take every pod out of its Service, at any version and without a probe", async () => {
    const status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
    const nodes = new Map(["a", "b"].map((name) => [name, { metadata: { name }, status }]));
    const ownerReferences = [{ apiVersion: "apps/v1", kind: "StatefulSet", name: "web", uid: "1", controller: true }];
    const metadata = { namespace: "default", name: "web", labels: { app: "web" }, ownerReferences };
    const service = { metadata, spec: { selector: metadata.labels } };
    async function exposedBy(join, version, podNodes) {
      const pods = podNodes.map((nodeName) => ({ metadata, spec: { nodeName, containers: [{}] }, status }));
      const podsOn = (name) => pods.filter(({ spec }) => spec.nodeName === name);
      const state = {
        nodes: { get: (name) => nodes.get(name), all: () => [...nodes.values()] },
        workloads: async () => ({ podsOn, pods: { all: () => pods } }),
      };
      const services = { api: { list: async () => ({ items: [service] }) } };
      return confinedTo(await servicesAtRisk({ config: { spec: { join, version } }, services, state }, "a"), ["a"]);
    }
    for (const version of ["1.34.3", "1.35.1"]) {
      assert.deepEqual(await exposedBy({ rke2: {} }, version, ["a"]), ["Service default/web"]);
      assert.deepEqual(await exposedBy({ rke2: {} }, version, ["a", "b"]), []);
      assert.deepEqual(await exposedBy({ k3s: {} }, version, ["a"]), []);
    }
  });
});
