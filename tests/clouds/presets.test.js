// The presets and examples, from Pulumi's mocks on to a real API server, with a fake of each cloud and its controller.
const assert = require("node:assert/strict");
const { Nodes } = require("../../dist/kube/kinds");
const { KEYS, startFakeEc2 } = require("../aws/fakeEc2");
const { FakeCompute } = require("../azure/fakeCompute");
const { GROUP } = require("../azure/fakeResourceManager");
const { TOKEN, startFakeCompute } = require("../gcp/fakeCompute");
const { drivePool } = require("../pool/driver");
const { startControlPlane } = require("../support/controlPlane");
const { awsController, azureController, gcpController, monitorNodes } = require("./controllers");
const { exampleProgram } = require("./mocks");
const { PRESETS, declarePreset } = require("./presets");
const { nodeOf } = require("./registration");
const { guardSockets } = require("./socketGuard");

const ZONES = ["a", "b", "c"].map((letter) => `europe-west4-${letter}`);
const common = { kubelet: { config: { maxPods: 60 }, flags: { "cloud-provider": "external" } }, spot: true };

/** What 3cea07e computes for these inputs. A change here would replace every machine of such a program. */
const RELEASED_REVISIONS = [
  ["aws", {}, "9860b2425f"],
  ["aws", { ...common, disk: { sizeGb: 80 }, metadata: { hopLimit: 2 }, join: { before: ["true"] } }, "4f15a2cf73"],
  ["gcp", {}, "ea0f50fd00"],
  [
    "gcp",
    { ...common, networkTags: ["nodes"], canIpForward: true, join: { kubeadm: { nodeName: "fqdn" } } },
    "0eea205f3f",
  ],
  ["azure", {}, "62bb36fc28"],
  ["azure", { ...common, ipForwarding: true, inbound: [{ from: "Internet", ports: 443 }] }, "3d9b616d79"],
];

