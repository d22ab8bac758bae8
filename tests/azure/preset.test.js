const pulumi = require("@pulumi/pulumi");
const assert = require("node:assert/strict");
const { AzureNodePool } = require("pulumi-muster/azure");
const { checkInputs } = require("../../dist/inputs/parse");
const { nodePoolInputs } = require("../../dist/resources/pool/inputs");
const { exampleProgram } = require("../clouds/mocks");
const { guardSockets } = require("../clouds/socketGuard");
const { SSH_KEY, SUBNET_ID } = require("./fakeCompute");
const { GROUP_ID, SUBSCRIPTION } = require("./fakeResourceManager");
const { IDENTITY_ID, SECURITY_GROUP_ID, declare } = require("./presetMocks");

const KUBECONFIG = JSON.stringify({
  clusters: [{ name: "c", cluster: { server: "https://127.0.0.1:1" } }],
  users: [{ name: "c", user: { token: "t" } }],
  contexts: [{ name: "c", context: { cluster: "c", user: "c" } }],
  "current-context": "c",
});
const MACHINE = { resourceGroup: "nodes", subnetId: SUBNET_ID, sshPublicKey: SSH_KEY, sizes: ["Standard_D4s_v5"] };
const POOL = { kubeconfig: KUBECONFIG, size: 3, version: "1.34.3" };
const declarePool = (args) => declare(() => new AzureNodePool("workers", { ...POOL, ...MACHINE, ...args }));

