// Which options reach the resource under each component. engine.test.js shows what they do there.
const assert = require("node:assert/strict");
const pulumi = require("@pulumi/pulumi");
const muster = require("pulumi-muster");
const { EksNodePool } = require("pulumi-muster/aws");
const { AzureNodePool } = require("pulumi-muster/azure");
const { GcpNodePool } = require("pulumi-muster/gcp");
const { UNKNOWN } = require("../../dist/inputs/parse");
const { differsAt, parsePath } = require("../../dist/inputs/propertyPath");
const { serve } = require("../../dist/resources/hosts/serve");

// Left unknown, so that no file is read.
const unknown = pulumi.output(pulumi.unknown);
const pool = { size: 1, version: "1.34", kubeconfig: unknown };
const charts = ["one", "two"].map((name) => ({ name, chart: "./chart" }));
const eks = { clusterName: unknown, instanceTypes: ["m7i.large"], subnetIds: ["subnet-00000001"] };
const gcp = { subnetwork: unknown, machineTypes: ["e2-medium"], project: "apps" };
const azure = {
  resourceGroup: "nodes",
  subnetId: require("../azure/fakeCompute").SUBNET_ID,
  sshPublicKey: require("../azure/fakeCompute").SSH_KEY,
  sizes: ["Standard_D4s_v5"],
};
const COMPONENTS = [
  [muster.NodePool, { ...pool, machine: { local: {} } }],
  [muster.Machine, { ...pool, size: undefined, machine: { local: {} } }],
  [muster.ChartSequence, { kubeconfig: unknown, charts, bootstrap: {} }],
  [muster.ManagedMesh, { mode: "revision" }],
  [muster.LocalCluster, {}],
  [EksNodePool, { ...pool, ...eks }],
  [GcpNodePool, { ...pool, ...gcp }],
  [AzureNodePool, { ...pool, ...azure }],
];

/** The options and inputs of each of Muster's resources, as a preview declares it. */
async function childrenOf(Component, options, args) {
  await pulumi.runtime.setMocks({ newResource: () => ({ state: {} }), call: () => ({}) }, "muster", "test", true);
  const children = [];
  const note = ({ type, opts, props }) => {
    if (type.includes("dynamic/muster:")) children.push({ ...opts, stored: props.resourceOptions });
  };
  const [, base] = COMPONENTS.find(([candidate]) => candidate === Component);
  new Component("it", { ...base, ...args }, { ...options, transformations: [note] });
  await pulumi.runtime.waitForRPCs();
  assert.notEqual(children.length, 0);
  return children;
}

