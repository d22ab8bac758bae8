// Evictions that no drain paces.
const assert = require("node:assert/strict");
const { withPool } = require("./pools.js");
const { isHealthy } = require("./world/objects.js");

/** Plays a failing run in which `change` is applied to a crashing pod just as its first eviction arrives. */
function withLateChange(change, story) {
  let intercept = (request) => request;
  const sabotage = { requests: (request) => intercept(request) };
  return withPool({ alone: true, spec: { size: 1 }, apps: { api: { replicas: 1 } }, sabotage }, async (world, spec) => {
    const { pods, workloads } = world.cluster;
    /** @type {any} */
    let changed;
    intercept = (request) => {
      const pod = request.subresource === "eviction" && pods.get(request.name);
      if (pod && !changed && workloads.crashes(pod)) changed = pods.store.put(change(pod));
      return request;
    };
    const run = await world.stack.up({ ...spec, name: "renamed", image: "crashing" });
    assert.match(run.error.message, /CrashLoopBackOff/);
    assert.ok(changed);
    story(pods.get(changed.metadata.name));
  });
}

describe("a crashing pod that a failed rename sends back", () => {
  it("stays if it has just started", () => {
    const status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }], containerStatuses: [] };
    return withLateChange(
      (pod) => ({ ...pod, status }),
      (pod) => assert.ok(isHealthy(pod)),
    );
  });

  it("goes if it has only restarted again", () =>
    withLateChange(
      (pod) => ({ ...pod }),
      (pod) => assert.equal(pod, undefined),
    ));
});
