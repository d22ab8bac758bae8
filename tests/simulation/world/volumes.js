const { HOSTNAME, OUTSIDER, ZONE } = require("./objects.js");

const claimNameOf = ({ metadata, spec: { volumes: [volume] = [] } }) =>
  volume?.ephemeral ? `${metadata.name}-${volume.name}` : volume?.persistentVolumeClaim?.claimName;

/** Claims, and the volumes that are made for them when their pod is first placed. */
class Volumes {
  /** For each bound claim whose data is on one machine and outlives its pod: that Node, and since when. */
  local = new Map();
  /** For each bound claim whose disk attaches in one zone only: that zone. */
  #zones = new Map();

  /**
   * @param {import("./index.js").World} world
   * @param {import("./cluster.js").Cluster} cluster
   */
  constructor(world, cluster) {
    this.world = world;
    this.cluster = cluster;
    this.claims = cluster.store("PersistentVolumeClaim");
    this.volumes = cluster.store("PersistentVolume");
    cluster.store("Pod").watchers.add(({ type, object: pod, previous }) => {
      if (this.zoneOf(pod) && pod.spec.nodeName && (type === "DELETED" || !previous?.spec.nodeName))
        this.#reportAttachments(pod.spec.nodeName);
      if (type === "ADDED" && claimNameOf(pod) && !this.claims.get(claimNameOf(pod))) this.#claim(pod);
      if (type === "DELETED" && pod.spec.volumes?.[0].ephemeral) this.#release(claimNameOf(pod));
    });
  }

  /** The only Node that the pod's data lets it run on. */
  homeOf(pod) {
    return this.local.get(claimNameOf(pod))?.nodeName;
  }

  zoneOf(pod) {
    return this.#zones.get(claimNameOf(pod));
  }

  /** The claims whose data is on this Node. */
  on(nodeName) {
    return [...this.local].filter(([, volume]) => volume.nodeName === nodeName).map(([claim]) => claim);
  }

  isMounted(claim) {
    return this.cluster.pods.store.all().some((pod) => claimNameOf(pod) === claim);
  }

  provision(pod, nodeName) {
    const claim = this.claims.get(claimNameOf(pod));
    if (!claim || claim.spec.volumeName) return;
    const { name, namespace, uid, ownerReferences } = claim.metadata;
    const volumeName = `pvc-${this.volumes.version}`;
    const only = (key, value) => ({
      required: { nodeSelectorTerms: [{ matchExpressions: [{ key, operator: "In", values: [value] }] }] },
    });
    const zone = claim.spec.storageClassName === "zonal" && this.cluster.nodes.get(nodeName).metadata.labels[ZONE];
    if (zone) this.#zones.set(name, zone);
    const isLocal = claim.spec.storageClassName === "local";
    const source = isLocal
      ? { local: { path: "/data" }, nodeAffinity: only(HOSTNAME, nodeName) }
      : {
          csi: { driver: "disks.example.com", volumeHandle: volumeName },
          ...(zone && { nodeAffinity: only(ZONE, zone) }),
        };
    const spec = { ...source, claimRef: { kind: "PersistentVolumeClaim", name, namespace, uid } };
    this.volumes.put({ metadata: { name: volumeName }, spec, status: { phase: "Bound" } });
    this.claims.patch(name, { spec: { volumeName }, status: { phase: "Bound" } });
    if (isLocal && !ownerReferences) this.local.set(name, { nodeName, since: this.world.clock.now() });
    // A Node looks Ready for a while after its machine has gone. A later machine of that name does not have the data.
    if (nodeName !== OUTSIDER && !this.world.cloud.machines.has(nodeName)) this.lose(nodeName);
  }

  /** The data went with its machine. An operator then deletes each claim and its pod, so that both start afresh. */
  lose(nodeName) {
    const { pods } = this.cluster;
    for (const claim of this.on(nodeName)) {
      const volume = Object.assign(this.local.get(claim), { isLost: true });
      this.world.later("podCollection", () => {
        if (this.local.get(claim) !== volume) return;
        this.#release(claim);
        for (const pod of pods.store.all()) if (claimNameOf(pod) === claim) pods.remove(pod);
      });
    }
  }

  #reportAttachments(nodeName) {
    const { pods, nodes } = this.cluster;
    const attached = pods.on(nodeName).filter((pod) => this.zoneOf(pod));
    const volumesAttached = attached.map((pod) => ({ name: `kubernetes.io/csi/disks^${claimNameOf(pod)}` }));
    if (nodes.get(nodeName)) nodes.patch(nodeName, { status: { volumesAttached } });
  }

  #claim(pod) {
    const { name, namespace, uid } = pod.metadata;
    const { volume } = this.cluster.workloads.slotOf(pod).app;
    const owner = { apiVersion: "v1", kind: "Pod", name, uid, controller: true };
    this.claims.put({
      metadata: { name: claimNameOf(pod), namespace, ownerReferences: volume === "ephemeral" ? [owner] : undefined },
      spec: { accessModes: ["ReadWriteOnce"], storageClassName: volume === "ephemeral" ? "local" : volume },
      status: { phase: "Pending" },
    });
  }

  #release(claim) {
    this.volumes.remove(this.claims.get(claim)?.spec.volumeName);
    this.claims.remove(claim);
    this.local.delete(claim);
  }
}

module.exports = { Volumes };
