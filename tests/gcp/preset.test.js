const assert = require("node:assert/strict");
const pulumi = require("@pulumi/pulumi");
const { GcpNodePool } = require("pulumi-muster/gcp");
const { sampleRequest } = require("pulumi-muster/testing");
const { checkInputs } = require("../../dist/inputs/parse.js");
const { nodePoolInputs } = require("../../dist/resources/pool/inputs.js");
const { declareUnderMocks, exampleProgram } = require("../clouds/mocks.js");
const { ORIGIN } = require("./fakeProject.js");
const { PROJECT, create, useFakeCompute } = require("./harness.js");
const { call, resource } = require("./presetMocks.js");

const UBUNTU = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts";
const KUBECONFIG = JSON.stringify({
  "current-context": "test",
  contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
  clusters: [{ name: "test", cluster: { server: "https://127.0.0.1:1" } }],
  users: [{ name: "test", user: { token: "test" } }],
});
const BASE = { kubeconfig: KUBECONFIG, size: 3, version: "1.34.3", subnetwork: "nodes", machineTypes: ["e2-medium"] };

async function run(program, options) {
  const declared = await declareUnderMocks(program, { resource, call, ...options });
  const { hookCode, ...inputs } = declared.pool;
  assert.deepEqual(checkInputs(nodePoolInputs, inputs), []);
  return { ...declared, hookCode, settings: inputs.machine.gcp };
}

const declare = (args, options, name = "workers") => run(() => new GcpNodePool(name, { ...BASE, ...args }), options);

