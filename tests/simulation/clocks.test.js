// Clocks that disagree with the API server's.
const assert = require("node:assert/strict");
const { assertNothingLeft, assertSucceeded } = require("./outcome.js");
const { MINUTE, withSlowPool } = require("./pools.js");
const { podsOf, reportRestarts } = require("./scriptedPods.js");
const { when } = require("./story/faults.js");
const { timestampOf } = require("./world/clock.js");
const { isHealthy } = require("./world/objects.js");

const options = { apps: { web: { replicas: 6 } }, minutes: { podStart: 0.2 }, health: { unhealthyAfter: "5m" } };

/** `aheadBy` gives the error of each answer's Date header, from its number. */
function upWithDates({ stack }, spec, aheadBy) {
  const up = stack.up(spec);
  const { surroundings } = stack.runs.at(-1);
  const open = surroundings.transport;
  surroundings.transport = () => {
    const real = open();
    let answers = 0;
    const request = (request, signal, onDate) =>
      real.request(request, signal, (date) => onDate(date + aheadBy(answers++)));
    return { ...real, request };
  };
  return up;
}

describe("a clock that is wrong", () => {
  for (const [whose, { skew, kubelet }] of Object.entries({
    "this computer's": { skew: -10 * MINUTE, kubelet: 0 },
    "a kubelet's": { skew: 0, kubelet: 60 * MINUTE },
  })) {
    it(`does not make pods with earlier restarts count as down, if it is ${whose}`, () =>
      withSlowPool(options, async (world, spec) => {
        reportRestarts(world, "web", 3, world.clock.now() + kubelet);
        await world.clock.sleep(5 * MINUTE);
        const { error } = await world.stack.up({ ...spec, image: "crashing" }, { skew });
        assert.match(error?.message ?? "it succeeded", /CrashLoopBackOff/);
        await world.clock.sleep(MINUTE);
        assert.equal(podsOf(world, "web").filter(isHealthy).length, 6);
      }));
  }

  it("does not keep a pod that restarted once on a new Node from counting as started", () =>
    withSlowPool(options, async (world, spec) => {
      const { pods } = world.cluster;
      const state = () => ({ running: { startedAt: timestampOf(world.clock.now() + 60 * MINUTE) } });
      pods.store.watchers.add(({ type, object: pod }) => {
        if (type === "DELETED" || !isHealthy(pod) || pod.status.containerStatuses[0].restartCount > 0) return;
        const containerStatuses = [{ name: "main", ready: true, restartCount: 1, state: state() }];
        pods.store.patch(pod.metadata.name, { status: { containerStatuses } });
      });
      assertSucceeded(await world.stack.up(spec));
    }));

  it("replaces no machine whose Node has been NotReady for a moment", () =>
    withSlowPool(options, async (world, spec) => {
      const [{ name }] = world.cloud.all();
      world.cluster.kubelets.setCondition(name, "Ready", "False");
      await world.clock.sleep(10_000);
      const { made } = await world.stack.up({ ...spec, image: "first" }, { skew: 10 * MINUTE });
      assert.equal(made.length, 0);
    }));

  it("lets no destroy miss a machine that another computer has just asked for", () =>
    withSlowPool({ ...options, apps: {}, minutes: { boot: 1 } }, async (world, spec) => {
      world.delays.listLag = [25_000, 25_000];
      const isAsked = () => world.cloud.all().length > 3;
      await world.stack.up(
        { ...spec, image: "first", size: 4 },
        when(isAsked, (run) => run.kill()),
      );
      assertSucceeded(await world.stack.destroy({ skew: MINUTE }));
      await world.clock.sleep(5 * MINUTE);
      assertNothingLeft(world);
    }));
});

for (const [source, every] of Object.entries({ "one of three API servers": 3, "a proxy": 1 })) {
  describe(`a wrong Date header from ${source}`, () => {
    const aheadBy = (ms) => (answer) => (answer % every === 0 ? ms : 0);

    it("replaces no machine whose Node has been NotReady for a moment", () =>
      withSlowPool(options, async (world, spec) => {
        const [{ name }] = world.cloud.all();
        world.cluster.kubelets.setCondition(name, "Ready", "False");
        await world.clock.sleep(10_000);
        await upWithDates(world, { ...spec, image: "first" }, aheadBy(6 * MINUTE));
        assert.ok(world.cloud.machines.has(name));
      }));

    it("makes no token that has expired already", () =>
      withSlowPool(options, async (world, spec) =>
        assertSucceeded(await upWithDates(world, spec, aheadBy(-60 * MINUTE))),
      ));
  });
}
