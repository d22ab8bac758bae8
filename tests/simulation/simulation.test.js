const assert = require("node:assert/strict");
const { availableParallelism } = require("node:os");
const { CHANGES } = require("./story/everyday.js");
const { simulate } = require("./story/index.js");
const { sweep } = require("./sweep.js");
const { FLAWED_IMAGES, HOSTILE_IMAGES } = require("./world/images.js");
const { Transcript } = require("./world/transcript.js");

const SEEDS = 500;
const EVERYDAY_SEEDS = 100;
/** Each must come up, or the seeds would prove less than they seem to. */
const HAPPENINGS = [
  ...["kill", "stop", "freeze", "frozen supervisor", "API outage", "expired watch", "no capacity", "harm in mid-run"],
  ...["lostApiReply", "apiThrottling", "throttling", "lostCloudReply", "cloudError", "lateFailure"],
  ...["401 on a request", "401 on a renewal", "second account", "copy", "empty list", "repeating list"],
  ...["silent", "broken", "blip", "notReady", "stopped", "vanished", "pressure", "nodeDeleted", "impaired"],
  ...["cordon", "uncordon in mid-drain", "muster/replace", "muster/maintenance", "cordon and stop", "scale"],
  ...["version", "size", "image", "region", "subnet", "limits", "credentials"].map((input) => `${input} change`),
  ...["taints change", "drift change", "workloads change", "forbidden change", "another region without a state"],
  ...["bad version", "neverJoins", ...FLAWED_IMAGES, ...HOSTILE_IMAGES],
  ...["plain", "killed at its end", "older state", "unreachable"].map((kind) => `hand-over, ${kind}`),
  ...["steering change", "closing window", "pause", "deferred", "aborted", "rolled back", "stopped by check"],
  ...["agent repaired", "agent resumed", "agent gaveWay", "scale-up", "scale-down", "left to the agent"],
  ...["monitoring downUntil", "monitoring failingUntil"],
  ...["hostile", "room", "data", "refusal"].map((cause) => `stopped by ${cause}`),
  ...["supervisor checked", "supervisor repaired", "supervisor heldOff", "rename succeeded", "rename failed"],
  ...["up", "up --replace", "repair", "destroy"].flatMap((run) => [`${run} succeeded`, `${run} killed`]),
];

describe("a pool in a simulated cloud and cluster", () => {
  it(`keeps the rules over ${SEEDS} seeds`, async () => {
    const seen = new Set();
    const failed = await sweep({ from: 1, seeds: SEEDS, jobs: availableParallelism(), seen });
    assert.equal(failed, 0, "scripts/simulate --replay SEED shows each of the seeds above");
    assert.deepEqual(new Set(HAPPENINGS).difference(seen), new Set());
  });

  it(`keeps an everyday cluster's workloads whole over ${EVERYDAY_SEEDS} seeds`, async () => {
    const seen = new Set();
    const failed = await sweep({ from: 1, seeds: EVERYDAY_SEEDS, jobs: availableParallelism(), everyday: true, seen });
    assert.equal(failed, 0, "scripts/simulate --everyday --replay SEED shows each of the seeds above");
    const changes = Object.keys(CHANGES).map((name) => `${name} change`);
    assert.deepEqual(new Set([...changes, "kill", "stop", "scale", "deleted pod"]).difference(seen), new Set());
  });

  describe("the digest of a seed", () => {
    const digestOf = async (seed, sabotage) => {
      const transcript = new Transcript();
      await simulate(seed, { transcript, sabotage });
      return transcript.digest();
    };

    it("is the same whenever the seed is replayed, and differs between seeds", async () => {
      const [first, second] = [[], []];
      for (const digests of [first, second]) for (let seed = 1; seed <= 10; seed++) digests.push(await digestOf(seed));
      assert.deepEqual(first, second);
      assert.equal(new Set(first).size, 10);
    });

    it("changes with an action, and not with the wording of a message", async () => {
      const change = (wanted, edit) => ({
        requests: (request) =>
          request.kind?.kind === wanted && request.body ? { ...request, body: { ...request.body, ...edit } } : request,
      });
      assert.equal(await digestOf(1, change("Event", { message: "other words" })), await digestOf(1));
      assert.notEqual(await digestOf(1, change("Node", { gracePeriodSeconds: 7 })), await digestOf(1));
    });
  });
});
