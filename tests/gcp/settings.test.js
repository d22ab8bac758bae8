const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { UNKNOWN, checkInputs } = require("../../dist/inputs/parse.js");
const { pinnedInputs } = require("../../dist/providers/gcp/index.js");
const { gcpSettings } = require("../../dist/providers/gcp/settings.js");
const { PROJECT, ZONES, signal, stackOf, useFakeCompute } = require("./harness.js");

const BAD = [
  [{ zone: "europe-west4-a" }, /^zone: unknown key/],
  [{ accessToken: "x" }, /^accessToken: unknown key/],
  [{ project: "123456789" }, /^project: .*not the project number/],
  [{ zones: ["europe-west4"] }, /^zones\[0\]: expected a zone/],
  [{ zones: [] }, /^zones: expected at least one/],
  [{ region: "europe-west4-a" }, /^region: expected a region/],
  [{ image: undefined }, /^image: is required unless instanceTemplate/],
  [{ machineTypes: undefined }, /^machineTypes: is required unless instanceTemplate/],
  [{ image: "ubuntu-os-cloud/ubuntu-2404" }, /^image: expected an image such as "projects\//],
  [{ instanceTemplate: "../other" }, /^instanceTemplate: expected/],
  [{ subnetwork: "regions/us-central1/subnetworks/a" }, /^zones: europe-west4-a is not in us-central1/],
  [{ region: "europe-west4", subnetwork: "regions/us-central1/subnetworks/a" }, /^subnetwork: is in us-central1/],
  [{ labels: { Team: "a" } }, /^labels.Team: expected a key/],
  [{ labels: { team: "a.b" } }, /^labels.team: expected a value/],
  [{ labels: { "muster-owner": "a" } }, /Muster's own/],
  [{ metadata: { "user-data": "x" } }, /carries the join/],
  [{ disk: { sizeGb: 5 } }, /^disk.sizeGb: expected a whole number from 10/],
  [{ endpoint: "http://compute.example" }, /^endpoint: expected an https/],
  [{ endpoint: "https://proxy.example/google" }, /^endpoint: .*no path/],
];

describe("gcp: settings", () => {
  const harness = useFakeCompute();
  const traitsOf = (settings, stack) => harness.provider(settings, stack).describe(signal);
  const zonesOf = async (settings, stack) =>
    (await traitsOf({ zones: undefined, ...settings }, stack)).placements.map(({ zone }) => zone);

  for (const [settings, message] of BAD) {
    it(`refuses ${JSON.stringify(settings, (_, value) => value ?? "unset")}`, () => {
      assert.throws(() => harness.settings(settings), { message });
    });
  }

  it("accepts in a preview what is not known yet", () => {
    const known = { ...harness.settings(), region: "europe-west4", subnetwork: "regions/europe-west4/subnetworks/a" };
    for (const key of Object.keys(gcpSettings.shape)) {
      assert.deepEqual(checkInputs(gcpSettings, { ...known, [key]: UNKNOWN }), [], key);
    }
    assert.deepEqual(checkInputs(gcpSettings, { ...known, zones: [ZONES[0], UNKNOWN] }), []);
  });

  it("refuses in a preview what the project does not have, and only reads", async () => {
    const refuses = (settings, message) => assert.rejects(traitsOf(settings), { message });
    await refuses({ zones: ["europe-west4-z"] }, /^machine.gcp.zones: there is no zone .*accepted: europe-west4-a/);
    await refuses({ zones: ["mars-north1-a"] }, /^machine.gcp.zones: .*no region mars-north1/);
    await refuses({ zones: undefined }, /^machine.gcp.zones: is required/);
    await refuses({ machineTypes: ["e2-small", "z9-huge"] }, /^machine.gcp.machineTypes: z9-huge is not offered/);
    await refuses({ image: "family/none" }, /^machine.gcp.image: .*family\/none does not exist/);
    await refuses({ image: "large", disk: { sizeGb: 20 } }, /^machine.gcp.disk: .*the image's 80/);
    assert.ok(harness.fake.calls.every(({ name }) => name.includes(".get")));
  });

  describe("the revision's template", () => {
    it("holds what the user set, and never changes between releases", async () => {
      assert.deepEqual((await traitsOf()).template, { project: PROJECT, image: "node-1" });
      const all = {
        network: "vpc",
        subnetwork: "nodes",
        publicIp: false,
        canIpForward: true,
        serviceAccount: "a@b.example",
        networkTags: ["a", "b"],
        disk: { sizeGb: 30, type: "pd-ssd" },
        metadata: { a: "b" },
        spot: true,
        instanceTemplate: "base",
      };
      harness.fake.project.templates[`projects/${PROJECT}/global/instanceTemplates/base`] = {};
      assert.deepEqual((await traitsOf(all)).template, { project: PROJECT, image: "node-1", ...all });
    });

    it("is the same after changes that need no new machine", async () => {
      const image = `projects/${PROJECT}/global/images/node-1`;
      const before = await traitsOf({ image, networkTags: ["a", "b"] });
      const after = await traitsOf(
        {
          project: undefined,
          image: `https://www.googleapis.com/compute/v1/${image}`,
          networkTags: ["b", "a"],
          zones: [...ZONES, "europe-west4-c"],
          machineTypes: ["n2-custom-4-8192", "e2-standard-2"],
          labels: { team: "shop" },
          metadata: {},
          spot: false,
          onDemandFallback: false,
        },
        { "gcp:project": PROJECT },
      );
      assert.deepEqual(after.template, before.template);
      const kept = after.placements.filter(({ zone, size }) => ZONES.includes(zone) && size === "e2-standard-2");
      assert.deepEqual(kept, before.placements);
    });
  });

  describe("from the stack and the environment", () => {
    const pinned = (settings, stack = {}) =>
      pinnedInputs(harness.settings({ project: undefined, zones: undefined, ...settings }), stackOf(stack));

    it("takes the project from the input, the stack, then each variable", () => {
      assert.throws(() => pinned(), /machine.gcp.project: is required/);
      const variables = ["CLOUDSDK_CORE_PROJECT", "GCLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT", "GOOGLE_PROJECT"];
      for (const [index, variable] of variables.entries()) {
        process.env[variable] = `project-${index}`;
        assert.equal(pinned().project, `project-${index}`);
      }
      assert.equal(pinned({}, { "gcp:project": "stack" }).project, "stack");
      assert.equal(pinned({ project: "input" }, { "gcp:project": "stack" }).project, "input");
    });

    it("uses one zone, or all of a region's", async () => {
      const [europe, america] = [
        [...ZONES, "europe-west4-c"],
        ["us-central1-a", "us-central1-b"],
      ];
      process.env.CLOUDSDK_COMPUTE_REGION = "us-central1";
      assert.deepEqual(await zonesOf(), america);
      process.env.GOOGLE_ZONE = "us-central1-b";
      assert.deepEqual(await zonesOf(), ["us-central1-b"]);
      assert.deepEqual(await zonesOf({}, { "gcp:region": "europe-west4" }), europe);
      assert.deepEqual(await zonesOf({}, { "gcp:region": "europe-west4", "gcp:zone": ZONES[1] }), [ZONES[1]]);
      assert.deepEqual(await zonesOf({ region: "us-central1" }), america);
      assert.deepEqual(await zonesOf({ subnetwork: "regions/europe-west4/subnetworks/a" }), europe);
    });

    it("pins where machines are, and no credential", () => {
      const stack = { "gcp:project": PROJECT, "gcp:region": "europe-west4", "gcp:accessToken": "secret" };
      assert.deepEqual(pinned({}, stack), { project: PROJECT, region: "europe-west4" });
    });

    it("names the setting that is wrong", async () => {
      await assert.rejects(traitsOf({}, { "gcp:defaultLabels": '{"Env":"a"}' }), /gcp:defaultLabels Env: expected/);
      await assert.rejects(traitsOf({}, { "gcp:defaultLabels": "{env" }), /gcp:defaultLabels: is not valid JSON/);
      process.env.GOOGLE_PROJECT = "1234";
      assert.throws(() => pinned(), /GOOGLE_PROJECT: expected a project ID/);
    });
  });

  it("loads the SDK only for a call", () => {
    const program = `
      const { createProvider } = require(${JSON.stringify(require.resolve("../../dist/providers/gcp/index.js"))});
      createProvider(${JSON.stringify(harness.settings())}, { stackSetting: (key) => ({ "gcp:accessToken": "x" })[key] });
      console.log(Object.keys(require.cache).filter((file) => /node_modules.@?google/.test(file)).length);`;
    assert.equal(execFileSync(process.execPath, ["-e", program], { encoding: "utf8" }).trim(), "0");
  });
});
