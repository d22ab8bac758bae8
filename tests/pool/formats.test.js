// What is stored must read the same in every release. If one of these fails, mend the code and not the test.
const assert = require("node:assert/strict");
const { nodePoolInputs } = require("../../dist/resources/pool/inputs");
const { nodePatch } = require("../../dist/lifecycle/model/nodeState");
const { PoolRecord } = require("../../dist/lifecycle/state/record");
const { knownSettings } = require("../../dist/lifecycle/state/sealedSettings");
const { templateOf } = require("../../dist/lifecycle/model/template");
const { stackStateOf } = require("../../dist/resources/pool/state");
const { RECORD, SEALED } = require("./format1.json");

const custom = { custom: { module: "./cloud.js", config: { image: "a", disks: [10, 20] } } };
function revision(inputs = {}, traits = {}) {
  const spec = nodePoolInputs.parse({ size: 1, version: "1.34.3", machine: custom, ...inputs });
  return templateOf(spec, inputs.machine ?? custom, traits).revision;
}

describe("stored formats", () => {
  it("keeps every revision", () => {
    assert.deepEqual(
      [
        revision(),
        revision({}, { template: { image: "a" } }),
        revision({ join: { kubeadm: {} } }),
        revision({ join: { kubelet: { mirror: "https://example.com/k8s", before: ["true"] } } }),
        revision({ join: { eks: { clusterName: "a", serviceCidr: "10.100.0.0/16" } } }),
        revision({ join: { script: { template: "join {{token}}" } } }),
        revision({ kubelet: { config: { maxPods: 50 }, flags: { "--v": 2 } } }),
        revision({ rollout: { trigger: "2026-01" } }),
        revision({ machine: { local: {} } }),
      ],
      [
        "70cfe769dc",
        "cd1d2aff12",
        "7d57497bde",
        "25411b04d8",
        "59f4afc5a8",
        "ca097952d2",
        "5227249248",
        "ca8f6cc559",
        "c054a7bc3e",
      ],
    );
  });

  it("hashes only what needs a new machine", () => {
    const same = [
      { size: 9, version: "1.33", labels: { a: "b" }, taints: [{ key: "a", effect: "NoSchedule" }], kubeconfig: "x" },
      {
        rollout: { maxSurge: 3, trigger: "" },
        drain: { force: true },
        hooks: { module: "x" },
        kubelet: { config: {} },
      },
      { kubelet: { approveServingCertificates: true } },
      { machine: { custom: { config: { disks: [10, 20], image: "a" }, module: "./moved.js" } } },
    ];
    for (const inputs of same) assert.equal(revision(inputs), revision());
  });

  it("derives the same owner, and opens a record and sealed settings of format 1", async () => {
    const empty = { list: async () => ({ items: [] }), get: async () => undefined };
    assert.equal(
      await PoolRecord.ownerFor(empty, "a-cluster-uid", "urn:pulumi:a::b::muster:index:NodePool::c"),
      "63d5adbb6966be0f",
    );
    const { data } = await PoolRecord.read({ get: async () => RECORD }, "owner", "urn");
    assert.deepEqual(data.machines, {
      "workers-x7k2q": { phase: "serving", revision: "0123456789", source: "s1", requestedAt: 1, listed: true },
    });
    assert.deepEqual(
      [...knownSettings({ key: SEALED.key, settings: {} }, { s1: SEALED.text })],
      [["s1", { local: {} }]],
    );
    assert.equal(
      knownSettings({ key: Buffer.alloc(32).toString("base64"), settings: {} }, { s1: SEALED.text }).size,
      0,
    );
  });

  it("undoes the marks of format 1 on a Node", () => {
    const state = '{"format":1,"labels":["old"],"annotations":[],"taints":[],"marks":["cordoned","draining"]}';
    const node = {
      metadata: { labels: { old: "", theirs: "" }, annotations: { "muster/state": state } },
      spec: { unschedulable: true },
    };
    const { metadata, spec } = nodePatch(node, {}, { labels: {}, annotations: {}, taints: [] });
    assert.deepEqual([metadata.labels, spec.unschedulable], [{ old: null }, false]);
  });

  it("refuses a record or a state from a newer release", async () => {
    const newer = { ...RECORD, data: { format: "2" } };
    await assert.rejects(PoolRecord.read({ get: async () => newer }, "owner", "urn"), /format 2, from a newer Muster/);
    assert.throws(() => stackStateOf({ outputs: { format: 2 } }), /format 2, from a newer Muster/);
  });
});
