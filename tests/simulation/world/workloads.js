const { podOf, podSpecOf, putControllers, referenceTo } = require("./manifests.js");
const { barringTaint, isFinished, isHealthy, isTerminating } = require("./objects.js");

const DEFAULTS = {
  /** Or StatefulSet, Job or DaemonSet. */
  kind: "Deployment",
  namespace: "default",
  replicas: 0,
  /** Of its PodDisruptionBudget. Without it there is none. */
  maxUnavailable: undefined,
  /** How many ReplicaSets share a Deployment's pods, as in a paused rollout. */
  revisions: 1,
  strategy: { type: "RollingUpdate" },
  /** Whether a StatefulSet starts a pod only when those before it are Ready. */
  ordered: false,
  /** `local`, `network`, `zonal` or `ephemeral`. */
  volume: undefined,
  /** The topology key of a required anti-affinity among its pods. */
  apartBy: undefined,
  /** The topology key of a strict spread with a `maxSkew` of 1. */
  spreadBy: undefined,
  /** Which taints: `none`, `dedicated` or `all`. */
  tolerates: "dedicated",
  /** The name of the only Node that its pods select. */
  pinnedTo: undefined,
  /** Its pods select a label that no Node has. */
  unplaceable: false,
  /** Whether its pods crash on the image that is made to crash them. */
  fragile: true,
  /** Whether its last replica crashes wherever it runs. */
  limping: false,
  /** How long each pod of a Job works. */
  runsForMs: undefined,
  annotations: undefined,
};

const hashOf = ({ metadata }) => metadata.labels["pod-template-hash"];
const controllerOf = ({ metadata }) => metadata.ownerReferences?.find(({ controller }) => controller);
/** A ReplicaSet that has too many pods deletes the lowest first. */
const rankOf = (pod) =>
  !pod || isTerminating(pod) ? 0 : !pod.spec.nodeName ? 1 : pod.status.phase === "Pending" ? 2 : isHealthy(pod) ? 4 : 3;

/** The controllers of Deployments, StatefulSets, Jobs and DaemonSets. Each replica is a slot that holds its latest pod. */
class Workloads {
  apps = new Map();
  daemonSets = [];
  #slots = new Map();
  #queued = new Set();
  #made = 0;

  /**
   * @param {import("./index.js").World} world
   * @param {import("./cluster.js").Cluster} cluster
   */
  constructor(world, cluster) {
    this.world = world;
    this.cluster = cluster;
    cluster.store("Pod").watchers.add(({ type, object: pod }) => {
      const slot = this.slotOf(pod);
      if (type === "ADDED" || slot.pod?.metadata.uid === pod.metadata.uid)
        slot.pod = type === "DELETED" ? undefined : pod;
      if (slot.app.kind === "Deployment") this.#followLabels(slot, pod, type);
      if (isFinished(pod) && !slot.isDone) {
        slot.isDone = true;
        const succeeded = [...slot.app.slots.values()].filter(({ isDone }) => isDone).length;
        cluster.store("Job").patch(slot.app.name, { status: { succeeded } });
      }
      cluster.budgets.update(slot.app);
      if (type === "DELETED" || isTerminating(pod) || slot.app.ordered) this.#queue(slot.app);
    });
    cluster.store("Node").watchers.add(({ object: node }) => {
      for (const app of this.daemonSets) if (this.#lacksDaemon(app, node)) this.#queue(app);
    });
  }

  /** @param {Partial<typeof DEFAULTS> & { apiVersion?: string }} options */
  deploy(name, options) {
    const apiVersion = options.kind === "Job" ? "batch/v1" : "apps/v1";
    const settings = { ...DEFAULTS, apiVersion, ...options, name };
    /** By name, the pods that have left their ReplicaSet. */
    const released = new Map();
    const app = { ...settings, podSpec: podSpecOf(settings), slots: new Map(), released, evictions: 0 };
    this.apps.set(name, app);
    if (app.kind === "DaemonSet") this.daemonSets.push(app);
    this.scale(app, app.replicas);
    return app;
  }

  scale(app, replicas) {
    app.hasShrunk ||= replicas < app.replicas;
    app.replicas = replicas;
    app.owners = putControllers(this.cluster, app);
    for (let size = app.slots.size; size > replicas; size--) this.#dropReplica(app, app.slots.get(size - 1));
    for (let key = app.slots.size; key < replicas; key++) app.slots.set(key, { app, key });
    this.cluster.budgets.update(app);
    this.#queue(app);
  }

  slotOf(pod) {
    return this.#slots.get(pod.metadata.name);
  }

  /** The latest pod of each replica, and those that have left their ReplicaSet. */
  podsOf({ slots, released }) {
    return [...[...slots.values()].flatMap(({ pod }) => pod ?? []), ...released.values()];
  }

  /** Whether this pod, which has a Node, fails there. */
  crashes(pod) {
    const { app, key } = this.slotOf(pod);
    const image = this.world.cloud.machines.get(pod.spec.nodeName)?.image;
    if (app.kind === "DaemonSet") return image === "noDaemon";
    return (app.fragile && image === "crashing") || (app.limping && key === app.replicas - 1);
  }

  /** A StatefulSet drops its last replica. A ReplicaSet drops its weakest, whose place the last one takes. */
  #dropReplica(app, last) {
    const isRival = ({ key }) => app.kind === "Deployment" && (last.key - key) % app.owners.length === 0;
    const [weakest] = [last, ...[...app.slots.values()].filter(isRival)].sort((a, b) => rankOf(a.pod) - rankOf(b.pod));
    app.slots.delete(last.key);
    if (weakest !== last) app.slots.set(weakest.key, Object.assign(last, { key: weakest.key }));
    if (weakest.pod) this.cluster.pods.terminate(weakest.pod);
  }

