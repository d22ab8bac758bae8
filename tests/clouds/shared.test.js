const assert = require("node:assert/strict");
const { consoleTail } = require("../../dist/providers/cloud/console");
const { once } = require("node:events");
const http = require("node:http");
const fc = require("fast-check");
const { ProviderError } = require("../../dist/providers/builtIn");
const { expandPlacements } = require("../../dist/providers/cloud/placements");
const { scrub } = require("../../dist/providers/cloud/scrub");
const { lazily } = require("../../dist/support/concurrency");
const { identityOf, roomForUserTags, tagsForNewMachine, tagUpdate } = require("../../dist/providers/cloud/tags");
const { memoisedWait, pollUntil } = require("../../dist/providers/cloud/waiting");
const { restrictSockets } = require("./socketGuard");

const identity = { name: "workers-x7k2q", owner: "0123456789abcdef", revision: "0123456789" };
const never = new AbortController().signal;

describe("cloud tags", () => {
  const rules = { maxValueLength: 63 };
  const tagsNamed = (prefix, maxKeys) =>
    fc.dictionary(
      fc.nat(70).map((number) => prefix + number),
      fc.constantFrom("", "a", "b"),
      { maxKeys, size: "max" },
    );

  it("keeps the format that running machines carry", () => {
    assert.deepEqual(tagsForNewMachine(identity, { team: "web" }, rules), {
      team: "web",
      "muster-format": "1",
      "muster-keys-0": "uh70m83",
      "muster-name": "workers-x7k2q",
      "muster-owner": "0123456789abcdef",
      "muster-revision": "0123456789",
    });
  });

  it("recognises only its owner's machines, and refuses a newer format", () => {
    const tags = tagsForNewMachine(identity, {}, rules);
    assert.deepEqual(identityOf(tags, identity.owner), identity);
    assert.equal(identityOf(tags, "another"), undefined);
    assert.equal(identityOf(undefined, identity.owner), undefined);
    assert.throws(() => identityOf({ ...tags, "muster-format": "2" }, identity.owner), /newer version/);
  });

  it("turns any user tags into any others within the limit, and leaves other people's", () => {
    const room = roomForUserTags(64, rules);
    const property = fc.property(tagsNamed("u", room), tagsNamed("u", room), tagsNamed("o", 5), (from, to, others) => {
      const current = { ...tagsForNewMachine(identity, from, rules), ...others };
      const wanted = tagsForNewMachine(identity, to, rules);
      const { set, remove, result } = tagUpdate(current, to, rules) ?? { set: {}, remove: [], result: current };
      const patched = Object.fromEntries(Object.entries({ ...current, ...set }).filter(([k]) => !remove.includes(k)));
      assert.deepEqual(result, { ...wanted, ...others });
      assert.deepEqual(patched, result);
      assert.equal(tagUpdate(result, to, rules), undefined);
      assert.ok(Object.keys(wanted).length <= 64);
      assert.ok(Object.values(wanted).every((value) => /^[a-z0-9-]{0,63}$/.test(value)));
    });
    fc.assert(property, { seed: 1 });
  });

  it("treats keys as the same where the cloud ignores case", () => {
    const azure = { maxValueLength: 256, ignoreCase: true };
    const current = tagsForNewMachine(identity, { Team: "web" }, azure);
    assert.equal(tagUpdate(current, { team: "web" }, azure), undefined);
    assert.deepEqual(
      tagUpdate(current, { team: "db" }, azure).result,
      tagsForNewMachine(identity, { team: "db" }, azure),
    );
  });
});

describe("cloud placements", () => {
  it("tries every zone of a size, then the next size, then on-demand", () => {
    const placements = expandPlacements({ zones: ["a", "b", "a"], sizes: ["S", "L"], spot: true });
    const names = placements.map(({ zone, size, spot }) => `${zone}${size}${spot ? "!" : ""}`);
    assert.deepEqual(names, ["aS!", "bS!", "aL!", "bL!", "aS", "bS", "aL", "bL"]);
  });

  it("leaves out what was not chosen", () => {
    assert.deepEqual(expandPlacements({ sizes: ["S"] }), [{ size: "S", spot: false }]);
    assert.deepEqual(expandPlacements({ zones: [], spot: true, onDemandFallback: false }), [{ spot: true }]);
  });
});

