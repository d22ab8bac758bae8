const assert = require("node:assert/strict");
const muster = require("pulumi-muster");
const { Nodes } = require("../../dist/kube/kinds");
const { cloudlessEnvironment } = require("../clouds/socketGuard");
const { startControlPlane } = require("../support/controlPlane");
const { newStack } = require("../support/engine");
const { KEYS, REGION, startFakeEc2 } = require("./fakeEc2");

describe("a NodePool on moto, through the engine", () => {
  let plane, ec2, stack, machines;

  before(async () => {
    const status = { conditions: [{ type: "Ready", status: "True" }], nodeInfo: { kubeletVersion: "v1.34.3" } };
    const onBoot = ({ name }) => void plane.api.create(Nodes, { metadata: { name }, status });
    await Promise.all([
      startControlPlane().then((started) => (plane = started)),
      startFakeEc2({ onBoot }).then((started) => (ec2 = started)),
      newStack({ env: cloudlessEnvironment() }).then((started) => (stack = started)),
    ]);
    await stack.stack.setAllConfig({
      "aws:region": { value: REGION },
      "aws:accessKey": { value: KEYS.accessKeyId },
      "aws:secretKey": { value: KEYS.secretAccessKey, secret: true },
    });
  });

  after(async () => {
    await Promise.all([ec2?.stop(), plane?.stop()]);
    stack?.remove();
  });

  async function up(changes) {
    const machine = { aws: { ...ec2.settings, region: undefined, spot: true, ...changes } };
    const args = { kubeconfig: plane.kubeconfig, size: 2, version: "1.34.3", machine, join: { kubelet: {} } };
    const { outputs } = await stack.up(async () => ({ machines: new muster.NodePool("workers", args).machines }));
    const withInstance = async (machine) => ({ ...machine, ...(await ec2.instancesOf(machine))[0] });
    const all = await Promise.all(outputs.machines.value.map(withInstance));
    return all.sort((a, b) => a.zone.localeCompare(b.zone));
  }

  it("takes the stack's region and keys, spreads over zones and falls back to on-demand", async () => {
    const when = (request) => request.SubnetId === ec2.subnets.b && "InstanceMarketOptions.MarketType" in request;
    ec2.proxy.fail("RunInstances", "UnfulfillableCapacity", { when });
    ec2.proxy.lagMs = 300;
    machines = await up({ instanceTypes: ["m5.large"], tags: { team: "web" } });
    assert.deepEqual(
      machines.map(({ zone, InstanceLifecycle }) => [zone, InstanceLifecycle === "spot"]),
      [
        ["eu-west-1a", true],
        ["eu-west-1b", false],
      ],
    );
    // Pulumi itself keeps the stack's whole configuration, with its secrets encrypted.
    const { resources } = (await stack.stack.exportStack()).deployment;
    const holders = resources.filter((resource) => JSON.stringify(resource).includes(KEYS.secretAccessKey));
    assert.deepEqual(
      holders.filter(({ type }) => type !== "pulumi:providers:pulumi-nodejs"),
      [],
    );
    assert.ok(!stack.stateText().includes(KEYS.secretAccessKey));
  });

  it("replaces only the machine whose subnet is taken out, not one that gets another tag or fallback", async () => {
    const { a2, b } = ec2.subnets;
    const [moved, kept] = await up({
      subnetIds: [a2, b],
      instanceTypes: ["m5.large", "c5.large"],
      tags: { team: "db" },
    });
    assert.equal(moved.SubnetId, a2);
    assert.deepEqual(await ec2.instancesOf(machines[0]), []);
    assert.equal(kept.InstanceId, machines[1].InstanceId);
    assert.equal(kept.Tags.find(({ Key }) => Key === "team").Value, "db");
  });
});
