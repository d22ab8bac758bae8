const assert = require("node:assert/strict");
const { defineKind, Nodes, VolumeClaims, Volumes } = require("../../dist/kube/kinds");
const { setTimeout: sleep } = require("node:timers/promises");
const { startControlPlane } = require("../support/controlPlane");
const { eventually } = require("../support/eventually");
const { drivePool } = require("./driver");
const { usePoolFixture } = require("./fixture");
const { addWorkload } = require("./pods");

async function addVolume({ api, namespace }, key, value, source = { local: { path: "/data" } }, more = {}) {
  const name = `ledger-${namespace}`;
  const common = { accessModes: ["ReadWriteOnce"], storageClassName: "" };
  const matchExpressions = Object.entries({ ...more, [key]: value }).map(([key, value]) => ({
    key,
    operator: "In",
    values: [value].flat(),
  }));
  const nodeAffinity = key && { required: { nodeSelectorTerms: [{ matchExpressions }] } };
  await api.create(Volumes, {
    metadata: { name },
    spec: { ...common, ...source, capacity: { storage: "1Gi" }, nodeAffinity, claimRef: { namespace, name: "ledger" } },
  });
  await api.create(VolumeClaims, {
    metadata: { name: "ledger", namespace },
    spec: { ...common, volumeName: name, resources: { requests: { storage: "1Gi" } } },
  });
}

const KEPT = /is not deleted .* holds the local volume of PersistentVolumeClaim test-\d+\/ledger/;
const csi = { csi: { driver: "test.example.com", volumeHandle: "ledger" } };

