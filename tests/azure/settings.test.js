const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { PACE } = require("../../dist/providers/azure/resourceManager");
const providers = { azure: require("../../dist/providers/azure"), aks: require("../../dist/providers/aks") };
const { guardSockets } = require("../clouds/socketGuard");
const { SSH_KEY, SUBNET_ID } = require("./fakeCompute");
const { SUBSCRIPTION } = require("./fakeResourceManager");
const { parseSettings, runWith, signal } = require("./harness");

const OTHER = "99999999-1bf0-4dda-aec3-111122223333";
const sizes = ["Standard_D4s_v5"];
const LEAST = {
  azure: { resourceGroup: "Nodes", subnetId: SUBNET_ID, image: "a:b:c:1", sshPublicKey: SSH_KEY, sizes },
  aks: { resourceGroup: "Nodes", cluster: "Prod", agentPool: "machines", sizes },
};
const PLACE = { "azure-native:location": "westeurope", "azure-native:subscriptionId": SUBSCRIPTION };

const parse = (kind, overrides) => parseSettings(kind, { ...LEAST[kind], ...overrides });
const pinned = (kind, overrides, config) => providers[kind].pinnedInputs(parse(kind, overrides), runWith(config));
const templateOf = async (kind, overrides) =>
  (await providers[kind].createProvider(parse(kind, overrides), runWith(PLACE)).describe(signal)).template;

