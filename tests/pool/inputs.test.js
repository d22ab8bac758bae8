const assert = require("node:assert/strict");
const { z } = require("zod");
const { checkInputs, parseInputs, UNKNOWN } = require("../../dist/inputs/parse");
const { judgePod } = require("../../dist/lifecycle/drain/podRules");
const { newMachineName } = require("../../dist/lifecycle/machine/provision");
const { machineInputs, nodePoolInputs } = require("../../dist/resources/pool/inputs");

const base = { size: 3, version: "1.34.3", machine: { local: {} } };

describe("a pool's inputs", () => {
  it("accepts ordinary spellings, and applies the defaults", () => {
    const spec = parseInputs(nodePoolInputs, {
      ...base,
      size: " 3",
      version: "v1.34",
      labels: { gpu: true, tier: 2 },
      rollout: { maxSurge: "25%", maxUnavailable: "1", joinTimeout: "1h30m", allowReplace: "False", trigger: 7 },
    });
    assert.deepEqual([spec.size, spec.version, spec.labels], [3, "1.34", { gpu: "true", tier: "2" }]);
    assert.deepEqual(spec.rollout, {
      ...{ strategy: "replace", maxSurge: { percent: 25 }, maxUnavailable: { count: 1 }, trigger: "7" },
      ...{ joinTimeout: 5_400_000, minReady: 0, holdBack: 0, allowReplace: false },
      ...{ closeOldNodes: false, soak: 0, onFailure: "stop" },
    });
    assert.deepEqual(spec.health, {
      repair: true,
      unhealthyAfter: 300_000,
      maxUnhealthy: { percent: 33 },
      conditions: ["Ready"],
    });
    assert.deepEqual([spec.drain.timeout, spec.drain.force, spec.drain.volumeTimeout], [900_000, false, 120_000]);
  });

  for (const [inputs, property, reason] of [
    [{ version: 1.3 }, "version", /YAML reads an unquoted version as a number/],
    [{ version: "latest" }, "version", /such as "1.34.3"/],
    [{ size: 5001 }, "size", /from 0 to 5000/],
    [{ size: 1.5 }, "size", /whole number/],
    [{ size: undefined }, "size", /is required/],
    [{ sise: 3 }, "sise", /unknown key "sise"; accepted: kubeconfig, context, size/],
    [{ rollout: { maxSurg: 1 } }, "rollout.maxSurg", /accepted: strategy, maxSurge/],
    [{ rollout: { maxSurge: 0, maxUnavailable: "0%" } }, "rollout.maxUnavailable", /above 0 when maxSurge is 0/],
    [{ rollout: { strategy: "inPlace", maxUnavailable: 0 } }, "rollout.maxUnavailable", /inPlace/],
    [{ rollout: { maxSurge: "120%" } }, "rollout.maxSurge", /up to "100%"/],
    [{ drain: { timeout: 15 } }, "drain.timeout", /with a unit/],
    [{ machine: {} }, "machine", /exactly one of local, ssh/],
    [{ machine: { local: {}, custom: { module: "x" } } }, "machine", /exactly one/],
    [{ labels: { "a b": "c" } }, 'labels["a b"]', /expected a key/],
    [{ labels: { team: "x; rm -rf /" } }, "labels.team", /at most 63/],
    [{ labels: { "muster/pool": "x" } }, 'labels["muster/pool"]', /Muster's own/],
    [{ taints: [{ key: "a", effect: "Never" }] }, "taints[0].effect", /NoSchedule/],
    [{ hooks: { afterJoin: "./hooks.js" } }, "hooks.afterJoin", /expected a function/],
  ]) {
    it(`refuses ${JSON.stringify(inputs)}`, () => {
      const failures = checkInputs(nodePoolInputs, { ...base, ...inputs });
      assert.deepEqual(
        failures.map((failure) => failure.property),
        [property],
      );
      assert.match(failures[0].reason, reason);
    });
  }

  it("judges what is known while the rest is unknown", () => {
    const inputs = {
      ...base,
      size: UNKNOWN,
      rollout: UNKNOWN,
      labels: { a: UNKNOWN },
      drain: { timeout: UNKNOWN, force: 2 },
    };
    assert.deepEqual(
      checkInputs(nodePoolInputs, inputs).map(({ property }) => property),
      ["drain.force"],
    );
    assert.deepEqual(checkInputs(z.strictObject({ a: z.number() }), { a: 1, b: UNKNOWN }).length, 1);
  });

  it("gives a Machine no size", () => {
    assert.equal(checkInputs(machineInputs, base)[0].property, "size");
  });

  it("makes a DNS label of any pool name", () => {
    const nameFor = (name, maxNameLength) => newMachineName({ name }, { maxNameLength }, () => "x7k2q");
    assert.deepEqual(
      [nameFor("GPU workers_1"), nameFor("1-日本"), nameFor("abcd-efgh", 11)],
      ["gpu-workers-1-x7k2q", "node-x7k2q", "abcd-x7k2q"],
    );
  });
});

// The rows that a real cluster's garbage collector or kubelet would not leave standing for long.
describe("the pod rules", () => {
  const daemon = { ownerReferences: [{ apiVersion: "apps/v1", kind: "DaemonSet", controller: true }] };
  const facts = {
    evictUnmanaged: false,
    overdueBefore: 1000,
    finishedOverdueBefore: 1000,
    daemonSetExists: () => false,
  };
  for (const [what, pod, action] of [
    ["whose DaemonSet is gone", { metadata: daemon }, "evict"],
    [
      "whose controller is of any kind",
      { metadata: { ownerReferences: [{ kind: "Workflow", controller: true }] } },
      "evict",
    ],
    ["whose owner is no controller", { metadata: { ownerReferences: [{ kind: "ConfigMap" }] } }, "refuse"],
    ["whose deletion is overdue", { metadata: { deletionTimestamp: new Date(999) } }, "skip"],
    ["that is terminating", { metadata: { deletionTimestamp: new Date(1001) } }, "wait"],
  ]) {
    it(`${action} a pod ${what}`, () => assert.equal(judgePod(pod, facts).action, action));
  }
});