describe("AzureNodePool, under mocks", () => {
  guardSockets(() => []);

  it("keeps the settings that users' revisions are made from", async () => {
    const { pool, UserAssignedIdentity, NetworkSecurityGroup, RoleAssignment } = await declarePool();
    const azure = {
      ...MACHINE,
      image: "Canonical:ubuntu-24_04-lts:server:latest",
      location: "northeurope",
      subscriptionId: SUBSCRIPTION,
      identityIds: [IDENTITY_ID],
      networkSecurityGroupId: SECURITY_GROUP_ID,
    };
    assert.deepEqual(pool, { ...POOL, machine: { azure } });
    assert.deepEqual(checkInputs(nodePoolInputs, pool), []);
    assert.deepEqual(UserAssignedIdentity, [{ resourceGroupName: "nodes" }]);
    assert.deepEqual(NetworkSecurityGroup, [{ resourceGroupName: "nodes", securityRules: [] }]);
    assert.equal(RoleAssignment, undefined);
  });

  it("sends each input to the pool or its machines, and tags what it makes", async () => {
    const other = `${IDENTITY_ID}-other`;
    const machine = { image: "a:b:c:1", location: "westeurope", spot: true, tags: { cost: 7 } };
    const args = { ...machine, identityIds: pulumi.output([other]), labels: { team: "web" } };
    const { pool, UserAssignedIdentity, NetworkSecurityGroup } = await declarePool(args);
    assert.deepEqual(pool.labels, { team: "web" });
    assert.deepEqual(pool.machine.azure, { ...pool.machine.azure, ...machine, identityIds: [IDENTITY_ID, other] });
    for (const { location, tags } of [...UserAssignedIdentity, ...NetworkSecurityGroup]) {
      assert.deepEqual([location, tags], ["westeurope", { cost: "7" }]);
    }
  });

  it("chooses the image for the first size's architecture", async () => {
    const skus = { Standard_D4ps_v5: "server-arm64", Standard_E2pds_v6: "server-arm64", Standard_NP10s: "server" };
    for (const [size, sku] of Object.entries(skus)) {
      assert.equal((await declarePool({ sizes: pulumi.output([size]) })).pool.machine.azure.image.split(":")[2], sku);
    }
  });

  it("grants the roles before there are machines", async () => {
    const elsewhere = "/subscriptions/99999999-1bf0-4dda-aec3-111122223333";
    const custom = "12345678-0000-0000-0000-000000000000";
    const roles = {
      images: { role: "AcrPull", scope: pulumi.output(elsewhere) },
      own: { role: custom, scope: GROUP_ID },
    };
    const { RoleAssignment, finished } = await declarePool({ roles });
    const grant = (scope, subscription, role) => ({
      principalId: "principal",
      principalType: "ServicePrincipal",
      scope,
      roleDefinitionId: `${subscription}/providers/Microsoft.Authorization/roleDefinitions/${role}`,
    });
    assert.deepEqual(
      RoleAssignment.toSorted((a, b) => a.scope.localeCompare(b.scope)),
      [
        grant(GROUP_ID, `/subscriptions/${SUBSCRIPTION}`, custom),
        grant(elsewhere, elsewhere, "7f951dda-4ed3-4680-a7ca-43fe172d538d"),
      ],
    );
    assert.equal(finished.at(-1), "Pool");
  });

  it("opens only what inbound lists", async () => {
    const inbound = [
      { from: "Internet", ports: 443 },
      { from: pulumi.output("10.244.0.0/16"), ports: "*", protocol: "*" },
    ];
    const [{ securityRules }] = (await declarePool({ inbound })).NetworkSecurityGroup;
    const same = { direction: "Inbound", access: "Allow", sourcePortRange: "*", destinationAddressPrefix: "*" };
    const rule = (index, protocol, sourceAddressPrefix, destinationPortRange) => ({
      ...{ ...same, name: `inbound-${index}`, priority: 100 + index },
      ...{ protocol, sourceAddressPrefix, destinationPortRange },
    });
    assert.deepEqual(securityRules, [rule(0, "Tcp", "Internet", "443"), rule(1, "*", "10.244.0.0/16", "*")]);
  });

  it("warns that its own security group blocks load balancers, and takes the cluster's group or none", async () => {
    const ofCluster = `${SECURITY_GROUP_ID}-cluster`;
    for (const [args, group, warned] of [
      [{}, SECURITY_GROUP_ID, true],
      [{ attachSecurityGroup: true }, SECURITY_GROUP_ID, false],
      [{ attachSecurityGroup: false }, undefined, false],
      [{ networkSecurityGroupId: pulumi.output(ofCluster) }, ofCluster, false],
    ]) {
      const { pool, warnings } = await declarePool(args);
      assert.deepEqual([pool.machine.azure.networkSecurityGroupId, /LoadBalancer/.test(warnings)], [group, warned]);
    }
  });

  it("refuses bad inputs by their path", async () => {
    const cases = [
      [{ size: -1 }, /^workers: size: /],
      [{ zone: "1" }, /^workers: zone: unknown key/],
      [{ networkSecurityGroupId: SECURITY_GROUP_ID, attachSecurityGroup: true }, /networkSecurityGroupId: .*one group/],
      [{ networkSecurityGroupId: SECURITY_GROUP_ID, inbound: [] }, /inbound: would have no effect/],
      [{ attachSecurityGroup: "false", inbound: [] }, /inbound: would have no effect/],
      [{ subnetId: undefined }, /subnetId: is required/],
      [
        { roles: { a: { role: "Owner", scope: GROUP_ID } } },
        /roles.a.role: expected the GUID of a role, or one of AcrPull/,
      ],
      [{ roles: pulumi.output({}) }, /roles: its keys name resources/],
      [{ inbound: [{ from: "10.0.0.0/33", ports: 80 }] }, /inbound\[0\].from: expected an address/],
      ...["90-80", 65_536, "http", ""].map((ports) => [{ inbound: [{ from: "*", ports }] }, /inbound\[0\].ports: /]),
    ];
    for (const [args, message] of cases) await assert.rejects(declarePool(args), { message });
  });
});

describe("the Azure examples, under mocks", () => {
  guardSockets(() => []);

  it("examples/azure declares a valid pool in the cluster's resource group", async () => {
    const config = { kubeconfig: KUBECONFIG, version: "1.33.4", subnetId: SUBNET_ID, sshPublicKey: `${SSH_KEY} me\n` };
    const { pool } = await declare(exampleProgram("examples/azure"), { ...config, resourceGroup: "cluster" });
    assert.deepEqual(checkInputs(nodePoolInputs, pool), []);
    assert.deepEqual([pool.size, pool.version, pool.machine.azure.resourceGroup], [3, "1.33.4", "cluster"]);
  });

  it("examples/aks declares a valid pool", async () => {
    const place = { resourceGroup: "production", cluster: "production", agentPool: "machines" };
    const config = { kubeconfig: KUBECONFIG, version: "1.33", size: "5", ...place };
    const { pool } = await declare(exampleProgram("examples/aks"), config);
    assert.deepEqual(checkInputs(nodePoolInputs, pool), []);
    assert.deepEqual([pool.size, pool.machine.aks], ["5", { ...pool.machine.aks, ...place }]);
  });
});
