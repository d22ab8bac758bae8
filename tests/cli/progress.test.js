const assert = require("node:assert/strict");
const { mock } = require("node:test");
const { addOldGroup } = require("../hosts/simulated.js");
const { assertSucceeded } = require("../simulation/outcome.js");
const { withPool } = require("../simulation/pools.js");
const { Run } = require("../simulation/world/run.js");

const NEWER = { version: "1.34.3" };

/** Each progress line of an `up`, with the versions of the cloud's machines at that moment. */
async function progressOf(world, spec) {
  const lines = [];
  const { operationOn } = Run.prototype;
  const spy = mock.method(Run.prototype, "operationOn", function (...args) {
    const operation = operationOn.apply(this, args);
    operation.log.progress = (text) => lines.push({ text, versions: world.cloud.all().map(({ version }) => version) });
    return operation;
  });
  const run = await world.stack.up(spec).finally(() => spy.mock.restore());
  assertSucceeded(run);
  const counts = [...new Set(lines.map(({ text }) => /^\d+\/\d+[^·]*/.exec(text)?.[0].trim()).filter(Boolean))];
  return { lines, counts, last: run.messages.at(-1) };
}

describe("a run's progress", () => {
  it("counts a machine as upgraded once the old one is gone, fits 80 columns, and ends with what was done", () =>
    withPool({ apps: { web: { replicas: 9, maxUnavailable: 1 } } }, async (world, spec) => {
      const { lines, counts, last } = await progressOf(world, { ...spec, ...NEWER });
      assert.deepEqual(counts, ["0/3 upgraded", "1/3 upgraded", "2/3 upgraded", "3/3 upgraded"]);
      for (const { text, versions } of lines) {
        assert.ok(text.length <= 80, text);
        assert.ok(!(parseInt(text) > 3 - versions.filter((version) => version === spec.version).length), text);
      }
      assert.ok(lines.some(({ text }) => text.endsWith("waiting on PDB default/web")));
      assert.ok(lines.some(({ text }) => text.endsWith("to stop: muster abort workers")));
      assert.match(
        last,
        /^Pool workers, after \w+: 3\/3 upgraded\n {2}created 3 machines: .*\n {2}deleted 3 machines: .*$/,
      );
    }));

  it("counts no machine whose drain has failed", () =>
    withPool({ spec: { size: 1 }, apps: { web: { replicas: 1, maxUnavailable: 0 } } }, async (world, spec) => {
      const { error, messages } = await world.stack.up({ ...spec, ...NEWER });
      assert.match(error.message, /failed at step "drain"/);
      assert.match(messages.join("\n"), /^Pool workers, after \w+: 0\/1 upgraded$/m);
    }));

  it("counts held-back machines apart, and as ready", () =>
    withPool({}, async (world, spec) => {
      const staged = { ...spec, ...NEWER, holdBack: 1 };
      assert.equal((await progressOf(world, staged)).counts.at(-1), "2/2 upgraded, 1 held back");
      assert.equal((await progressOf(world, { ...staged, size: 4 })).counts.at(-1), "4/4 ready, 1 held back");
    }));

  it("calls a shrink a removal, even of outdated machines", () =>
    withPool({}, async (world, spec) => {
      const staged = { ...spec, ...NEWER, holdBack: 2 };
      assertSucceeded(await world.stack.up(staged));
      const { counts } = await progressOf(world, { ...staged, size: 1, holdBack: 0 });
      assert.deepEqual([counts[0], counts.at(-1)], ["0/2 removed", "2/2 removed"]);
    }));

  it("counts the Nodes of a take-over once the pool is ready", () =>
    withPool({ alone: true, apps: {}, spec: { size: 0 } }, async (world, spec) => {
      addOldGroup(world, ["old-1", "old-2"]);
      await world.clock.sleep(5000);
      const { counts, last } = await progressOf(world, {
        ...spec,
        size: 1,
        inputs: { takeOver: { labels: { group: "old" } } },
      });
      assert.deepEqual([counts[0], counts.at(-1)], ["0/1 ready", "2/2 taken over"]);
      assert.match(last, /created 1 machine: .*\n {2}took over 2 machines: node\/old-1, node\/old-2$/);
    }));

  it("ends with the machines that were upgraded in place", () =>
    withPool({ spec: { strategy: "inPlace" } }, async (world, spec) => {
      assert.match(
        (await progressOf(world, { ...spec, ...NEWER })).last,
        /3\/3 upgraded\n {2}upgraded in place 3 machines: [^\n]*$/,
      );
    }));
});
