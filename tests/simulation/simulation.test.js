const assert = require("node:assert/strict");
const { simulate } = require("./story.js");

const SEEDS = 500;
/** Each must come up, or the seeds would prove less than they seem to. */
const HAPPENINGS = [
  ...["kill", "stop", "API outage", "expired watch", "no capacity", "bad template", "harm in mid-run"],
  ...["lostApiReply", "apiThrottling", "throttling", "lostCloudReply", "cloudError", "lateFailure"],
  ...["silent", "broken", "blip", "stopped", "vanished", "pressure", "nodeDeleted"],
  ...["version change", "size change", "image change", "region change", "nodes change"],
  ...["limits change", "credentials change"],
  ...["up", "up --replace", "repair", "destroy"].flatMap((run) => [`${run} succeeded`, `${run} killed`]),
];

async function firstFoul(options) {
  for (let seed = 1; seed <= SEEDS; seed++) {
    const foul = await simulate(seed, options).then(
      () => undefined,
      ({ message }) => message,
    );
    if (foul) return foul;
  }
  return "no seed found a fault";
}

describe("a pool in a simulated cloud and cluster", () => {
  it(`keeps the rules over ${SEEDS} seeds`, async () => {
    const seen = new Set();
    for (let seed = 1; seed <= SEEDS; seed++) {
      const world = await simulate(seed).catch((error) => assert.fail(`scripts/simulate --replay ${seed}\n${error}`));
      for (const happening of world.seen.keys()) seen.add(happening);
    }
    assert.deepEqual(new Set(HAPPENINGS).difference(seen), new Set());
  });

  it("tells the same story whenever a seed is replayed", async () => {
    const [first, second] = [[], []];
    for (const lines of [first, second]) await simulate(2, { print: (line) => lines.push(line) });
    // Bootstrap tokens never come from a seed.
    const steps = (lines) => lines.filter((line) => !line.includes("Secret"));
    assert.ok(first.length > 50);
    assert.deepEqual(steps(first), steps(second));
  });

  // The lifecycle is given a wider limit than the referee knows of.
  const broken = {
    maxSurge: [9, /^rule 7: \S+ makes \d+ machines/],
    maxUnavailable: [9, /^rule 7: taking \S+ leaves \d+ nodes/],
    maxUnhealthy: [9, /^rule 13: /],
    drain: [{ force: true, timeout: "1s" }, /^rule 10: /],
  };
  for (const [input, [value, foul]] of Object.entries(broken)) {
    it(`catches a lifecycle that oversteps ${input}`, async () => {
      assert.match(await firstFoul({ tamper: (spec) => ({ ...spec, [input]: value }) }), foul);
    });
  }
});
