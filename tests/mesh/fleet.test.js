// The Google side, under Pulumi's mocks.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { setTimeout: delay } = require("node:timers/promises");
const pulumi = require("@pulumi/pulumi");
const { ManagedMesh } = require("pulumi-muster");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { eventually } = require("../support/eventually");

const cluster = { name: "shop", location: "europe-west1", project: "apps" };
const GKE_CLUSTER = {
  selfLink: "https://container.googleapis.com/v1/projects/apps/locations/europe-west1/clusters/shop",
  endpoint: "203.0.113.1",
  privateClusterConfigs: [{ privateEndpoint: "10.0.0.2" }],
  masterAuths: [{ clusterCaCertificate: "Q0E=" }],
  releaseChannels: [{ channel: "RAPID" }],
  fleets: [],
};

/** Resolves with the inputs and options of what was declared, by kind, in the order in which it finished. */
async function declare(args, { gke, membership, feature, preview = false, options } = {}) {
  const declared = {};
  const optionsOf = {};
  const answers = {
    getCluster: () => gke !== null && { ...GKE_CLUSTER, ...gke },
    getMembership: membership,
    getFeature: feature,
  };
  const mocks = {
    async newResource({ type, name, inputs }) {
      if (/^(gcp|test):/.test(type)) await delay(20);
      declared[inputs.guardOf ? `${inputs.guardOf} guard` : type.split(":").at(-1)] = inputs;
      return { id: name, state: { ...inputs, revisionName: "asm-managed" } };
    },
    call({ token, inputs }) {
      const answer = answers[token.split(":").at(-1)]?.(inputs);
      // As Google's provider does: only a missing membership is an empty answer.
      if (!answer && token.endsWith("getMembership")) return {};
      if (!answer) throw Object.assign(new Error(), { details: `${token}: not found` });
      declared.lookedUp ??= true;
      return answer;
    },
  };
  await pulumi.runtime.setMocks(mocks, "muster", "test", preview);
  const note = ({ type, opts }) => void (optionsOf[type.split(":").at(-1)] = opts);
  new ManagedMesh("mesh", args, { transformations: [note], ...options?.() });
  await eventually("the mesh is declared", () => declared.MeshRevision, 10_000);
  const kinds = Object.keys(declared).filter((kind) => kind !== "ManagedMesh" && kind !== "lookedUp");
  return { ...declared, kinds, steps: Object.keys(declared), optionsOf };
}

const serverOf = ({ MeshRevision }) => loadKubeconfig({ kubeconfig: MeshRevision.kubeconfig.value }).server;