describe("GcpNodePool", () => {
  const harness = useFakeCompute();

  it("makes an account with its roles and a firewall rule, and a pool on them", async () => {
    const { Account, IAMMember, Firewall, Router, InstanceTemplate, settings } = await declare();
    const email = `${Account[0].accountId}@${PROJECT}.iam.gserviceaccount.com`;
    // These are hashed into the revision, so a later release must give the same.
    assert.deepEqual(settings, {
      project: PROJECT,
      image: `${UBUNTU}-amd64`,
      subnetwork: `${ORIGIN}/projects/${PROJECT}/regions/us-central1/subnetworks/nodes`,
      serviceAccount: email,
      machineTypes: ["e2-medium"],
    });
    assert.deepEqual(
      IAMMember.toSorted((a, b) => a.role.localeCompare(b.role)),
      ["artifactregistry.reader", "logging.logWriter", "monitoring.metricWriter"].map((role) => ({
        project: PROJECT,
        role: `roles/${role}`,
        member: `serviceAccount:${email}`,
      })),
    );
    assert.deepEqual(Firewall[0].sourceRanges, ["10.164.0.0/20", "10.200.0.0/14"]);
    assert.deepEqual(Firewall[0].targetServiceAccounts, [email]);
    assert.deepEqual([Router, InstanceTemplate], [undefined, undefined]);
  });

  it("starts the pool only when roles, rule and NAT are there", async () => {
    for (const kind of ["IAMMember", "Firewall", "RouterNat"]) {
      const { finished } = await declare({ nat: true }, { slow: new RegExp(`^${kind}$`) });
      assert.ok(finished.includes(kind) && finished.lastIndexOf(kind) < finished.indexOf("Pool"), finished.join());
    }
  });

  it("puts the rule and the NAT of a shared VPC in the host project", async () => {
    const { Account, Firewall, Router, RouterNat, settings } = await declare({
      project: pulumi.output("service"),
      subnetwork: pulumi.output(`${ORIGIN}/projects/host/regions/europe-west4/subnetworks/nodes`),
      clusterRanges: [pulumi.output("10.0.0.0/28")],
      nat: true,
    });
    assert.deepEqual([Account[0].project, settings.project], ["service", "service"]);
    assert.deepEqual([Firewall[0].project, Router[0].project, RouterNat[0].project], ["host", "host", "host"]);
    assert.deepEqual([RouterNat[0].region, RouterNat[0].router], ["europe-west4", Router[0].name]);
    assert.equal(RouterNat[0].subnetworks[0].name, settings.subnetwork);
    assert.equal(Firewall[0].sourceRanges.at(-1), "10.0.0.0/28");
  });

  it("makes only the pool when the rest exists, and passes each input to its place", async () => {
    const { finished, pool, hookCode, settings } = await declare({
      serviceAccount: "own@example.test",
      firewall: "false",
      machineTypes: ["c4a-standard-4"],
      zones: ["europe-west4-b"],
      labels: { role: "node" },
      instanceLabels: { team: "shop" },
      rollout: { maxSurge: 2 },
      hooks: { afterJoin: async () => {} },
    });
    assert.deepEqual(finished, ["GcpNodePool", "NodePool", "Pool"]);
    assert.match(hookCode, /afterJoin/);
    assert.deepEqual(
      [pool.labels, pool.rollout, settings.labels],
      [{ role: "node" }, { maxSurge: 2 }, { team: "shop" }],
    );
    assert.deepEqual([settings.serviceAccount, settings.image], ["own@example.test", `${UBUNTU}-arm64`]);
    assert.match(settings.subnetwork, /regions\/europe-west4\//);
  });

  it("makes an instance template on request, which a fallback machine type does not replace", async () => {
    const template = { guestAccelerators: [{ type: "nvidia-l4", count: 1 }], disks: [{ diskType: "local-ssd" }] };
    let ignored;
    const note = ({ type, opts }) => void (type.endsWith(":InstanceTemplate") && (ignored = opts.ignoreChanges));
    const { InstanceTemplate, settings } = await run(
      () => new GcpNodePool("gpu", { ...BASE, template }, { transformations: [note] }),
    );
    const [{ guestAccelerators, disks, networkInterfaces, namePrefix }] = InstanceTemplate;
    assert.deepEqual(guestAccelerators, template.guestAccelerators);
    assert.deepEqual([disks[0].boot, disks[0].sourceImage, disks[1]], [true, settings.image, template.disks[0]]);
    assert.deepEqual(networkInterfaces, [{ subnetwork: settings.subnetwork }]);
    assert.ok(settings.instanceTemplate.endsWith(`/${namePrefix}1?uniqueId=42`));
    assert.ok(ignored.includes("machineType"));
  });

  it("gives any pool a name of its own that Google accepts", async () => {
    const ids = new Set();
    for (const name of ["A", "Workers_of the-shop-in-Europe", "Workers_of the-shop-in-Asia", "thirteen-long-x"]) {
      const [{ accountId }] = (await declare({}, {}, name)).Account;
      assert.match(accountId, /^[a-z][-a-z0-9]{4,28}[a-z0-9]$/);
      ids.add(accountId);
    }
    assert.equal(ids.size, 4);
  });

  it("refuses bad inputs by name", async () => {
    const cases = [
      [{ subnet: "a" }, /workers: subnet: unknown key/],
      [{ subnetwork: undefined }, /subnetwork: is required/],
      [{ clusterRanges: ["10.0.0.1"] }, /clusterRanges\[0\]: expected an IPv4 range/],
      [{ clusterRanges: ["10.0.0.0/8"], firewall: false }, /clusterRanges: .*firewall is false/],
      [{ roles: ["roles/viewer"], serviceAccount: "a@b.test" }, /roles: are only for/],
      [{ nat: pulumi.output(true) }, /nat: expected a plain value/],
      [{ template: { machineType: "e2-small" } }, /template.machineType: the preset sets this/],
    ];
    for (const [args, message] of cases) await assert.rejects(declare(args), message);
  });

  it("runs the example, whose settings then make a machine", async () => {
    const config = {
      "muster:kubeconfig": KUBECONFIG,
      "muster:version": "1.34.3",
      "muster:subnetwork": "regions/europe-west4/subnetworks/nodes",
      "muster:nat": "true",
    };
    const { pool, settings, RouterNat } = await run(exampleProgram("examples/gcp"), { config });
    assert.deepEqual([pool.size, RouterNat.length], [3, 1]);
    const machine = await create(harness.provider({ zones: undefined, ...settings }), sampleRequest());
    assert.deepEqual(machine.placement, { zone: "europe-west4-a", size: "n2-standard-4", spot: true });
    assert.equal(harness.sent().serviceAccounts[0].email, settings.serviceAccount);
  });
});
