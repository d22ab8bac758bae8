// Today's code on the state, records, Nodes and instance labels that the first release wrote. If one of these fails,
// mend the code and not the snapshot. The tests are steps in the life of one stack.
const assert = require("node:assert/strict");
const muster = require("pulumi-muster");
const { ConfigMaps, Leases, Nodes, Secrets } = require("../../dist/kube/kinds");
const { cloudlessEnvironment } = require("../clouds/socketGuard");
const { TOKEN, startFakeCompute } = require("../gcp/fakeCompute");
const { startControlPlane } = require("../support/controlPlane");
const { newStack } = require("../support/engine");
const { eventually } = require("../support/eventually");
const { programOf, register } = require("./program");
const { restore, snapshot } = require("./restore");

const revisionOf = ({ labels }) => labels["muster-revision"];
const inPool = (pool, instances) => instances.filter(({ name }) => name.startsWith(`${pool}-`));
const OLD = revisionOf(inPool("resting", snapshot.instances)[0]);
const NEW = snapshot.instances.map(revisionOf).find((revision) => revision !== OLD);

describe("a stack that the first release wrote", () => {
  let plane, fake, stack, place;
  const booted = [];
  const up = (changes) => stack.up(programOf(muster, place, changes));
  const idsOf = (instances) => instances.map(({ id }) => id).sort();
  const live = (pool) => inPool(pool, fake.project.instances);
  const recorded = (pool, revision) =>
    inPool(pool, snapshot.instances).filter((instance) => !revision || revisionOf(instance) === revision);
  const ours = async (kind) =>
    (await plane.api.list(kind, { namespace: "kube-system", labelSelector: "muster/pool" })).items;

  before(async () => {
    fake = await startFakeCompute({ onBoot: ({ name }) => (booted.push({ name }), register(plane.api, Nodes, name)) });
    const env = { ...cloudlessEnvironment(), GOOGLE_OAUTH_ACCESS_TOKEN: TOKEN };
    [plane, stack] = await Promise.all([startControlPlane(), newStack({ env })]);
    place = { kubeconfig: plane.kubeconfigPath, endpoint: fake.url };
    await restore({ api: plane.api, fake, stack: stack.stack, place });
    // The machine that was still booting when its run died has joined since.
    const joined = snapshot.Node.map(({ metadata }) => metadata.name);
    for (const name of fake.names()) if (!joined.includes(name)) await register(plane.api, Nodes, name);
    await eventually("the API server's taints for new Nodes are lifted", async () =>
      (await plane.api.list(Nodes)).items.every(({ spec }) => !spec.taints?.some(({ key }) => /not-ready/.test(key))),
    );
  });
  after(async () => {
    stack?.remove();
    await plane?.stop();
    await fake?.stop();
  });

  it("is brought up to date with no resource made, replaced or deleted", async () => {
    const { resourceChanges } = (await up()).summary;
    assert.deepEqual(Object.keys(resourceChanges).sort(), ["same", "update"]);
  });

  for (const [pool, where] of [
    ["resting", "at rest"],
    ["held", "under holdBack"],
  ]) {
    it(`keeps every machine of a pool ${where}`, () => {
      assert.deepEqual([idsOf(live(pool)), inPool(pool, booted)], [idsOf(recorded(pool)), []]);
      assert.deepEqual(live(pool).map(revisionOf), recorded(pool).map(revisionOf));
    });
  }

  for (const pool of ["failed", "killed"]) {
    it(`finishes a rollout that had ${pool === "killed" ? "been killed" : "failed"}, with the new machines it had`, () => {
      const kept = idsOf(recorded(pool, NEW));
      assert.deepEqual(live(pool).map(revisionOf), [NEW, NEW, NEW]);
      assert.deepEqual(idsOf(live(pool)).slice(0, kept.length), kept);
      assert.equal(inPool(pool, booted).length, 3 - kept.length);
    });
  }

  it("has a Node for each machine, with no cordon, taint, lease or token left from those runs", async () => {
    const nodes = (await plane.api.list(Nodes)).items;
    assert.deepEqual(nodes.map(({ metadata }) => metadata.name).sort(), fake.names().sort());
    for (const { metadata, spec } of nodes) {
      const taint = { key: "dedicated", value: metadata.labels.pool, effect: "NoSchedule" };
      assert.deepEqual([spec.unschedulable, spec.taints], [undefined, [taint]]);
    }
    assert.deepEqual([await ours(Leases), await ours(Secrets)], [[], []]);
  });

  it("has nothing to do in the next run", async () => {
    assert.deepEqual(Object.keys((await up()).summary.resourceChanges), ["same"]);
  });

  it("knows which labels, annotations and taints were Muster's, and lets held machines go on", async () => {
    const bare = { labels: undefined, annotations: undefined, taints: undefined, instanceLabels: {} };
    await up({ resting: bare, held: { rollout: {} } });
    assert.deepEqual(idsOf(live("resting")), idsOf(recorded("resting")));
    for (const { name, labels } of live("resting")) {
      const { metadata, spec } = await plane.api.get(Nodes, { name });
      const left = [labels.team, metadata.labels.pool, metadata.annotations["example.com/note"], spec.taints];
      assert.deepEqual(left.filter(Boolean), []);
    }
    assert.deepEqual([live("held").map(revisionOf), inPool("held", booted).length], [[NEW, NEW, NEW], 2]);
  });

  it("is destroyed whole", async () => {
    await stack.destroy();
    assert.deepEqual([fake.names(), (await plane.api.list(Nodes)).items, await ours(ConfigMaps)], [[], [], []]);
  });
});
