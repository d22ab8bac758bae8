const { podOf, podSpecOf, putControllers } = require("./manifests.js");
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
  /** Whether a StatefulSet starts a pod only when those before it are Ready. */
  ordered: false,
  /** `local`, `network` or `ephemeral`. */
  volume: undefined,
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
    const settings = { ...DEFAULTS, apiVersion, ...options };
    const app = { ...settings, name, podSpec: podSpecOf(settings), slots: new Map(), evictions: 0 };
    this.apps.set(name, app);
    if (app.kind === "DaemonSet") this.daemonSets.push(app);
    this.scale(app, app.replicas);
    return app;
  }

  scale(app, replicas) {
    app.hasShrunk ||= replicas < app.replicas;
    app.replicas = replicas;
    app.owners = putControllers(this.cluster, app);
    for (const { key, pod } of [...app.slots.values()].slice(replicas)) {
      app.slots.delete(key);
      if (pod) this.cluster.pods.terminate(pod);
    }
    for (let key = app.slots.size; key < replicas; key++) app.slots.set(key, { app, key });
    this.cluster.budgets.update(app);
    this.#queue(app);
  }

  slotOf(pod) {
    return this.#slots.get(pod.metadata.name);
  }

  /** Whether this pod, which has a Node, fails there. */
  crashes(pod) {
    const { app, key } = this.slotOf(pod);
    const image = this.world.cloud.machines.get(pod.spec.nodeName)?.image;
    if (app.kind === "DaemonSet") return image === "noDaemon";
    return (app.fragile && image === "crashing") || (app.limping && key === app.replicas - 1);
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
