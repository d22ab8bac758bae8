const assert = require("node:assert/strict");
const { sampleRequest } = require("pulumi-muster/testing");
const { PROJECT, ZONES, create, signal, useFakeCompute } = require("./harness.js");

const OURS = `projects/${PROJECT}`;
const SUBNETWORK = "projects/host/regions/europe-west4/subnetworks/nodes";
const SPOT = {
  provisioningModel: "SPOT",
  instanceTerminationAction: "DELETE",
  automaticRestart: false,
  onHostMaintenance: "TERMINATE",
};

describe("gcp: what an instance is made of", () => {
  const harness = useFakeCompute();
  const bodyFor = async (settings, request = sampleRequest()) => {
    await create(harness.provider(settings), request);
    return harness.sent();
  };

  it("is private, on demand and without a service account by default", async () => {
    const request = sampleRequest();
    const { name, owner, revision, join } = request;
    assert.deepEqual(await bodyFor({}, request), {
      name,
      machineType: `zones/${ZONES[0]}/machineTypes/e2-standard-2`,
      labels: { "muster-format": "1", "muster-name": name, "muster-owner": owner, "muster-revision": revision },
      metadata: { items: [{ key: "user-data", value: join.userData }] },
      description: `Made by Muster in ${ZONES[0]}.`,
      tags: { items: [request.name] },
      disks: [
        {
          boot: true,
          autoDelete: true,
          initializeParams: { diskSizeGb: "50", sourceImage: `${OURS}/global/images/node-1` },
        },
      ],
      networkInterfaces: [{ network: `${OURS}/global/networks/default` }],
    });
  });

  it("follows every setting", async () => {
    const body = await bodyFor({
      image: "https://www.googleapis.com/compute/v1/projects/images/global/images/family/nodes",
      network: "vpc",
      subnetwork: "nodes",
      publicIp: "true",
      canIpForward: true,
      networkTags: ["workers"],
      serviceAccount: "nodes@muster-test.iam.gserviceaccount.com",
      disk: { sizeGb: "100", type: "pd-ssd" },
      metadata: { "enable-oslogin": true },
      spot: true,
    });
    assert.deepEqual(body.disks[0].initializeParams, {
      diskSizeGb: "100",
      diskType: `zones/${ZONES[0]}/diskTypes/pd-ssd`,
      sourceImage: "projects/images/global/images/family/nodes",
    });
    assert.deepEqual(body.networkInterfaces, [
      {
        network: `${OURS}/global/networks/vpc`,
        subnetwork: `${OURS}/regions/europe-west4/subnetworks/nodes`,
        accessConfigs: [{ type: "ONE_TO_ONE_NAT" }],
      },
    ]);
    assert.deepEqual(body.metadata.items[0], { key: "enable-oslogin", value: "true" });
    assert.deepEqual([body.canIpForward, body.tags, body.scheduling], [true, { items: ["workers", body.name] }, SPOT]);
    assert.equal(body.serviceAccounts[0].email, "nodes@muster-test.iam.gserviceaccount.com");
  });

  it("has a network tag that starts its name and that no other pool has, unless it is given one", async () => {
    const tagsOf = async (name, networkTags) => {
      await create(harness.provider({ networkTags }), sampleRequest({ name, owner: "3fa9c20011223344" }));
      return harness.sent().tags.items;
    };
    assert.deepEqual(await tagsOf("web-3fa9c2-x7k2q"), ["web-3fa9c2"]);
    assert.deepEqual(await tagsOf("http-server-x7k2q"), ["http-server-x7k2q"]);
    assert.deepEqual(await tagsOf("web-3fa9c2-m4n8p", ["web"]), ["web"]);
  });

  it("has a disk large enough for its image", async () => {
    assert.equal((await bodyFor({ image: "large" })).disks[0].initializeParams.diskSizeGb, "80");
  });

  describe("with an instance template", () => {
    const bare = { instanceTemplate: "base", image: undefined, machineTypes: undefined };
    let properties;
    beforeEach(() => {
      properties = {
        machineType: "n2-standard-4",
        labels: { team: "all", source: "template" },
        metadata: { items: ["ssh-keys", "user-data-encoding"].map((key) => ({ key, value: "base64" })) },
        tags: { items: ["base"] },
        disks: [
          { boot: true, autoDelete: true, initializeParams: { sourceImage: "global/images/node-1", diskSizeGb: "20" } },
        ],
        networkInterfaces: [{ subnetwork: SUBNETWORK, nicType: "GVNIC", accessConfigs: [{ type: "ONE_TO_ONE_NAT" }] }],
      };
      harness.fake.project.templates[`${OURS}/global/instanceTemplates/base`] = { id: "42", properties };
    });
    const describeWith = (settings, stack) => harness.provider({ ...bare, ...settings }, stack).describe(signal);

    it("keeps the template's labels, metadata and tags beside its own, and overrides nothing else", async () => {
      const body = await bodyFor({ ...bare, labels: { team: "shop" }, networkTags: ["workers"] });
      assert.deepEqual(Object.keys(body).sort(), ["description", "labels", "machineType", "metadata", "name", "tags"]);
      assert.match(body.machineType, /n2-standard-4$/);
      assert.deepEqual(
        [body.labels.team, body.labels.source, body.tags.items],
        ["shop", "template", ["base", "workers", body.name]],
      );
      assert.deepEqual(
        body.metadata.items.map(({ key }) => key),
        ["ssh-keys", "user-data"],
      );
    });

    it("reads a regional template of another project by its unique link", async () => {
      const path = "projects/shared/regions/europe-west4/instanceTemplates/base";
      harness.fake.project.templates[path] = { id: "7", properties };
      await bodyFor({ ...bare, instanceTemplate: `https://www.googleapis.com/compute/beta/${path}?uniqueId=7` });
      assert.equal(harness.fake.callsOf("instances.insert")[0].parameters.sourceInstanceTemplate, path);
    });

    it("changes the image and the address, and keeps the rest of the disk and the interface", async () => {
      const body = await bodyFor({ ...bare, image: "node-2", publicIp: false });
      assert.deepEqual(body.disks[0].initializeParams, {
        sourceImage: `${OURS}/global/images/node-2`,
        diskSizeGb: "20",
      });
      assert.deepEqual(body.networkInterfaces, [{ subnetwork: SUBNETWORK, nicType: "GVNIC", accessConfigs: [] }]);
    });

    it("deletes the disks it made with the machine, and never one that it only attached", async () => {
      properties.disks.push({ initializeParams: { diskType: "pd-ssd" } }, { source: "models", mode: "READ_ONLY" });
      const provider = harness.provider(bare);
      await provider.delete(await create(provider, sampleRequest()), signal);
      assert.deepEqual(harness.fake.project.leakedDisks, [`${OURS}/zones/${ZONES[0]}/disks/models`]);
    });

    it("keeps a data disk whose autoDelete is false, but never a boot disk", async () => {
      properties.disks[0].autoDelete = false;
      properties.disks.push({ autoDelete: false, initializeParams: { diskType: "pd-ssd" } });
      const provider = harness.provider(bare);
      await provider.delete(await create(provider, sampleRequest()), signal);
      assert.equal(harness.fake.project.leakedDisks.length, 1);
    });

    it("can fall back to on demand from a template for spot machines", async () => {
      properties.scheduling = { ...SPOT, preemptible: true, instanceTerminationAction: "STOP" };
      const provider = harness.provider({ ...bare, spot: true });
      const { placements } = await provider.describe(signal);
      for (const placement of [placements[0], placements.at(-1)]) {
        assert.deepEqual((await create(provider, sampleRequest({ placement }))).placement, placement);
      }
      const [spot, onDemand] = harness.fake.project.instances.map(({ scheduling }) => scheduling);
      assert.deepEqual(spot, { ...SPOT, preemptible: true });
      assert.deepEqual([onDemand.instanceTerminationAction, onDemand.onHostMaintenance], [undefined, "MIGRATE"]);
    });

    it("takes its zones from the template's subnetwork before the stack's zone elsewhere", async () => {
      const { placements } = await describeWith({ zones: undefined }, { "gcp:zone": "us-central1-a" });
      assert.deepEqual(
        placements.map(({ zone }) => zone),
        [...ZONES, "europe-west4-c"],
      );
    });

    it("refuses in preview a template that cannot work", async () => {
      await assert.rejects(describeWith({ instanceTemplate: "gone" }), /gcp.instanceTemplate: .*gone does not exist/);
      await assert.rejects(describeWith({ instanceTemplate: "base?uniqueId=41" }), /was recreated: its ID is 42/);
      await assert.rejects(describeWith({ zones: ["us-central1-a"] }), /gcp.zones: .*subnetwork is in europe-west4/);
      properties.labels = Object.fromEntries(Array.from({ length: 61 }, (_, index) => [`k${index}`, ""]));
      await assert.rejects(describeWith({}), /gcp.labels: come to 65/);
      properties.scheduling = { preemptible: true };
      await assert.rejects(describeWith({}), /gcp.spot: must be set/);
      properties.metadata.items.push({ key: "user-data", value: "#cloud-config" });
      await assert.rejects(describeWith({}), /gcp.instanceTemplate: has user-data/);
    });
  });
});
