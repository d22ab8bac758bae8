// Which membership gets the mesh, under Pulumi's mocks.
const assert = require("node:assert/strict");
const { mock } = require("node:test");
const pulumi = require("@pulumi/pulumi");
const { declareFleet } = require("../../dist/components/managedMesh/fleet");

const CLUSTER = {
  name: "shop",
  location: "europe-west1-b",
  project: "apps",
  selfLink: "https://container.googleapis.com/v1/projects/apps/zones/europe-west1-b/clusters/shop",
};
const OURS = "projects/apps/locations/europe-west1-b/clusters/shop";
const registered = (project) => ({
  fleets: [{ project, membershipId: "shop-membership", membershipLocation: "global" }],
});
const membershipOf = (path, effectiveLabels = {}) => ({
  effectiveLabels,
  endpoints: path ? [{ gkeClusters: [{ resourceLink: `//container.googleapis.com/${path}` }] }] : [],
});

/** `memberships` is by project. Resolves to the inputs of what was declared, by kind, and the warnings. */
async function declare({ cluster, fleet = {}, memberships = {}, feature }) {
  const declared = {};
  await pulumi.runtime.setMocks({
    newResource: ({ type, name, inputs }) => ((declared[type.split(":").at(-1)] = inputs), { id: name, state: {} }),
    call({ token, inputs }) {
      if (token.endsWith("getMembership")) return memberships[inputs.project] ?? {};
      if (!feature) throw Object.assign(new Error(), { details: "servicemesh not found" });
      return feature;
    },
  });
  const parent = new pulumi.ComponentResource("muster:index:ManagedMesh", "mesh");
  const warn = mock.method(console, "warn", () => {});
  try {
    await declareFleet({
      name: "mesh",
      urn: "urn",
      parent,
      cluster: { ...CLUSTER, ...cluster },
      fleet,
      automatic: true,
      access: { inputs: {} },
    });
    await pulumi.runtime.waitForRPCs();
    return { ...declared, warnings: warn.mock.calls.map((call) => call.arguments[0]).join() };
  } finally {
    warn.mock.restore();
  }
}

describe("a ManagedMesh's membership", () => {
  const others = {
    "in another location": "projects/apps/locations/us-central1/clusters/shop",
    "in another project": "projects/staging/locations/europe-west1-b/clusters/shop",
    "in a project that is known only by number": "projects/99/locations/europe-west1-b/clusters/shop",
    "with another name": "projects/apps/locations/europe-west1-b/clusters/till",
    "outside GKE": undefined,
  };
  for (const [which, path] of Object.entries(others)) {
    it(`is never that of a cluster ${which}`, async () => {
      const message = new RegExp(`fleet.membership: .*/shop-membership belongs to .*${path ?? which}, not to`);
      for (const [labels, fleet] of [
        [{}, {}],
        [{}, { createMembership: false }],
        [{ "muster-mesh": "another" }, {}],
      ]) {
        await assert.rejects(declare({ fleet, memberships: { apps: membershipOf(path, labels) } }), { message });
      }
    });
  }

  it("is reused however its link spells the cluster", async () => {
    for (const [path, cluster] of [
      [OURS, {}],
      [OURS.replace("locations", "zones"), {}],
      [OURS.replace("apps", "1234"), registered("1234")],
    ]) {
      const made = await declare({ cluster, memberships: { apps: membershipOf(path) } });
      assert.deepEqual([made.Membership, made.FeatureMembership.project], [undefined, "apps"]);
    }
  });

  it("is the one in the cluster's fleet, although its own project has another of that name", async () => {
    for (const [which, path] of Object.entries(others)) {
      const memberships = { apps: membershipOf(path), 77: membershipOf(OURS) };
      assert.equal((await declare({ cluster: registered("77"), memberships })).FeatureMembership.project, "77", which);
    }
  });

  it("follows the component that made it to another cluster", async () => {
    const { labels } = (await declare({})).Membership;
    const made = await declare({ memberships: { apps: membershipOf(others["in another location"], labels) } });
    assert.equal(made.Membership.endpoint.gkeCluster.resourceLink, `//container.googleapis.com/${OURS}`);
  });

  it("draws a warning where it may have a mesh setting, until setManagement decides", async () => {
    const feature = { effectiveLabels: {}, fleetDefaultMemberConfigs: [] };
    const withDefault = {
      ...feature,
      fleetDefaultMemberConfigs: [{ meshes: [{ management: "MANAGEMENT_AUTOMATIC" }] }],
    };
    const reused = { feature, memberships: { apps: membershipOf(OURS) } };
    assert.match((await declare(reused)).warnings, /made elsewhere.*"already exists".*setManagement to false/);
    assert.match((await declare({ feature: withDefault })).warnings, /gives new members a mesh setting by default/);

    const made = { feature: withDefault, memberships: { apps: membershipOf(OURS, { "muster-mesh": "any" }) } };
    const decided = [true, false].map((setManagement) => ({ ...reused, fleet: { setManagement } }));
    for (const quiet of [{}, { feature }, made, ...decided]) assert.equal((await declare(quiet)).warnings, "");
  });
});
