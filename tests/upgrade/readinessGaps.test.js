const assert = require("node:assert/strict");
const { forgetsReadiness } = require("../../dist/lifecycle/upgrade/readinessGaps");
const { assertSucceeded } = require("../simulation/outcome.js");
const { withPool } = require("../simulation/pools.js");

const APPS = { alone: { replicas: 1, maxUnavailable: 1 }, spread: { replicas: 3, maxUnavailable: 1 } };

const warningsFor = (version) =>
  withPool({ spec: { strategy: "inPlace" }, apps: APPS }, async ({ stack }, spec) => {
    const run = await stack.up({ ...spec, version });
    assertSucceeded(run);
    return run.warnings.join("\n");
  });

describe("the preview of an upgrade in place", () => {
  it("names the budgets whose Ready pods all sit on one node that is patched under them", async () => {
    assert.match(await warningsFor("1.33.5"), /on one node only: default\/alone on workers-\w+\. Spread them/);
  });

  it("has no such warning for a minor version, which drains", async () => {
    assert.equal(await warningsFor("1.34.3"), "");
  });

  it("trusts kubelets from 1.35 on to remember readiness", () => {
    assert.deepEqual(["1.34.9", "1.35.0", "1.36.1"].map(forgetsReadiness), [true, false, false]);
  });
});
