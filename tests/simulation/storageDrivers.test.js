// Volumes and pods as storage drivers write them. The drivers themselves do not run.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { deployOn } = require("./scriptedScheduling.js");
const { withoutChecker } = require("./unchecked.js");
const { GRANTS } = require("./world/rbac.js");

const namesOf = ({ cloud }) => cloud.all().map(({ name }) => name);
const KEPT = /holds the local volume of PersistentVolumeClaim default\/data/;

function addVolume({ cluster }, driver, labels = undefined) {
  const claimRef = { namespace: "default", name: "data" };
  const matchExpressions = Object.entries(labels ?? {}).map(([key, value]) => ({
    key,
    operator: "In",
    values: [value],
  }));
  const nodeAffinity = labels && { required: { nodeSelectorTerms: [{ matchExpressions }] } };
  cluster.store("PersistentVolumeClaim").put({ metadata: claimRef, spec: { volumeName: "pv" } });
  cluster
    .store("PersistentVolume")
    .put({ metadata: { name: "pv" }, spec: { claimRef, nodeAffinity, csi: { driver, volumeHandle: "handle" } } });
}

describe("the repair of a running machine that no restart mends, beside a Longhorn volume", () => {
  const HEALTHY = { healthyAt: "2030-01-01T00:00:00Z", failedAt: "" };
  const FAILED = { ...HEALTHY, failedAt: "2030-01-01T00:10:00Z" };
  const REBUILDING = { healthyAt: "", failedAt: "" };

  /** The first replica is on the machine that breaks. Resolves to whether that is kept, and to what the run said. */
  async function repair(world, spec, replicas) {
    const names = namesOf(world);
    addVolume(world, "driver.longhorn.io");
    for (const [index, replica] of replicas.entries()) {
      const where = { volumeName: "handle", nodeID: names[index] };
      if (replica)
        world.cluster.store("Replica").put({ metadata: { name: `r-${index}` }, spec: { ...where, ...replica } });
    }
    world.cloud.harm(world.cloud.all()[0], "broken");
    await world.clock.sleep(10 * MINUTE);
    const run = await world.stack.up(spec);
    return { isKept: namesOf(world).includes(names[0]), said: [run.error?.message, ...run.warnings].join("\n") };
  }

  for (const [what, replicas, isKept] of [
    ["its only replica", [FAILED], true],
    ["the replica that another was being rebuilt from", [FAILED, REBUILDING], true],
    ["one of two replicas that have both failed", [FAILED, FAILED], true],
    ["one of two replicas", [FAILED, HEALTHY], false],
    ["no replica", [undefined, HEALTHY], false],
  ])
    it(`${isKept ? "keeps" : "replaces"} one that has ${what}`, () =>
      withoutChecker({}, async (world, spec) => {
        const outcome = await repair(world, spec, replicas);
        assert.deepEqual([outcome.isKept, KEPT.test(outcome.said)], [isKept, isKept]);
      }));

  it("keeps it and names the permission under the released RBAC, even with none", () =>
    withoutChecker({}, async (world, spec) => {
      const { current } = GRANTS;
      const authorize = (request) => (request.kind.kind === "Replica" ? GRANTS.released : current).authorize(request);
      world.cluster.grants = { allows: current.allows.bind(current), authorize };
      const { isKept, said } = await repair(world, spec, [undefined, HEALTHY]);
      assert.ok(isKept);
      assert.match(said, /permission to list replicas\.longhorn\.io/);
    }));
});

describe("a drain that Longhorn's PodDisruptionBudget holds", () => {
  it("says what drain.force would cost", () =>
    withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
      const manager = { kind: "InstanceManager", apiVersion: "longhorn.io/v1beta2", replicas: 1, maxUnavailable: 0 };
      await deployOn(world, namesOf(world)[0], "manager", manager);
      const { error } = await world.stack.up({ ...spec, image: "second" });
      assert.match(error.message, /drain\.force may lose such a volume.*block-for-eviction/);
    }));
});

describe("a disk whose affinity only one Node meets", () => {
  for (const [driver, key, isLocal] of [
    ["csi.vsphere.vmware.com", "topology.csi.vmware.com/k8s-rack", false],
    ["ebs.csi.aws.com", "topology.ebs.csi.aws.com/outpost-id", false],
    ["csi.vsphere.vmware.com", "topology.csi.vmware.com/host", true],
  ])
    it(`${isLocal ? "keeps its" : "keeps no"} machine if that names ${key}`, () =>
      withoutChecker({ spec: { size: 1 } }, async (world, spec) => {
        const labels = { [key]: "first" };
        world.cluster.nodes.patch(namesOf(world)[0], { metadata: { labels } });
        addVolume(world, driver, labels);
        const run = await world.stack.up({ ...spec, image: "second" });
        if (isLocal) assert.match(run.error.message, KEPT);
        else assertSucceeded(run);
      }));
});