describe("scrubbing a cloud's message", () => {
  const token = "abcdef.0123456789abcdef";
  const userData = `#cloud-config\nruncmd:\n- echo "registry password hunter2"\n- kubeadm join --token ${token}\n`;
  const base64 = Buffer.from(userData).toString("base64");
  const quotes = {
    whole: userData,
    "as JSON": JSON.stringify(userData).slice(1, -1),
    "as base64": base64,
    "as base64, cut short": base64.slice(0, 100),
    "by one line": '- echo "registry password hunter2"',
    "by its token": token,
  };
  for (const [how, quote] of Object.entries(quotes)) {
    it(`hides user data quoted ${how}`, () => {
      assert.equal(scrub(`Bad value '${quote}'`, { userData, token }), "Bad value '[hidden]'");
    });
  }

  it("hides tokens and credentials without a request, and keeps resource ids", () => {
    assert.equal(
      scrub(`${token}, Bearer ey.${"x".repeat(20)}, s3cret`, undefined, ["s3cret"]),
      "[hidden], Bearer [hidden], [hidden]",
    );
    const id = "/subscriptions/0000-00/resourceGroups/production/providers/Microsoft.Compute/virtualMachines/workers";
    assert.equal(scrub(id, { userData, token }), id);
  });
});

describe("waiting for a cloud", () => {
  const pace = { firstMs: 1, longestMs: 2 };
  const script = (steps) => async () => {
    const step = steps.shift();
    if (step instanceof Error) throw step;
    return step;
  };

  it("polls through throttling, and stops at any other error", async () => {
    assert.equal(
      await pollUntil(script([undefined, new ProviderError("slow", "Throttled"), false]), pace, never),
      false,
    );
    await assert.rejects(pollUntil(script([new ProviderError("denied", "Auth"), true]), pace, never), /denied/);
  });

  it("rejects with the reason of an abort", async () => {
    const controller = new AbortController();
    const polling = pollUntil(script([]), { firstMs: 60_000, longestMs: 60_000 }, controller.signal);
    setImmediate(() => controller.abort(new Error("stopped")));
    await assert.rejects(polling, /^Error: stopped$/);
  });

  it("remembers a verdict, but not a passing fault", async () => {
    const succeeding = memoisedWait(script([new Error("reset"), identity]));
    await assert.rejects(succeeding(never), /reset/);
    assert.deepEqual([await succeeding(never), await succeeding(never)], [identity, identity]);
    const failing = memoisedWait(script([new ProviderError("full", "NoCapacity"), identity]));
    await assert.rejects(failing(never), /full/);
    await assert.rejects(failing(never), /full/);
  });

  it("tries a failed load again, and keeps one that worked", async () => {
    const names = ["@muster-test/absent", "node:os"];
    const sdk = lazily(() => import(names.shift()));
    await assert.rejects(sdk(), { code: "ERR_MODULE_NOT_FOUND" });
    assert.equal(await sdk(), await sdk());
  });
});

describe("the socket guard of these tests", () => {
  it("lets through only the servers it was given", async () => {
    const servers = [0, 1].map(() => http.createServer((_, response) => response.end("ok")).listen(0, "127.0.0.1"));
    await Promise.all(servers.map((server) => once(server, "listening")));
    const [allowed, other] = servers.map((server) => `http://127.0.0.1:${server.address().port}`);
    const guard = restrictSockets(() => [allowed]);
    try {
      assert.equal(await (await fetch(allowed)).text(), "ok");
      await assert.rejects(fetch(other));
      await assert.rejects(once(http.get(other), "response"), /may not connect/);
      assert.deepEqual(guard.refused, [new URL(other).host, new URL(other).host]);
    } finally {
      guard.release();
      for (const server of servers) server.close().closeAllConnections();
    }
  });
});

describe("a boot console", () => {
  it("ends with the failed step, and not with the SSH keys that cloud-init prints after it", () => {
    const failure = "[   41.2] cloud-init[912]: muster: step kubernetes failed";
    const after = [
      "ci-info: no authorized SSH keys fingerprints found for user ubuntu.",
      `<14>Jan  5 10:00:00 cloud-init: ${"#".repeat(61)}`,
      "<14>Jan  5 10:00:00 cloud-init: -----BEGIN SSH HOST KEY FINGERPRINTS-----",
      `<14>Jan  5 10:00:00 cloud-init: 256 SHA256:${"a".repeat(43)} root@workers (ED25519)`,
      "-----BEGIN SSH HOST KEY KEYS-----",
      "ecdsa-sha2-nistp256 AAAAE2VjZHNh root@workers",
      "ssh-ed25519 AAAAC3NzaC1l root@workers",
      "-----END SSH HOST KEY KEYS-----",
    ];
    assert.equal(consoleTail([failure, ...after].join("\r\n")), failure);
  });
});
