// Volumes and pods as storage drivers write them. The drivers themselves do not run.
const assert = require("node:assert/strict");
const { assertSucceeded } = require("./outcome.js");
const { MINUTE } = require("./pools.js");
const { deployOn } = require("./scriptedScheduling.js");
const { when } = require("./story/faults.js");
const { withoutChecker } = require("./unchecked.js");
const { OUTSIDER } = require("./world/objects.js");
const { GRANTS } = require("./world/rbac.js");

const namesOf = ({ cloud }) => cloud.all().map(({ name }) => name);
const HEALTHY = { healthyAt: "2030-01-01T00:00:00Z", failedAt: "" };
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

function addReplica({ cluster }, nodeID, state) {
  cluster.store("Replica").put({ metadata: { name: nodeID }, spec: { volumeName: "handle", nodeID, ...state } });
}

describe("the repair of a running machine that no restart mends, beside a Longhorn volume", () => {
  const FAILED = { ...HEALTHY, failedAt: "2030-01-01T00:10:00Z" };
  const REBUILDING = { healthyAt: "", failedAt: "" };

  /** The first replica is on the machine that breaks. Resolves to whether that is kept, and to what the run said. */
  async function repair(world, spec, replicas) {
    const names = namesOf(world);
    addVolume(world, "driver.longhorn.io");
    for (const [index, replica] of replicas.entries()) if (replica) addReplica(world, names[index], replica);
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

describe("a Longhorn volume whose one Node breaks while the other is drained and soaks", () => {
  it("keeps a replica", () =>
    withoutChecker({ spec: { rollout: { soak: "30m" } } }, async (world, spec) => {
      const { cluster, cloud, clock } = world;
      addVolume(world, "driver.longhorn.io");
      const drained = () => namesOf(world).find((name) => cluster.nodes.get(name)?.spec.unschedulable);
      const holders = [];
      const breakOther = when(drained, () => {
        holders.push(
          drained(),
          namesOf(world).find((name) => name !== drained()),
        );
        for (const nodeID of holders) addReplica(world, nodeID, HEALTHY);
        clock.after(2 * MINUTE, () => cloud.harm(cloud.machines.get(holders[1]), "broken"));
      });
      assert.ok((await world.stack.up({ ...spec, image: "second" }, breakOther)).error);
      assert.ok(holders.some((name) => cloud.machines.has(name)));
    }));
});

describe("a Longhorn volume with a replica on each of two fixed hosts", () => {
  it("counts the one on a host that has joined again", () =>
    withoutChecker(
      { traits: { hosts: ["h1", "h2"] }, spec: { size: 2, maxSurge: 0, maxUnavailable: 1 } },
      async (world, spec) => {
        addVolume(world, "driver.longhorn.io");
        for (const name of namesOf(world)) addReplica(world, name, HEALTHY);
        assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
      },
    ));
});

describe("a LINSTOR volume that allows no remote access", () => {
  for (const isOwn of [true, false])
    it(`keeps only the Node that it names, ${isOwn ? "in" : "outside"} the pool`, () =>
      withoutChecker({ alone: false }, async (world, spec) => {
        const before = namesOf(world);
        for (const name of [...before, OUTSIDER])
          world.cluster.nodes.patch(name, { metadata: { labels: { "linbit.com/hostname": name } } });
        addVolume(world, "linstor.csi.linbit.com", { "linbit.com/hostname": isOwn ? before[0] : OUTSIDER });
        await world.stack.up({ ...spec, image: "second" });
        assert.deepEqual(
          before.filter((name) => world.cloud.machines.has(name)),
          isOwn ? [before[0]] : [],
        );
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
        const labels = { [`${key}`]: "first" };
        world.cluster.nodes.patch(namesOf(world)[0], { metadata: { labels } });
        addVolume(world, driver, labels);
        const run = await world.stack.up({ ...spec, image: "second" });
        if (isLocal) assert.match(run.error.message, KEPT);
        else assertSucceeded(run);
      }));
});
