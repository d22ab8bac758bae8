const assert = require("node:assert/strict");
const { assertInOrder, assertNothingLeft, assertSucceeded } = require("./outcome.js");
const { SPEC } = require("./pools.js");
const { World } = require("./world/index.js");

const LAGGING = { listLag: [20_000, 20_000] };
const START = { ...SPEC, size: 2 };

/** `made` is how many machines there have been once the next run has finished the work. */
const OPERATIONS = {
  "a first create": { first: true, delays: LAGGING, made: 2 },
  "a replacement": { change: { image: "second" }, made: 4 },
  "a move to another region": { change: { region: "south", size: 1 }, made: 3, delays: LAGGING, managed: true },
  "an upgrade in place": { spec: { strategy: "inPlace" }, change: { version: "1.34.3" }, made: 2 },
  "a hand-over": { replace: true, made: 2 },
  "a destroy": { destroy: true, made: 2 },
};

/**
 * Resolves to false if the run ended before that boundary.
 * @param {number} boundary
 * @param {string} how
 * @param {Record<string, any>} operation
 */
function interruptAt(boundary, how, { first, spec, change, replace, destroy, made, delays, managed }) {
  return new World(1, { delays, traits: { managed } }).play(async (world) => {
    const { stack, cluster, clock, cloud } = world;
    const wanted = { ...START, ...spec, ...change };
    cluster.addOutsider();
    if (!first) {
      assertSucceeded(await stack.up({ ...START, ...spec }));
      cluster.workloads.deploy("web", { replicas: 2, maxUnavailable: 1 });
      await clock.sleep(30_000);
    }
    const faults = { replace, at: new Map([[boundary, (run) => run[how]()]]) };
    const { boundaries } = await (destroy ? stack.destroy(faults) : stack.up(wanted, faults));
    if (destroy) {
      if (stack.state) assertSucceeded(await stack.destroy());
      assertNothingLeft(world);
    } else {
      assertSucceeded(await stack.up(wanted));
      assertInOrder(world, wanted);
    }
    assert.equal(cloud.made, made, "a machine was made once too often");
    return boundaries > boundary;
  });
}

describe("an interruption at every step boundary", () => {
  for (const [name, operation] of Object.entries(OPERATIONS)) {
    for (const how of ["kill", "stop"]) {
      it(`lets the next run finish ${name} after a ${how}`, async () => {
        const explain = (boundary) => (error) => assert.fail(`at boundary ${boundary}: ${error.message}`);
        let boundary = 0;
        while (await interruptAt(boundary, how, operation).catch(explain(boundary))) boundary++;
        assert.ok(boundary > 20, `only ${boundary} boundaries`);
      });
    }
  }
});