describe("the cloud presets", () => {
  let plane, ec2, gcp, azure, controller, deleted, boots;
  let turn = Promise.resolve();

  /** As on a real machine, the Node is not Ready at first, and the controller looks at it then. */
  function onBoot(machine) {
    const status = (ready) => ({
      nodeInfo: { kubeletVersion: "v1.34.3" },
      conditions: [{ type: "Ready", status: ready }],
    });
    const boot = async () => {
      await plane.api.create(Nodes, { ...nodeOf(machine), status: status("False") });
      deleted.push(...(await monitorNodes(plane.api, controller)));
      if (deleted.includes(machine.name)) return;
      await plane.api.patch(Nodes, { name: machine.name }, { status: status("True") }, "status");
    };
    boots.push((turn = turn.then(boot, boot)));
  }

  before(async () => {
    [plane, ec2, gcp, azure] = await Promise.all([
      startControlPlane(),
      startFakeEc2({ onBoot }),
      startFakeCompute({ onBoot }),
      new FakeCompute({ onBoot }).start(),
    ]);
    // The launch template that the mocks name. moto chooses ids itself, so the proxy answers for this one.
    const { proxy } = ec2;
    proxy.DescribeLaunchTemplateVersions = () => {
      const version = "<launchTemplateId>lt-00000001</launchTemplateId><versionNumber>7</versionNumber>";
      const set = `<launchTemplateVersionSet><item>${version}</item></launchTemplateVersionSet>`;
      return {
        status: 200,
        body: `<DescribeLaunchTemplateVersionsResponse>${set}</DescribeLaunchTemplateVersionsResponse>`,
      };
    };
    const run = proxy.RunInstances.bind(proxy);
    proxy.RunInstances = (form, forward) => {
      for (const key of ["LaunchTemplateId", "Version"]) form.delete(`LaunchTemplate.${key}`);
      return run(form, forward);
    };
  });
  guardSockets(() => [plane.server, ec2.url, ec2.motoUrl, gcp.url, azure.url]);
  beforeEach(() => {
    const keys = { AWS_ACCESS_KEY_ID: KEYS.accessKeyId, AWS_SECRET_ACCESS_KEY: KEYS.secretAccessKey };
    Object.assign(process.env, keys, { GOOGLE_OAUTH_ACCESS_TOKEN: TOKEN }, azure.env);
    [deleted, boots] = [[], []];
  });
  afterEach(async () => {
    await Promise.all(boots);
    for (const { metadata } of await nodes()) await plane.api.delete(Nodes, { name: metadata.name });
  });
  after(() => Promise.all([plane, ec2, gcp, azure].map((started) => started?.stop())));

  const nodes = async () => (await plane.api.list(Nodes)).items;
  const namesOf = (some) => some.map(({ name, metadata }) => name ?? metadata.name).sort();

  /** Runs `up` on a pool's inputs, pointed at the fakes. */
  async function up({ machine, ...inputs }) {
    const [[cloud, settings]] = Object.entries(machine);
    const fakes = {
      aws: { endpoint: ec2.url, subnetIds: ec2.settings.subnetIds },
      gcp: { endpoint: gcp.url },
      azure: azure.settings,
    };
    const pool = drivePool();
    await pool.up({ ...inputs, kubeconfig: plane.kubeconfig, machine: { [cloud]: { ...settings, ...fakes[cloud] } } });
    return pool.state;
  }

  async function upExample(cloud, settings) {
    const { args, declare } = PRESETS[cloud];
    const config = {
      ...args,
      subnetIds: JSON.stringify(args.subnetIds ?? []),
      kubeconfig: plane.kubeconfig,
      ...settings,
    };
    const { machines } = await up((await declare(exampleProgram(`examples/${cloud}`), config)).pool);
    assert.deepEqual([deleted, machines.length], [[], 3]);
    const registered = Object.fromEntries(
      (await nodes()).map(({ metadata, spec }) => [metadata.name, spec.providerID]),
    );
    assert.deepEqual(registered, Object.fromEntries(machines.map(({ name, providerId }) => [name, providerId])));
    return machines;
  }

  const balanced = async (by = controller) => namesOf(await by.balanced(await nodes()));

  /** What the controller does to the same Nodes without a provider id and labels, once they are not Ready. */
  async function deletedWhenBare() {
    for (const { metadata } of await nodes()) {
      await plane.api.delete(Nodes, { name: metadata.name });
      await plane.api.create(Nodes, { metadata: { name: metadata.name } });
    }
    return monitorNodes(plane.api, controller);
  }

  for (const [cloud, changes, revision] of RELEASED_REVISIONS) {
    it(`${cloud} keeps the released revision, with ${Object.keys(changes).join(", ") || "defaults"}`, async () => {
      const { pool } = await declarePreset(cloud, { kubeconfig: plane.kubeconfig, ...changes });
      assert.equal((await up(pool)).revision, revision);
    });
  }

  for (const cloud of Object.keys(PRESETS)) {
    it(`${cloud} passes function hooks on to its pool`, async () => {
      const hooks = { afterJoin: async () => void "a telling line" };
      const { pool } = await declarePreset(cloud, { kubeconfig: plane.kubeconfig, hooks });
      assert.match(pool.hookCode, /a telling line/);
    });

    it(`${cloud} passes start-up taints and the drain's limits on to its pool`, async () => {
      const startupTaints = [{ key: "node.cilium.io/agent-not-ready", effect: "NoExecute" }];
      const drain = { maxUnavailable: "50%", awaitWorkloads: false, deleteLocalData: true };
      const { pool } = await declarePreset(cloud, { kubeconfig: plane.kubeconfig, startupTaints, drain });
      assert.deepEqual([pool.startupTaints, pool.drain], [startupTaints, drain]);
    });
  }

  describe("beside a cloud controller", () => {
    it("examples/aws stays, and is behind load balancers", async () => {
      controller = awsController(ec2, { cluster: "production" });
      const machines = await upExample("aws");
      assert.deepEqual(await balanced(), namesOf(machines));
    });

    it("machine.aws takes the cluster tag of a kubeadm control plane, or of join.eks", async () => {
      const pool = { size: 1, version: "1.34.3", machine: { aws: ec2.settings } };
      controller = awsController(ec2, { cluster: "shop" });
      const [untagged] = (await up(pool)).machines;
      assert.equal(await controller.exists((await nodes())[0]), true);
      assert.deepEqual(await balanced(), []);

      const id = await ec2.launch([{ Key: "kubernetes.io/cluster/shop", Value: "owned" }]);
      const metadata = { name: "control", labels: { "node-role.kubernetes.io/control-plane": "" } };
      await plane.api.create(Nodes, { metadata, spec: { providerID: `aws:///eu-west-1a/${id}` } });
      const [tagged] = (await up(pool)).machines;
      assert.deepEqual(await balanced(), ["control", tagged.name]);
      await assert.rejects(controller.exists({ metadata: { name: untagged.name }, spec: {} }), /not found/);

      const [onEks] = (await up({ ...pool, join: { eks: { clusterName: "eks", serviceCidr: "10.100.0.0/16" } } }))
        .machines;
      assert.deepEqual(await balanced(awsController(ec2, { cluster: "eks" })), [onEks.name]);
    });

    it("examples/gcp stays where the controller searches one zone, and is behind load balancers", async () => {
      controller = gcpController(gcp, { managedZones: ZONES.slice(0, 1) });
      const machines = await upExample("gcp");
      assert.deepEqual(await balanced(gcpController(gcp, { managedZones: ZONES })), namesOf(machines));
      assert.equal(new Set(gcp.project.instances.flatMap(({ tags }) => tags.items)).size, 1);
      assert.equal((await deletedWhenBare()).length, 2);
    });

    it("examples/azure stays in any resource group, and is behind load balancers in the controller's", async () => {
      controller = azureController(azure, { resourceGroup: "control-plane" });
      const machines = await upExample("azure");
      assert.deepEqual(await balanced(), []);
      assert.deepEqual(await balanced(azureController(azure, { resourceGroup: GROUP })), namesOf(machines));
      assert.equal((await deletedWhenBare()).length, 3);
    });
  });
});
