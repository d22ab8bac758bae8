const assert = require("node:assert/strict");
const { drivePool } = require("../pool/driver");
const { usePoolFixture } = require("../pool/fixture");

describe("a pool's join, at preview", () => {
  const { args } = usePoolFixture();
  const componentUrn = "urn:pulumi:test::join::muster:index:NodePool::workers";

  for (const [name, change, reason] of [
    ["a misspelt kubelet field", { kubelet: { config: { maxpods: 60 } } }, /kubelet.config.maxpods: .*"maxPods"/],
    [
      "k3s in place",
      { join: { script: { template: "join {{k3sToken}}" } }, rollout: { strategy: "inPlace" } },
      /rollout.strategy: .*k3s/,
    ],
  ]) {
    it(`refuses ${name}, and only warns once that is stored`, async () => {
      const pool = drivePool();
      await assert.rejects(pool.preview(args(change)), reason);
      const stored = { ...args(change), componentUrn };
      assert.deepEqual((await pool.resource().check(stored, { ...stored, size: 3 })).failures, []);
      assert.match(pool.output, reason);
    });
  }

  it("names the permissions for serving certificates before it makes a machine", async () => {
    const pool = drivePool();
    const approving = args({ kubelet: { approveServingCertificates: true } });
    await assert.rejects(pool.up(approving), /needs the permissions in docs\/rbac-serving-certificates.yaml/);
    assert.equal(pool.id, undefined);
  });

  it("refuses a release of k3s under another join, and k3s on local machines", async () => {
    await assert.rejects(drivePool().preview(args({ version: "v1.33.4+k3s1" })), /version: .*use join.k3s/);
    await assert.rejects(drivePool().preview(args({ machine: { local: {} }, join: { k3s: {} } })), /cannot run k3s/);
  });

  it("hides an agent token that a provider's error quotes", async () => {
    const pool = drivePool();
    const join = { k3s: { agentToken: "hunter2" } };
    const failure = await pool.up(args({ size: 1, join, cloud: { image: "quotes-token" } })).catch((error) => error);
    assert.match(failure.message, /refused K10\w+::node:\[hidden\]/);
    assert.doesNotMatch(failure.message + pool.output, /hunter2/);
  });

  it("replaces no machine for cniPlugins", async () => {
    const pool = drivePool();
    const before = await pool.up(args({ size: 1, join: { kubelet: {} } }));
    assert.deepEqual(await pool.up(args({ size: 1, join: { kubelet: { cniPlugins: false } } })), before);
  });
});