  #followLabels(slot, pod, type) {
    const { released } = slot.app;
    const { name } = pod.metadata;
    if (type === "DELETED") return void released.delete(name);
    if (hashOf(pod) && !released.has(name)) return;
    if (slot.pod === pod) slot.pod = undefined;
    released.set(name, pod);
    this.#queue(slot.app);
  }

  /** A ReplicaSet lets go of a pod that it no longer selects, and adopts one that it selects and that has no controller. */
  #claim(app, pod) {
    const { store } = this.cluster.pods;
    const { name, ownerReferences } = pod.metadata;
    if (!hashOf(pod) && controllerOf(pod)?.kind === "ReplicaSet") {
      store.patch(name, { metadata: { ownerReferences: ownerReferences.filter(({ controller }) => !controller) } });
    }
    const owner = app.owners.find((replicaSet) => hashOf(replicaSet) === hashOf(pod));
    if (!owner || controllerOf(pod) || isTerminating(pod)) return;

    const home = this.slotOf(pod);
    const isRival = ({ key }) =>
      app.owners[key % app.owners.length] === owner && !(app.limping && key === app.replicas - 1);
    const rivals = [...app.slots.values()].filter(isRival);
    const [weakest] = rivals.toSorted(
      (a, b) => rankOf(a.pod) - rankOf(b.pod) || Number(b === home) - Number(a === home),
    );
    // Among equals, the real one goes by how many share a Node and by age.
    const loses = !weakest || (rankOf(pod) - rankOf(weakest.pod) || this.world.random.pick([-1, 1])) < 0;
    const surplus = loses ? undefined : weakest.pod;
    app.released.delete(name);
    if (!loses && rivals.includes(home)) this.#assign(weakest, home.pod === surplus ? undefined : home.pod);
    if (!loses) this.#assign(rivals.includes(home) ? home : weakest, pod);
    const adopted = store.patch(name, { metadata: { ownerReferences: referenceTo(owner) } });
    if (loses || surplus) this.cluster.pods.terminate(loses ? adopted : surplus);
  }

  #assign(slot, pod) {
    slot.pod = pod;
    if (pod) this.#slots.set(pod.metadata.name, slot);
  }

  #lacksDaemon(app, node) {
    return !app.slots.get(node.metadata.name)?.pod && !barringTaint(app.podSpec, node);
  }

  #queue(app) {
    if (this.#queued.has(app)) return;
    this.#queued.add(app);
    this.world.later("controller", () => {
      this.#queued.delete(app);
      if (app.kind === "DaemonSet") this.#reconcileDaemons(app);
      else this.#reconcileReplicas(app);
    });
  }

  #reconcileDaemons(app) {
    for (const node of this.cluster.nodes.all().filter((node) => this.#lacksDaemon(app, node))) {
      const key = node.metadata.name;
      this.#create(app.slots.get(key) ?? app.slots.set(key, { app, key }).get(key));
    }
  }

  // A StatefulSet's pod keeps its name, so its successor has to wait until it is gone.
  #reconcileReplicas(app) {
    for (const pod of [...app.released.values()]) this.#claim(app, pod);
    for (const slot of app.slots.values()) {
      const isStateful = app.kind === "StatefulSet";
      const isVacant = isStateful
        ? !this.cluster.pods.get(`${app.name}-${slot.key}`)
        : !slot.pod || isTerminating(slot.pod);
      if (isVacant && !slot.isDone) this.#create(slot);
      if (app.ordered && !isHealthy(slot.pod)) return;
    }
  }

  #create(slot) {
    const pod = podOf(slot.app, slot.key, this.#made++);
    this.#slots.set(pod.metadata.name, slot);
    this.cluster.pods.store.put(pod);
  }
}

module.exports = { Workloads };
