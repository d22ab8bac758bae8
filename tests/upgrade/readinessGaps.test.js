const assert = require("node:assert/strict");
const { forgetsReadiness } = require("../../dist/lifecycle/upgrade/readinessGaps");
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
});