describe("a component's resource options", () => {
  for (const [Component] of COMPONENTS) {
    it(`take time-outs and import to the resources of ${Component.name}`, async () => {
      const options = { customTimeouts: { create: "", delete: "1h30m" }, import: "an-id" };
      for (const child of await childrenOf(Component, options)) {
        assert.deepEqual(child.stored, { customTimeouts: { delete: "1h30m" }, import: true });
        assert.equal(child.import, undefined);
      }
    });

    it(`take retainOnDelete to the resources of ${Component.name}`, async () => {
      for (const child of await childrenOf(Component, { retainOnDelete: true })) assert.ok(child.retainOnDelete);
    });
  }

  const routes = [
    [muster.NodePool, ["hooks.afterDrain", "nothing", "labels["], [["hooks.afterDrain", "hookCode"]]],
    [muster.Machine, ["hooks.module", "taints[*].value"], [["hooks.module", 'taints["*"].value']]],
    [muster.LocalCluster, ["*"], [["version", "simulated", "cni"]]],
    [muster.ManagedMesh, ["channel"], [["channel"]]],
    [
      muster.ChartSequence,
      ["context", "bootstrap.tokens", "charts[1].version", 'charts[*].values["a.b"]'],
      [
        ["context", "bootstrap.tokens"],
        ["context", 'values["a.b"]'],
        ["context", "version", 'values["a.b"]'],
      ],
    ],
    [EksNodePool, ["imageId", "size", "join.before"], [["machine.aws.imageId", "size", "join.eks.before"]]],
    [EksNodePool, ["machine"], [["machine"]]],
    [GcpNodePool, ["image", "labels", "instanceLabels.a"], [["machine.gcp.image", "labels", "machine.gcp.labels.a"]]],
    [AzureNodePool, ["image", "version"], [["machine.azure.image", "version"]]],
  ];
  for (const [Component, paths, expected] of routes) {
    it(`translate ${paths.join(", ")} on ${Component.name}`, async () => {
      const children = await childrenOf(Component, { ignoreChanges: paths, replaceOnChanges: paths });
      assert.deepEqual(
        children.map((child) => [child.ignoreChanges, child.stored]),
        expected.map((routed) => [routed, { replaceOnChanges: routed }]),
      );
    });
  }

  it("keep a preset's default image with the input that chooses it", async () => {
    for (const [Preset, input, image, own] of [
      [EksNodePool, "version", "machine.aws.imageId", { imageId: "ami-00000001" }],
      [GcpNodePool, "machineTypes", "machine.gcp.image", { image: "node-1" }],
      [AzureNodePool, "sizes", "machine.azure.image", { image: "a:b:c:1" }],
    ]) {
      const options = { ignoreChanges: [input], replaceOnChanges: [input] };
      const [[byDefault], [given]] = [await childrenOf(Preset, options), await childrenOf(Preset, options, own)];
      assert.deepEqual(
        [byDefault.ignoreChanges, byDefault.replaceOnChanges, given.ignoreChanges].map((all) => all.includes(image)),
        [true, false, false],
      );
    }
  });

  it("are refused where they cannot work", async () => {
    for (const [Component, options, reason] of [
      [EksNodePool, { ignoreChanges: ["securityGroupIds"] }, /ignoreChanges: "securityGroupIds" .* with a transform/],
      [GcpNodePool, { replaceOnChanges: ["nat"] }, /replaceOnChanges: "nat" is not supported/],
      [AzureNodePool, { ignoreChanges: ["resourceGroup"] }, /"resourceGroup" is not supported/],
      [muster.ManagedMesh, { ignoreChanges: ["fleet.project"] }, /"fleet.project" is not supported/],
      [EksNodePool, { customTimeouts: { update: "1000h" } }, /customTimeouts.update: .* at most 24 days/],
    ]) {
      const [{ stored }] = await childrenOf(Component, options);
      assert.equal(stored.refusals.length, 1);
      assert.match(stored.refusals[0], reason);
    }
  });

  it("only warn where the stack has them already, or is from a release that ignored them", async () => {
    const warnings = [];
    const log = { warn: (message) => warnings.push(message) };
    const link = { signal: new AbortController().signal, track: (work) => work(), logFor: () => log };
    const plain = { componentUrn: "urn:pulumi:a::b::c::d", kubeconfig: UNKNOWN };
    const importing = { ...plain, resourceOptions: { import: true } };
    const check = (olds, news) => serve("MeshRevision", link).check(olds, news);

    assert.match((await check({}, importing)).failures[0].reason, /import: is not supported/);
    assert.equal((await check((await check({}, plain)).inputs, importing)).failures.length, 1);
    const upgraded = await check(plain, importing);
    assert.deepEqual([upgraded.failures, (await check(upgraded.inputs, importing)).failures], [[], []]);
    assert.equal(warnings.length, 2);
  });
});

describe("a property path", () => {
  it("is read as Pulumi reads it", () => {
    assert.deepEqual(parsePath('a.b-c[0]["d.\\"e"][*].*'), ["a", "b-c", 0, 'd."e', "*", "*"]);
    assert.deepEqual(parsePath('["a"].b'), ["a", "b"]);
    for (const malformed of ["", ".a", "a.", "a[b]", 'a["b]']) assert.deepEqual(parsePath(malformed), []);
  });

  it("finds what was changed, added or removed there, or is not known yet", () => {
    const before = { list: [{ a: 1, b: 1 }], map: { a: 1 } };
    const differs = (text, after) => differsAt(parsePath(text), before, { ...before, ...after });
    assert.ok(!differs("list[*].a", { list: [{ a: 1, b: 2 }] }));
    assert.ok(!differs("map.b", { map: { a: 2, b: null } }));
    assert.ok(differs("list[*].a", { list: [{ a: 1 }, { a: 1 }] }));
    assert.ok(differs("map.*", { map: undefined }));
    assert.ok(differs("map.b", { map: UNKNOWN }));
  });
});