describe("a ManagedMesh's fleet resources", () => {
  it("are a membership, the feature and automatic management, all before the wait in the cluster", async () => {
    const made = await declare({ cluster: { name: "shop", location: "europe-west1" } });
    const guarded = ["Membership", "FeatureMembership"].flatMap((kind) => [kind, `${kind} guard`]);
    assert.deepEqual(made.kinds, ["Feature", ...guarded, "MeshRevision"]);
    assert.deepEqual(made["Membership guard"].kubeconfig, made.MeshRevision.kubeconfig);
    const path = "projects/apps/locations/europe-west1/clusters/shop";
    assert.deepEqual(made.Membership, {
      project: "apps",
      location: "global",
      membershipId: "shop-membership",
      endpoint: { gkeCluster: { resourceLink: `//container.googleapis.com/${path}` } },
      authority: { issuer: `https://container.googleapis.com/v1/${path}` },
      labels: made.Feature.labels,
    });
    assert.deepEqual(made.Feature, {
      project: "apps",
      location: "global",
      name: "servicemesh",
      labels: made.Membership.labels,
    });
    assert.deepEqual(made.FeatureMembership, {
      project: "apps",
      location: "global",
      feature: "servicemesh",
      membership: "shop-membership",
      membershipLocation: "global",
      mesh: { management: "MANAGEMENT_AUTOMATIC" },
    });
    assert.deepEqual(made.MeshRevision.fleetResources, ["Membership", "FeatureMembership"]);
    assert.match(made.MeshRevision.fleetMember, /\/clusters\/shop \(membership .+\/global\/shop-membership\)$/);
    assert.equal(made.optionsOf.Feature.retainOnDelete, true, "other clusters share the feature");
    assert.equal(serverOf(made), "https://203.0.113.1");
  });

  it("go in a separate fleet project, with a regional membership", async () => {
    const made = await declare({ cluster, fleet: { project: "fleet", membershipLocation: "europe-west1" } });
    assert.deepEqual(
      [made.Membership.project, made.Feature.project, made.FeatureMembership.project],
      ["fleet", "fleet", "fleet"],
    );
    assert.deepEqual(
      [made.Membership.location, made.FeatureMembership.membershipLocation],
      ["europe-west1", "europe-west1"],
    );
    assert.match(made.Membership.endpoint.gkeCluster.resourceLink, /projects\/apps\//);
  });

  it("reuse the membership that the cluster has in another project's fleet, and that fleet's feature", async () => {
    const gke = { fleets: [{ project: "1234", membershipId: "registered", membershipLocation: "europe-west1" }] };
    const inFleet = ({ project }) => project === "1234" && { effectiveLabels: {} };
    const made = await declare({ cluster }, { gke, membership: inFleet, feature: inFleet });
    assert.deepEqual(made.kinds, ["FeatureMembership", "FeatureMembership guard", "MeshRevision"]);
    const { project, membership, membershipLocation } = made.FeatureMembership;
    assert.deepEqual([project, membership, membershipLocation], ["1234", "registered", "europe-west1"]);
  });

  it("stay the same in the next run, which finds what the first one made", async () => {
    const first = await declare({ cluster });
    const gke = { fleets: [{ project: "1234", membershipId: "shop-membership", membershipLocation: "global" }] };
    const endpoints = [{ gkeClusters: [first.Membership.endpoint.gkeCluster] }];
    const found = () => ({ effectiveLabels: first.Membership.labels, endpoints });
    const second = await declare({ cluster }, { gke, membership: found, feature: found });
    for (const kind of ["Membership", "Feature", "FeatureMembership"]) assert.deepEqual(second[kind], first[kind]);

    const anothers = () => ({ effectiveLabels: { "muster-mesh": "another" } });
    assert.equal((await declare({ cluster }, { feature: anothers })).Feature, undefined);
  });

  it("follow the switches when those are set", async () => {
    const made = await declare({
      cluster,
      fleet: { createMembership: false, createFeature: "false", setManagement: false },
    });
    assert.deepEqual([made.kinds, made.MeshRevision.fleetResources], [["MeshRevision"], []]);
  });

  it("in revision mode are manual, and there only on request", async () => {
    const manual = await declare({ mode: "revision", cluster, fleet: {} });
    assert.deepEqual(
      [manual.FeatureMembership.mesh.management, manual.MeshRevision.channel],
      ["MANAGEMENT_MANUAL", "rapid"],
    );

    const gke = { releaseChannels: [{ channel: "EXTENDED" }] };
    const bare = await declare({ mode: "revision", cluster: { ...cluster, internalIp: true } }, { gke });
    assert.deepEqual(
      [bare.kinds, bare.MeshRevision.channel, serverOf(bare)],
      [["MeshRevision"], "regular", "https://10.0.0.2"],
    );
  });

  it("are looked up only after dependsOn, and left out of the preview of a cluster that does not exist yet", async () => {
    const options = () => ({ dependsOn: [new pulumi.CustomResource("test:index:Cluster", "shop", {})] });
    const { steps } = await declare({ cluster }, { options });
    assert.deepEqual(steps.slice(0, 3), ["Cluster", "ManagedMesh", "lookedUp"]);
    assert.deepEqual((await declare({ cluster }, { gke: null, preview: true })).kinds, ["MeshRevision"]);
  });

  it("have the type tokens that @pulumi/gcp registers", () => {
    const read = (file) => fs.readFileSync(require.resolve(`../../dist/components/managedMesh/${file}`), "utf8");
    const source = read("fleet") + read("membership");
    const tokens = source.match(/gcp:gkehub\/\w+:\w+/g);
    assert.equal(tokens.length, 5);
    for (const token of tokens) {
      const module = require.resolve(`@pulumi/gcp/${token.split(":")[1]}`);
      assert.ok(fs.readFileSync(module, "utf8").includes(token), token);
    }
  });

  it("refuse contradictions", async () => {
    await pulumi.runtime.setMocks({ newResource: ({ name }) => ({ id: name, state: {} }), call: () => ({}) });
    const refusals = [
      [{}, /cluster: is required in "automatic" mode/],
      [{ cluster, channel: "rapid" }, /channel: is chosen by Google in "automatic" mode; .* set mode to "revision"/],
      [{ mode: "revision", fleet: {} }, /cluster: is required with fleet/],
      [{ mode: "revision", channel: "extended" }, /channel: .*rapid.*regular.*stable/],
      [{ cluster: { ...cluster, internalIp: true }, kubeconfig: "~/config" }, /cluster\.internalIp: has no effect/],
      [{ cluster, chanel: "rapid" }, /chanel: unknown key/],
    ];
    for (const [args, message] of refusals) assert.throws(() => new ManagedMesh("mesh", args), { message });
  });
});
