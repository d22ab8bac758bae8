// The real engine and API server. Nothing boots: the test registers a Node for each instance.
const assert = require("node:assert/strict");
const muster = require("pulumi-muster");
const { Nodes } = require("../../dist/kube/kinds.js");
const { cloudlessEnvironment } = require("../clouds/socketGuard.js");
const { startControlPlane } = require("../support/controlPlane.js");
const { newStack } = require("../support/engine.js");
const { PROJECT, TOKEN, startFakeCompute } = require("./fakeCompute.js");

describe("gcp: a pool", () => {
  let plane, fake, stack;

  const register = ({ name }) =>
    plane.api.create(Nodes, {
      metadata: { name },
      status: { nodeInfo: { kubeletVersion: "v1.34.3" }, conditions: [{ type: "Ready", status: "True" }] },
    });
  const program = (settings) => async () => {
    const gcp = { endpoint: fake.url, image: "node-1", spot: true, machineTypes: ["e2-medium"], ...settings };
    const pool = { kubeconfig: plane.kubeconfig, size: 2, version: "1.34.3", machine: { gcp } };
    return { machines: new muster.NodePool("workers", pool).machines };
  };

  before(async () => {
    fake = await startFakeCompute({ onBoot: register });
    const env = { ...cloudlessEnvironment(), GOOGLE_OAUTH_ACCESS_TOKEN: TOKEN };
    [plane, stack] = await Promise.all([startControlPlane(), newStack({ env })]);
    await stack.stack.setAllConfig({ "gcp:project": { value: PROJECT }, "gcp:region": { value: "us-central1" } });
  });
  after(async () => {
    stack?.remove();
    await plane?.stop();
    await fake?.stop();
  });

  it("falls back from spot, changes labels in place, stores no credential, and leaves nothing", async () => {
    fake.project.hasCapacity = ({ spot }) => !spot;
    const first = await stack.up(program({ labels: { team: "shop" } }));
    const zones = first.outputs.machines.value.map(({ zone }) => zone);
    assert.deepEqual(zones.sort(), ["us-central1-a", "us-central1-b"]);
    const ids = fake.project.instances.map(({ id }) => id);

    await stack.up(program({ labels: { team: "pay" }, machineTypes: ["n2-standard-2", "e2-medium"] }));
    assert.deepEqual(
      fake.project.instances.map(({ id, labels, scheduling }) => [id, labels.team, scheduling.provisioningModel]),
      ids.map((id) => [id, "pay", "STANDARD"]),
    );
    const decrypted = JSON.stringify(await stack.stack.exportStack());
    assert.deepEqual([decrypted.includes(PROJECT), decrypted.includes(TOKEN)], [true, false]);

    // The machines are found where they were made, whatever the stack says by now.
    await stack.stack.setConfig("gcp:project", { value: "another" });
    await stack.destroy();
    assert.deepEqual([fake.names(), fake.project.leakedDisks], [[], []]);
  });
});
