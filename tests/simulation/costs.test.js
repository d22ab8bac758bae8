const assert = require("node:assert/strict");
const { mock } = require("node:test");
const { assertSucceeded } = require("./outcome.js");
const { withPool } = require("./pools.js");
const { measureRollout } = require("./scale.js");
const { GRANTS } = require("./world/rbac.js");

const exactly = (times) => Object.fromEntries(Object.entries(times).map(([name, ms]) => [name, [ms, ms]]));

describe("what a rollout costs, by count", () => {
  let small, large;
  before(async () => {
    small = await measureRollout(20);
    large = await measureRollout(200);
  });

  for (const count of ["requests", "cloudCalls", "timers", "recordWrites"]) {
    it(`takes at most 1.2 times the ${count} a node at 200 nodes as at 20`, () => {
      assert.ok(large[count] / 200 <= (1.2 * small[count]) / 20, `${small[count]} at 20, ${large[count]} at 200`);
    });
  }

  it("makes at most 23 requests for a node with two pods", async () => {
    const { requests } = await measureRollout(20, "10%", GRANTS.current);
    assert.ok(requests <= 23 * 20, `${requests} requests`);
  });

  it("makes at most 25 under the released RBAC, where a Node leaves its load balancers in a write of its own", () => {
    assert.ok(small.requests <= 25 * 20, `${small.requests} requests`);
  });

  it("asks in vain no more often when 200 budgets wait than when 20 do", async () => {
    const refusalsWith = (count) => {
      const app = { replicas: 2, maxUnavailable: 1 };
      const apps = Object.fromEntries(Array.from({ length: count }, (_, index) => [`app${index}`, app]));
      return withPool({ spec: { size: 1 }, apps }, async ({ stack, cluster, delays }, spec) => {
        delays.podStart = [60_000, 60_000];
        const evict = mock.method(cluster.budgets, "evict");
        assertSucceeded(await stack.up({ ...spec, version: "1.34.3" }));
        return evict.mock.calls.filter(({ error }) => error).length;
      });
    };
    const [few, many] = [await refusalsWith(20), await refusalsWith(200)];
    assert.ok(few > 0 && many <= 1.2 * few, `${few} refusals with 20 budgets, ${many} with 200`);
  });

  it("opens one watch for each kind, and leaves no timer", () => {
    for (const { watches, openTimers } of [small, large]) {
      assert.deepEqual(watches.toSorted(), ["Node", "Pod", "PodDisruptionBudget", "VolumeAttachment"]);
      assert.equal(openTimers, 0);
    }
  });

  it("moves each pod once", () => {
    assert.deepEqual([small.podMoves, large.podMoves], [small.pods, large.pods]);
  });

  it("stores so little for a machine that 5,000 fit in etcd's 1 MiB and gRPC's 4 MiB", () => {
    assert.ok((large.recordBytes / 200) * 5000 < 2 ** 20, `${large.recordBytes} bytes`);
    // An update's request holds the state and the new inputs.
    assert.ok((large.stateBytes / 200) * 5000 < 2 * 2 ** 20, `${large.stateBytes} bytes`);
  });

  it("waits for nothing but machines and pods", () => {
    const times = { create: 1700, boot: 3100, ready: 130, podStart: 2030, podStop: 1010, delete: 770 };
    const delays = exactly({ api: 0, watch: 0, cloud: 0, controller: 0, ...times });
    const apps = { web: { replicas: 24, maxUnavailable: 1 } };
    return withPool({ spec: { size: 6 }, apps, delays }, async ({ stack, clock, cluster }, spec) => {
      const run = await stack.up({ ...spec, version: "1.34.3" });
      assertSucceeded(run);
      // A node's four pods leave one by one, each when the successor of the one before is Ready.
      const drain = 3 * times.podStart + times.podStop;
      const lastPod = times.podStart - times.podStop - times.delete;
      const node = times.create + times.boot + times.ready + drain + times.delete;
      assert.equal(clock.now() - run.startedAt, 6 * node + lastPod);
      assert.equal(cluster.workloads.apps.get("web").evictions, 24);
    });
  });
});