describe("the data on a pool's machines, on a real API server with the least RBAC", () => {
  const world = usePoolFixture();
  const { args } = world;
  let pool, home;
  beforeEach(async () => {
    pool = drivePool();
    home = (await pool.up(args()))[0].name;
  });

  it("keeps the machine of a local volume that no pod uses from a rollout, a shrink and a repair", async () => {
    await addVolume(world, "kubernetes.io/hostname", home);
    await pool.preview(args({ version: "1.34.3" }));
    assert.match(pool.output, KEPT);
    await assert.rejects(pool.up(args({ version: "1.34.3" })), KEPT);
    await pool.up(args({ size: 1 }));
    await assert.rejects(pool.up(args({ size: 0 })), KEPT);
    world.inject({ sick: [home] });
    await pool.up(args({ size: 1 }));
    assert.deepEqual(world.names(), [home]);
  });

  it("keeps it from a rename, and lets a destroy take it, naming the claim", async () => {
    await world.api.patch(Nodes, { name: home }, { metadata: { labels: { "topolvm.io/node": home } } });
    await addVolume(world, "topolvm.io/node", home, csi);
    const green = drivePool("green", { beside: pool });
    green.run = pool.run = {};
    await green.up(args({ size: 1 }));
    await assert.rejects(pool.drop(), KEPT);
    assert.ok(world.names().includes(home));
    pool.run = {};
    await pool.destroy();
    assert.match(pool.output, new RegExp(`PersistentVolumeClaim test-\\d+/ledger is lost with ${home}`));
  });

  it("keeps it from a rename whose new Nodes have the label that the volume selects", async () => {
    const labels = { role: "db" };
    [{ name: home }] = await pool.up(args({ size: 1, labels }));
    await addVolume(world, "role", "db");
    // Timestamps are in whole seconds.
    await sleep(1000);
    const green = drivePool("green", { beside: pool });
    green.run = pool.run = {};
    await green.up(args({ size: 1, labels }));
    await assert.rejects(pool.drop(), KEPT);
    assert.ok(world.names().includes(home));
  });

  it("keeps it from a rename whose new pool was checked but never created", async () => {
    await addVolume(world, "kubernetes.io/hostname", home);
    const green = drivePool("green", { beside: pool });
    green.run = pool.run = {};
    await green.preview(args());
    await assert.rejects(pool.drop(), KEPT);
    assert.ok(world.names().includes(home));
  });

  it("keeps it from a move to another cluster, under a new name too, and says so in preview", async () => {
    await addVolume(world, "kubernetes.io/hostname", home);
    const other = await startControlPlane();
    try {
      const moved = args({ size: 0, kubeconfig: other.kubeconfig });
      pool.run = {};
      await pool.preview(moved);
      assert.match(pool.warnings, KEPT);
      await assert.rejects(pool.drop(), KEPT);
      const renamed = drivePool("green", { beside: pool });
      for (const attempt of ["first", "second"]) {
        renamed.run = pool.run = { attempt };
        await renamed.up(moved);
        await assert.rejects(pool.drop(), KEPT);
      }
      assert.deepEqual(world.names(), [home]);
    } finally {
      await other.stop();
    }
  });

  it("keeps it, and no other machine, from a pool that is deleted before it is replaced", async () => {
    await addVolume(world, "kubernetes.io/hostname", home);
    pool.run = {};
    await pool.resource().check({}, { ...args(), componentUrn: pool.state.componentUrn });
    await assert.rejects(pool.drop(), KEPT);
    assert.deepEqual(world.names(), [home]);
  });

  it("does not take a folder that two Nodes shared for local, once a run has left only one of them", async () => {
    const labels = { nfs: "yes" };
    await pool.up(args({ labels }));
    await addVolume(world, "nfs", "yes");
    await sleep(1000);
    await pool.up(args({ labels, version: "1.34.3", rollout: { holdBack: 1 } }));
    const machines = await pool.up(args({ labels, version: "1.34.3" }));
    assert.deepEqual(new Set(machines.map(({ version }) => version)), new Set(["1.34.3"]));
  });

  it("keeps a storage Node of a held rollout from its revert, since replicas may have moved there", async () => {
    await addVolume(world, undefined, undefined, { csi: { ...csi.csi, driver: "io.openebs.csi-mayastor" } });
    await sleep(1000);
    const machines = await pool.up(args({ version: "1.34.3", rollout: { holdBack: 1 } }));
    const { name } = machines.find(({ version }) => version === "1.34.3");
    await world.api.patch(Nodes, { name }, { metadata: { labels: { "openebs.io/engine": "mayastor" } } });
    await assert.rejects(pool.up(args()), KEPT);
  });

  it("keeps a copy of a volume whose Nodes two pools remove at once", async () => {
    const green = drivePool("green", { beside: pool });
    const homes = [home, (await green.up(args({ size: 1 })))[0].name];
    await addVolume(world, "kubernetes.io/hostname", homes, csi);
    const emptied = args({ size: 0, drain: { loadBalancerDelay: "3s" } });
    const runs = await Promise.allSettled([pool.up(emptied), green.up(emptied)]);
    assert.match(runs.map(({ reason }) => reason).join(), KEPT);
    assert.ok(homes.some((name) => world.names().includes(name)));
  });

  const LINSTOR = "linstor.csi.linbit.com";
  const SATELLITE = { "linbit.com/hostname": "satellite" };
  const CSI_NODE = "openebs.io/csi-node";
  for (const [product, driver, storage, client, key] of [
    [
      "LINSTOR",
      LINSTOR,
      { "linbit.com/sp-thin": "true" },
      { ...SATELLITE, "linbit.com/sp-DfltDisklessStorPool": "true" },
    ],
    ["Piraeus, which labels no storage pool", LINSTOR, SATELLITE, {}],
    [
      "Mayastor, whose affinity every client meets",
      "io.openebs.csi-mayastor",
      { "openebs.io/engine": "mayastor" },
      { [CSI_NODE]: "mayastor" },
      CSI_NODE,
    ],
  ]) {
    it(`keeps the storage Nodes of ${product}`, async () => {
      for (const name of world.names())
        await world.api.patch(Nodes, { name }, { metadata: { labels: { ...client, ...(name === home && storage) } } });
      await addVolume(world, key, client[key], { csi: { ...csi.csi, driver } });
      await assert.rejects(pool.up(args({ size: 0 })), KEPT);
      assert.deepEqual(world.names(), [home]);
    });
  }

  it("keeps the Node of a Longhorn volume's last replica until another has one", async () => {
    const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
    await world.api.create(defineKind("apiextensions.k8s.io/v1", "CustomResourceDefinition"), {
      metadata: { name: "replicas.longhorn.io" },
      spec: {
        group: "longhorn.io",
        scope: "Namespaced",
        names: { kind: "Replica", plural: "replicas" },
        versions: [{ name: "v1beta2", served: true, storage: true, schema }],
      },
    });
    const addReplica = (nodeID) =>
      world.api.create(defineKind("longhorn.io/v1beta2", "Replica"), {
        metadata: { name: nodeID, namespace: world.namespace },
        spec: { volumeName: "ledger", nodeID, healthyAt: "2027-01-01T00:00:00Z", failedAt: "" },
      });
    await eventually("the kind is served", () => addReplica(home).catch(() => false));
    await addVolume(world, undefined, undefined, { csi: { ...csi.csi, driver: "driver.longhorn.io" } });
    await assert.rejects(pool.up(args({ version: "1.34.3" })), KEPT);
    await addReplica(world.names().find((name) => name !== home));
    await pool.up(args({ version: "1.34.3" }));
    assert.ok(!world.names().includes(home));
  });

  it("lets it go with drain.deleteLocalData, and says so in preview", async () => {
    await addVolume(world, "kubernetes.io/hostname", home);
    await pool.up(args({ size: 0, drain: { deleteLocalData: true } }));
    assert.match(pool.output, /The local volumes of these claims are lost: test-\d+\/ledger/);
    assert.deepEqual(world.names(), []);
  });

  it("keeps the last of two machines that share a volume", async () => {
    await addVolume(world, "kubernetes.io/hostname", world.names());
    await assert.rejects(pool.up(args({ size: 0 })), KEPT);
    assert.equal(world.names().length, 1);
  });

  it("keeps it when someone has deleted its Node", async () => {
    await addVolume(world, "kubernetes.io/hostname", home);
    await world.api.delete(Nodes, { name: home });
    await pool.up(args());
    assert.match(pool.output, KEPT);
    assert.ok(world.names().includes(home));
  });

  it("does not take a zone's disk for local, although only one Node is in that zone", async () => {
    await world.api.patch(Nodes, { name: home }, { metadata: { labels: { "topology.kubernetes.io/zone": "a" } } });
    await addVolume(world, "topology.kubernetes.io/zone", "a", csi);
    await pool.up(args({ version: "1.34.3" }));
    assert.ok(!world.names().includes(home));
  });

  it("keeps it when its Node has lost the provisioner's labels", async () => {
    await addVolume(world, "directpv.min.io/node", home, csi, { "directpv.min.io/identity": "directpv-min-io" });
    await assert.rejects(pool.up(args({ version: "1.34.3" })), KEPT);
    await world.api.delete(Nodes, { name: home });
    await assert.rejects(pool.up(args({ size: 0 })), KEPT);
    assert.ok(world.names().includes(home));
  });

  it("keeps it when its deleted Node had another hostname than its name", async () => {
    await world.api.patch(Nodes, { name: home }, { metadata: { labels: { "kubernetes.io/hostname": "ip-10-0-0-1" } } });
    await pool.up(args({ size: 3 }));
    await addVolume(world, "kubernetes.io/hostname", "ip-10-0-0-1");
    await world.api.delete(Nodes, { name: home });
    await assert.rejects(pool.up(args({ size: 0 })), KEPT);
    assert.deepEqual(world.names(), [home]);
  });

  it("keeps it when the only other copy is on a Node that is down", async () => {
    await world.api.create(Nodes, { metadata: { name: "down", labels: { "kubernetes.io/hostname": "down" } } });
    await addVolume(world, "kubernetes.io/hostname", [home, "down"], csi);
    await assert.rejects(pool.up(args({ size: 0 })), KEPT);
    assert.deepEqual(world.names(), [home]);
  });

  for (const index of [0, 1]) {
    it(`keeps the unhealthy machine of a volume whose other copy has vanished (${index})`, async () => {
      const names = world.names();
      await addVolume(world, "kubernetes.io/hostname", names, csi);
      await world.silence(names[index], "False");
      await world.silence(names[1 - index]);
      world.vanish(names[1 - index]);
      await pool.up(args({ health: { maxUnhealthy: 2 } }));
      assert.match(pool.output, KEPT);
      assert.ok(world.names().includes(names[index]));
    });
  }

  it("does not take a cloud disk for local because it names the kind of machine too", async () => {
    const labels = { "csi.hetzner.cloud/location": "fsn1", "instance.hetzner.cloud/provided-by": "cloud" };
    await world.api.patch(Nodes, { name: home }, { metadata: { labels } });
    await addVolume(world, "csi.hetzner.cloud/location", "fsn1", csi, labels);
    await pool.up(args({ size: 0 }));
    assert.deepEqual(world.names(), []);
  });

  it("names a retained volume whose claim is deleted, and lets it go", async () => {
    await addVolume(world, "kubernetes.io/hostname", home);
    const phase = async () => (await world.api.get(Volumes, { name: `ledger-${world.namespace}` })).status.phase;
    await eventually("it is bound", async () => (await phase()) === "Bound");
    await world.api.delete(VolumeClaims, { name: "ledger", namespace: world.namespace });
    await eventually("it is released", async () => (await phase()) === "Released");
    await pool.up(args({ size: 0 }));
    assert.match(
      pool.output,
      /claims are lost: test-\d+\/ledger[^]*PersistentVolumeClaim test-\d+\/ledger is lost with/,
    );
  });

  it("names a retained volume that is reserved for a claim which does not exist", async () => {
    const nodeAffinity = {
      required: {
        nodeSelectorTerms: [{ matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values: [home] }] }],
      },
    };
    const claimRef = { namespace: world.namespace, name: "restored" };
    await world.api.create(Volumes, {
      metadata: { name: `restored-${world.namespace}` },
      spec: {
        accessModes: ["ReadWriteOnce"],
        capacity: { storage: "1Gi" },
        local: { path: "/data" },
        nodeAffinity,
        claimRef,
      },
    });
    await pool.preview(args({ size: 0 }));
    assert.match(pool.output, /claims are lost: test-\d+\/restored/);
  });

  it("names the pod of a local volume whose affinity fits the whole pool", async () => {
    await addVolume(world, "muster/pool", pool.state.owner);
    const volumes = [{ name: "data", persistentVolumeClaim: { claimName: "ledger" } }];
    await addWorkload(world, "Deployment", "books", { podSpec: { volumes } });
    await pool.preview(args({ version: "1.34.3" }));
    assert.match(pool.output, /hostPath data behind: test-\d+\/books-/);
  });

  it("holds allowReplace, inPlace and holdBack against settings that the provider reports as drift", async () => {
    const cloud = { subnet: "other" };
    await assert.rejects(pool.up(args({ cloud, rollout: { allowReplace: false } })), /rollout.allowReplace/);
    await assert.rejects(pool.up(args({ cloud, rollout: { strategy: "inPlace" } })), /rollout.strategy/);
    for (let run = 0; run < 2; run++) await pool.up(args({ cloud, rollout: { holdBack: 1 } }));
    assert.deepEqual(
      world
        .machines()
        .map(({ subnet }) => subnet)
        .sort(),
      ["other", undefined],
    );
  });

  it("holds inPlace against a move to another zone", async () => {
    await pool.up(args({ cloud: { placements: [{ zone: "a" }] }, rollout: { trigger: "1" } }));
    const moved = args({ cloud: { placements: [{ zone: "b" }] }, rollout: { trigger: "1", strategy: "inPlace" } });
    await assert.rejects(pool.up(moved), /rollout.strategy.*in a is no longer wanted/);
  });

  it("replaces what the platform retires, although allowReplace is false", async () => {
    world.inject({ retiring: [home] });
    await pool.up(args({ rollout: { allowReplace: false } }));
    assert.deepEqual(
      world.calls("delete").map(({ name }) => name),
      [home],
    );
  });
});

describe("a local volume, with the first release's RBAC", () => {
  const world = usePoolFixture({ rbac: "tests/pool/format1-rbac.yaml" });

  it("keeps its machine if a pod uses it, and the missing permission is named", async () => {
    const pool = drivePool();
    const [{ name }] = await pool.up(world.args({ size: 1 }));
    await addVolume(world, "kubernetes.io/hostname", name);
    await addWorkload(world, "Deployment", "db", {
      podSpec: { volumes: [{ name: "data", persistentVolumeClaim: { claimName: "ledger" } }] },
    });
    await assert.rejects(pool.up(world.args({ size: 1, version: "1.34.3" })), KEPT);
    assert.deepEqual(world.names(), [name]);
  });

  it("names the permission that hides the volumes which no pod uses", async () => {
    const pool = drivePool();
    await pool.up(world.args({ size: 1 }));
    await pool.preview(world.args({ size: 1, version: "1.34.3" }));
    assert.match(pool.output, /permission to list and watch persistentvolumes/);
  });
});
