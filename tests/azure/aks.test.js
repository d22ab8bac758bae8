const assert = require("node:assert/strict");
const { sampleRequest } = require("pulumi-muster/testing");
const { API_VERSION } = require("../../dist/providers/aks/machines");
const { FakeAks } = require("./fakeAks");
const { SUBNET_ID } = require("./fakeCompute");
const { SUBSCRIPTION } = require("./fakeResourceManager");
const { failureOf, signal, useFake } = require("./harness");
const { loadAksDefinition } = require("./shapes");
const { sharedBehaviour } = require("./sharedBehaviour");

const joining = (join) => sampleRequest({ join: { ...sampleRequest().join, ...join } });

describe("the aks provider", () => {
  const fake = new FakeAks();
  const { provider, begin, create } = useFake("aks", fake);
  const lastBody = () => fake.seen(/^PUT/).at(-1).body;
  const statusOf = ({ name }) => fake.machines.get(name).properties.status;
  const listed = async ({ owner }) => JSON.parse(JSON.stringify((await provider().list(owner, signal))[0]));

  sharedBehaviour(fake, { provider, begin, create, failedState: "unknown" });

  it("has room for the pods that the cluster's network allows", async () => {
    const podsWith = async (networkPluginMode) => {
      fake.networkProfile = { networkPlugin: "azure", networkPluginMode };
      return (await provider().capacity(signal)).pods;
    };
    assert.deepEqual([await podsWith("overlay"), await podsWith(undefined)], ["250", "30"]);
  });

  describe("a Machine", () => {
    it("is joined by AKS, and never upgraded in place or restarted", async () => {
      const { defaultJoin, inPlace, maxNameLength } = await provider().describe(signal);
      assert.deepEqual([defaultJoin, inPlace, maxNameLength, provider().restart], ["managed", false, 34, undefined]);
      const request = sampleRequest();
      await begin(request);
      assert.ok(!JSON.stringify(lastBody()).includes(request.join.token));
    });

    it("has the Node name and provider id that AKS chose", async () => {
      const { name, nodeName, providerId, addresses } = await create();
      assert.equal(nodeName, `aks-machines-${name}-25481572-vm`);
      const group = `/subscriptions/${SUBSCRIPTION}/resourceGroups/mc_muster-nodes_prod_westeurope`;
      assert.equal(providerId, `azure://${group}/providers/Microsoft.Compute/virtualMachines/${nodeName}`);
      assert.deepEqual(addresses, ["10.224.0.1"]);
    });

    it("gets the labels that AKS takes, and only taints that can be removed later", async () => {
      const labels = { "muster/pool": "workers", "node.kubernetes.io/x": "y", "kubernetes.azure.com/mode": "user" };
      const taints = [
        { key: "muster/joining", effect: "NoSchedule" },
        { key: "gpu", value: "yes", effect: "NoExecute" },
      ];
      await create(joining({ labels: { ...labels, "notk8s.io/x": "" }, taints }));
      assert.deepEqual(lastBody().properties.kubernetes, {
        orchestratorVersion: "1.34.3",
        nodeLabels: { "muster/pool": "workers", "notk8s.io/x": "" },
        nodeInitializationTaints: ["muster/joining:NoSchedule", "gpu=yes:NoExecute"],
      });
    });

    it("carries every setting", async () => {
      const disk = { sizeGb: 100, type: "Ephemeral" };
      const subnets = { subnetId: SUBNET_ID, podSubnetId: `${SUBNET_ID}-pods` };
      const choices = { spot: true, osSku: "AzureLinux", mode: "System", fips: true, encryptionAtHost: true };
      await create(sampleRequest(), { disk, ...subnets, ...choices });
      const { properties } = lastBody();
      assert.deepEqual(properties, {
        tags: properties.tags,
        kubernetes: properties.kubernetes,
        mode: "System",
        hardware: { vmSize: "Standard_D4s_v5" },
        operatingSystem: {
          osType: "Linux",
          osSKU: "AzureLinux",
          osDiskSizeGB: 100,
          osDiskType: "Ephemeral",
          enableFIPS: true,
        },
        network: { vnetSubnetID: subnets.subnetId, podSubnetID: subnets.podSubnetId },
        security: { enableEncryptionAtHost: true },
        priority: "Spot",
        evictionPolicy: "Delete",
        billing: { spotMaxPrice: -1 },
      });
    });

    it("takes the kubelet settings that AKS has, and refuses the rest before anything is made", async () => {
      const refused = await failureOf(begin(joining({ kubelet: { config: { port: 1 }, flags: { v: "2" } } })));
      assert.match(
        refused.message,
        /^kubelet.config.port: cannot be set on AKS; accepted: maxPods, .*\nkubelet.flags: /,
      );
      assert.deepEqual(fake.names(), []);

      const same = { allowedUnsafeSysctls: ["net.*"], containerLogMaxFiles: 3, failSwapOn: false };
      const policies = { cpuManagerPolicy: "static", topologyManagerPolicy: "none" };
      const cpu = { cpuCFSQuota: false, cpuCFSQuotaPeriod: "50ms" };
      const images = { imageGCHighThresholdPercent: 80, imageGCLowThresholdPercent: 60 };
      const config = { maxPods: 50, podPidsLimit: 999, ...same, ...policies, ...cpu, ...images };
      await create(joining({ kubelet: { config } }));
      const { maxPods, kubeletConfig } = lastBody().properties.kubernetes;
      assert.equal(maxPods, 50);
      assert.deepEqual(kubeletConfig, {
        ...{ ...same, ...policies, podMaxPids: 999, cpuCfsQuota: false, cpuCfsQuotaPeriod: "50ms" },
        ...{ imageGcHighThreshold: 80, imageGcLowThreshold: 60 },
      });
    });

    it("has drifted when AKS asks for it to be recreated", async () => {
      const machine = await create();
      assert.equal(provider().drifted(await listed(machine)), undefined);
      Object.assign(statusOf(machine), { driftAction: "Recreate", driftReason: "the kubelet identity changed" });
      assert.match(provider().drifted(await listed(machine)), /recreated: the kubelet identity changed/);
    });

    it("is unhealthy once its virtual machine is evicted, and stays listed until it is deleted", async () => {
      const created = await create();
      statusOf(created).vmState = "Deleted";
      const machine = await listed(created);
      const health = await provider().onHealthCheck({ machine, signal }, async () => ({ status: "healthy" }));
      assert.deepEqual([machine.state, health.status], ["stopped", "unhealthy"]);
      await provider({ tags: { a: "b" } }).update(machine, signal);
      await provider().delete(machine, signal);
      assert.deepEqual([fake.names(), fake.seen(/^PUT/).length], [[], 1]);
    });

    it("whose update has failed is not taken for stopped, even where AKS leaves out its vmState", async () => {
      const created = await create();
      fake.machines.get(created.name).properties.provisioningState = "Failed";
      assert.equal((await listed(created)).state, "running");
      delete statusOf(created).vmState;
      const machine = await listed(created);
      const health = await provider().onHealthCheck({ machine, signal }, async () => ({ status: "healthy" }));
      assert.deepEqual([machine.state, health.status], ["unknown", "healthy"]);
    });

    it("that vanishes just before its delete is deleted", async () => {
      const machine = await create();
      fake.intercept(/deleteMachines/, () => fake.machines.clear());
      await provider().delete(machine, signal);
      assert.equal(fake.seen(/deleteMachines/).length, 1);
    });

    it("needs an agent pool, and says so", async () => {
      assert.deepEqual(await provider({ agentPool: "other" }).list("owner", signal), []);
      const { message } = await failureOf(begin(sampleRequest(), { agentPool: "other" }));
      assert.match(message, /Cluster prod needs an agent pool other in mode Machines/);
    });

    it("in a form that the preview did not have is an error, not an empty list", async () => {
      fake.intercept(/^GET/, () => ({ body: { machines: [] } }));
      assert.equal((await failureOf(provider().list("owner", signal))).code, "UnexpectedAnswer");
    });
  });

  // Last, so that it sees the traffic of all the tests above.
  describe("the published API definition", () => {
    let definition;
    before(async () => (definition = await loadAksDefinition()));

    it("fits every body that was sent or received", async () => {
      await create();
      assert.equal(API_VERSION, definition.apiVersion);
      assert.deepEqual(definition.misfits(fake.bodies), []);
    });

    it("refuses wrong ones", () => {
      const body = { zones: "1", properties: { hardwar: {}, priority: "Cheap", eTag: "1" } };
      assert.deepEqual(definition.misfits([{ type: "Machine", direction: "create", body }]), [
        "Machine.zones must be []*string",
        "Machine.properties.hardwar is not in the API",
        "Machine.properties.priority cannot be Cheap",
        "Machine.properties.eTag is read-only",
      ]);
    });
  });
});
