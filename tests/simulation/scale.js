const assert = require("node:assert/strict");
const { assertInOrder, assertSucceeded } = require("./outcome.js");
const { withPool } = require("./pools.js");
const { isPoolRecord } = require("./world/cluster.js");
const { GRANTS } = require("./world/rbac.js");

const REPLICAS = 10;

/** Replaces every machine of a pool that carries two pods a node, in apps with their own budgets, and counts. */
function measureRollout(size, maxSurge = "10%", grants = GRANTS.released) {
  const app = { replicas: REPLICAS, maxUnavailable: 1 };
  const apps = Object.fromEntries(Array.from({ length: (2 * size) / REPLICAS }, (_, index) => [`app${index}`, app]));
  const options = {
    spec: { size, maxSurge, joinTimeout: "15m" },
    apps,
    traits: { zones: ["a", "b", "c"], managed: true },
  };
  return withPool(options, async (world, before) => {
    const { cluster, stack, cloud, clock } = world;
    cluster.grants = grants;
    const spec = { ...before, version: "1.34.3" };
    const run = await stack.up(spec);
    assertSucceeded(run);
    assertInOrder(world, spec);
    assert.equal(cloud.made, 2 * size);
    const records = cluster
      .store("ConfigMap")
      .history.flatMap(({ object }) => (isPoolRecord(object) ? [JSON.stringify(object).length] : []));
    return {
      ...run.counts,
      pods: Object.keys(apps).length * REPLICAS,
      podMoves: [...cluster.workloads.apps.values()].reduce((sum, { evictions }) => sum + evictions, 0),
      recordBytes: Math.max(...records),
      recordWrites: records.length,
      stateBytes: JSON.stringify(stack.state).length,
      simulatedSeconds: Math.round((clock.now() - run.startedAt) / 1000),
    };
  });
}

module.exports = { measureRollout };