describe("the settings of azure and aks", () => {
  guardSockets(() => []);

  it("refuse bad values, naming the property and what is accepted", () => {
    const manyTags = Object.fromEntries(Array.from({ length: 45 }, (_, index) => [`t${index}`, ""]));
    const cases = [
      ["azure", { size: "Standard_D4s_v5" }, /^size: unknown key "size"; accepted: .*sizes/],
      ["azure", { sizes: [] }, /^sizes: expected at least one/],
      ["azure", { sizes: ["D4s v5"] }, /^sizes\[0\]: expected a size such as/],
      ["azure", { zones: ["westeurope-1"] }, /^zones\[0\]: expected a zone's number/],
      ["azure", { resourceGroup: "/subscriptions/x/resourceGroups/y" }, /^resourceGroup: .*not its id/],
      ["azure", { resourceGroup: ".." }, /^resourceGroup: /],
      ["azure", { subnetId: "nodes" }, /^subnetId: .*virtualNetworks\/…\/subnets\/…/],
      ["azure", { image: "Ubuntu2404" }, /^image: expected "publisher:offer:sku:version"/],
      ["azure", { sshPublicKey: "-----BEGIN OPENSSH PRIVATE KEY-----\nsecret" }, /^sshPublicKey: (?!.*secret)/s],
      ["azure", { adminUsername: "root" }, /^adminUsername: /],
      ["azure", { disk: { sizeGb: 0 } }, /^disk.sizeGb: expected a whole number from 1 to 4095/],
      ["azure", { tags: { "kubernetes.io/cluster": "x" } }, /^tags\["kubernetes.io\/cluster"\]: .*without/],
      ["azure", { tags: { "Muster-Owner": "x" } }, /reserved/],
      ["azure", { tags: { team: "a", Team: "b" } }, /^tags: two names differ only in case/],
      ["azure", { tags: { note: "x".repeat(257) } }, /^tags.note: expected at most 256/],
      ["azure", { tags: manyTags }, /^tags: expected at most 44 tags/],
      ["azure", { endpoint: "http://127.0.0.1:1" }, /^endpoint: expected "https:/],
      ["azure", { clientSecret: "x" }, /^clientSecret: unknown key/],
      ["aks", { image: "a:b:c:1" }, /^image: unknown key/],
      ["aks", { agentPool: "Machines" }, /^agentPool: expected up to 12 lower-case/],
      ["aks", { cluster: "a/../b" }, /^cluster: /],
      ["aks", { osSku: "Windows2022" }, /^osSku: expected a Linux/],
    ];
    for (const [kind, overrides, message] of cases) assert.throws(() => parse(kind, overrides), { message });
  });

  it("take ordinary spellings", () => {
    const given = { zones: [1, "2"], spot: "true", tags: { cost: 42 }, sshPublicKey: `\uFEFF${SSH_KEY} me@here\r\n` };
    const { zones, spot, tags, sshPublicKey } = parse("azure", given);
    assert.deepEqual([zones, spot, tags, sshPublicKey], [["1", "2"], true, { cost: "42" }, `${SSH_KEY} me@here`]);
  });

  describe("the template", () => {
    it("has a fixed form, since a change would replace everyone's machines", async () => {
      assert.deepEqual(await templateOf("azure", { spot: true, disk: { sizeGb: "64" } }), {
        resourceGroup: "nodes",
        subnetId: SUBNET_ID.toLowerCase(),
        image: "a:b:c:1",
        spot: true,
        sshPublicKey: SSH_KEY,
        disk: { sizeGb: 64 },
      });
      assert.deepEqual(await templateOf("aks"), { resourceGroup: "nodes", cluster: "prod", agentPool: "machines" });
    });

    it("ignores fallbacks, tags, the account, and other ways to write the same", async () => {
      process.env.MUSTER_AZURE_ACCESS_TOKEN = "static";
      const harmless = {
        ...{ sizes: [...sizes, "Standard_D8s_v5"], zones: [1], onDemandFallback: false, tags: { a: "b" } },
        ...{ subscriptionId: SUBSCRIPTION, environment: "public", endpoint: "https://127.0.0.1:1" },
        ...{ resourceGroup: "NODES", spot: false, disk: {} },
      };
      assert.deepEqual(await templateOf("aks", harmless), await templateOf("aks"));
      const respelled = { subnetId: SUBNET_ID.toUpperCase(), sshPublicKey: `${SSH_KEY} note`, identityIds: [] };
      assert.deepEqual(await templateOf("azure", { ...harmless, ...respelled }), await templateOf("azure"));
    });

    it("holds every other setting", async () => {
      const outside = ["sizes", "zones", "onDemandFallback", "tags", "location", "subscriptionId", "environment"];
      for (const kind of ["azure", "aks"]) {
        const { shape } = require(`../../dist/providers/${kind}/settings`)[`${kind}Settings`];
        const keys = Object.keys(shape).filter((key) => !outside.includes(key) && !key.startsWith("endpoint"));
        const settings = { ...Object.fromEntries(keys.map((key) => [key, "set"])), sizes };
        const { template } = await providers[kind].createProvider(settings, runWith(PLACE)).describe(signal);
        assert.deepEqual(Object.keys(template).sort(), keys.sort());
      }
    });
  });

  describe("the account", () => {
    it("comes from the inputs, else the stack, else the environment, and is pinned without credentials", () => {
      Object.assign(process.env, { ARM_SUBSCRIPTION_ID: OTHER, ARM_ENVIRONMENT: "AzureChinaCloud" });
      Object.assign(process.env, { ARM_LOCATION: "China North 3", ARM_CLIENT_SECRET: "hush" });
      assert.deepEqual(pinned("aks"), { subscriptionId: OTHER, environment: "china" });
      const config = { "azure-native:subscriptionId": SUBSCRIPTION, "azure-native:environment": "usgovernment" };
      const expected = { subscriptionId: SUBSCRIPTION, environment: "usgovernment", location: "chinanorth3" };
      assert.deepEqual(pinned("azure", {}, config), expected);
      const inputs = { subscriptionId: OTHER, environment: "public" };
      assert.deepEqual(pinned("aks", inputs, config), inputs);
    });

    it("is the subnet's when nothing names one", () => {
      assert.equal(pinned("azure", { location: "westeurope" }).subscriptionId, SUBSCRIPTION);
    });

    it("is refused when it is missing or cannot be right", () => {
      const cases = [
        ["aks", {}, /^machine.aks.subscriptionId: is required; .*azure-native:subscriptionId or ARM_SUBSCRIPTION_ID/],
        ["aks", { "azure-native:subscriptionId": "Production" }, /^machine.aks.subscriptionId: .*GUID/],
        ["azure", {}, /^machine.azure.location: is required/],
        ["azure", { ...PLACE, "azure-native:subscriptionId": OTHER }, /but the subnet is in 0b1f/],
        ["azure", { ...PLACE, "azure-native:environment": "german" }, /^machine.azure.environment: /],
        ["azure", { ...PLACE, "azure-native:metadataHost": "private.invalid" }, /does not support .*metadataHost/],
      ];
      for (const [kind, config, message] of cases) assert.throws(() => pinned(kind, {}, config), { message });
    });

    it("never takes a real sign-in to another endpoint", () => {
      Object.assign(process.env, { ARM_CLIENT_SECRET: "hush", MUSTER_AZURE_ACCESS_TOKEN: "" });
      for (const kind of ["azure", "aks"]) {
        const settings = parse(kind, { endpoint: "https://127.0.0.1:1" });
        assert.throws(() => providers[kind].createProvider(settings, runWith(PLACE)), /endpoint: needs a token/);
      }
    });
  });

  it("poll within Azure's limit for one machine, 36 reads at once and 12 a minute, with room for others", () => {
    let [tokens, fewest] = [36, 36];
    for (let ms = PACE.firstMs, polls = 0; polls < 1000; polls++, ms = Math.min(ms * 1.5, PACE.longestMs)) {
      fewest = Math.min(fewest, --tokens);
      tokens = Math.min(36, tokens + (ms * 12) / 60_000);
    }
    assert.ok(fewest >= 24, `only ${fewest} reads are left`);
  });

  it("load no SDK until Azure is called", () => {
    const script = `
      const [{ azure, aks }, config] = JSON.parse(process.argv[1]);
      const run = { stackSetting: (key) => config[key] };
      const made = Object.entries({ azure, aks }).map(([kind, s]) => require("./dist/providers/" + kind).createProvider(s, run));
      Promise.all(made.map((provider) => provider.describe())).then(() => console.log(JSON.stringify(seen)));`;
    const watch = `const seen = []; require("node:module").registerHooks({ resolve: (name, context, next) => (seen.push(name), next(name, context)) });`;
    const output = execFileSync(process.execPath, ["-e", watch + script, JSON.stringify([LEAST, PLACE])]);
    const packages = new Set(JSON.parse(output).filter((name) => !/^(\.|node:)/.test(name)));
    assert.deepEqual([...packages], ["zod"]);
  });
});
