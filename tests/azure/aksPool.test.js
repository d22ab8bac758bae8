// The real engine, SDK and API server. The fake plays AKS, which registers each machine's Node.
const assert = require("node:assert/strict");
const muster = require("pulumi-muster");
const { Nodes } = require("../../dist/kube/kinds");
const { cloudlessEnvironment } = require("../clouds/socketGuard");
const { startControlPlane } = require("../support/controlPlane");
const { newStack } = require("../support/engine");
const { FakeAks } = require("./fakeAks");
const { ACCESS_TOKEN, SUBSCRIPTION } = require("./fakeResourceManager");

function nodeOf({ properties: { kubernetes, resourceId } }) {
  const taints = [...(kubernetes.nodeTaints ?? []), ...kubernetes.nodeInitializationTaints].map((text) => {
    const [, key, value, effect] = /^([^=:]+)(?:=([^:]*))?:(\w+)$/.exec(text);
    return { key, value, effect };
  });
  const now = new Date().toISOString();
  return {
    metadata: { name: kubernetes.nodeName, labels: kubernetes.nodeLabels },
    spec: { providerID: `azure://${resourceId}`, taints },
    status: {
      conditions: [{ type: "Ready", status: "True", lastHeartbeatTime: now, lastTransitionTime: now }],
      nodeInfo: { kubeletVersion: `v${kubernetes.currentOrchestratorVersion}` },
    },
  };
}

describe("a NodePool on aks", () => {
  let plane, fake, stack;
  /** What there was each time a machine came or went. */
  const moments = [];
  const nodes = async () => (await plane.api.list(Nodes)).items;
  const serves = ({ spec }) =>
    !spec.unschedulable &&
    !spec.taints?.some(({ key, effect }) => key.startsWith("muster/") && effect !== "PreferNoSchedule");

  before(async () => {
    plane = await startControlPlane();
    const note = async (event, { properties }) => {
      const all = await nodes();
      const own = all.find(({ metadata }) => metadata.name === properties.kubernetes.nodeName);
      moments.push({ event, own, machines: fake.names().length, serving: all.filter(serves).length });
    };
    fake = await new FakeAks({
      onBoot: (machine) => plane.api.create(Nodes, nodeOf(machine)).then(() => note("boot", machine)),
      onDelete: (machine) => note("delete", machine),
    }).start();
    stack = await newStack({ env: { ...cloudlessEnvironment(), ...fake.env, ARM_SUBSCRIPTION_ID: SUBSCRIPTION } });
  });
  after(async () => {
    stack?.remove();
    await fake?.stop();
    await plane?.stop();
  });

  const program = (version) => async () => {
    const { machines } = new muster.NodePool("workers", {
      kubeconfig: plane.kubeconfig,
      size: 2,
      version,
      labels: { team: "web" },
      machine: { aks: fake.machine({ subscriptionId: undefined }) },
    });
    return { machines };
  };
  const up = async (version) => (await stack.up(program(version))).outputs.machines.value;
  const namesOf = (machines) => machines.map(({ name }) => name).sort();

  it("is created and rolled by pulumi up, and then destroyed", async () => {
    fake.failNextLate();
    const first = await up("1.33");
    assert.deepEqual(namesOf(first), fake.names().sort());
    const joined = await nodes();
    assert.deepEqual(joined.map(({ metadata }) => metadata.name).sort(), first.map(({ nodeName }) => nodeName).sort());
    assert.equal(joined.filter((node) => serves(node) && node.metadata.labels.team === "web").length, 2);
    const booted = fake.seen(/^PUT/).map(({ body }) => body.properties.kubernetes.nodeInitializationTaints);
    assert.equal(booted.length, 3, "one create found no capacity");
    for (const taints of booted) assert.match(taints.join(), /^muster\/joining/);

    moments.length = 0;
    const second = await up("1.34.3");
    assert.deepEqual(namesOf(second), fake.names().sort());
    assert.deepEqual(
      (await nodes()).map(({ status }) => status.nodeInfo.kubeletVersion),
      ["v1.34.3", "v1.34.3"],
    );
    assert.deepEqual(
      moments.map(({ event }) => event),
      ["boot", "delete", "boot", "delete"],
    );
    for (const { event, own, machines, serving } of moments) {
      assert.ok(machines <= 3 && serving >= 2, `${machines} machines and ${serving} serving at a ${event}`);
      if (event === "delete") assert.ok(own.spec.unschedulable, "a machine went before its Node was cordoned");
    }

    const decrypted = JSON.stringify(await stack.stack.exportStack());
    assert.ok(decrypted.includes(SUBSCRIPTION) && !decrypted.includes(ACCESS_TOKEN));
    await stack.destroy();
    assert.deepEqual([fake.names(), await nodes()], [[], []]);
  });
});
