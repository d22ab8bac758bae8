const objects = require("./objects.js");

const { conditionOf, hasTaint, isReady, isTerminating, isUnderPressure, OUT_OF_SERVICE, tolerationOf } = objects;
const PREFIX = "node.kubernetes.io/";
const KEYS = ["not-ready", "unreachable", "disk-pressure", "unschedulable"].map((name) => PREFIX + name);
const isSame = (one, other) => one.key === other.key && one.effect === other.effect;

/** The taints that follow from a Node's conditions and its cordon. */
function taintsFor(node) {
  const taints = [];
  const add = (name, effect) => taints.push({ key: PREFIX + name, effect });
  const trouble = { False: "not-ready", Unknown: "unreachable" }[conditionOf(node, "Ready").status];
  if (trouble) for (const effect of ["NoSchedule", "NoExecute"]) add(trouble, effect);
  if (isUnderPressure(node)) add("disk-pressure", "NoSchedule");
  if (node.spec.unschedulable) add("unschedulable", "NoSchedule");
  return taints;
}

function hasRightTaints(node) {
  const [wanted, present] = [taintsFor(node), node.spec.taints?.filter(({ key }) => KEYS.includes(key)) ?? []];
  return wanted.length === present.length && wanted.every((taint) => present.some((other) => isSame(taint, other)));
}

/** The node lifecycle controller, taint-based eviction, and the garbage collection of pods. */
class NodeController {
  #queued = new Set();

  /**
   * @param {import("./index.js").World} world
   * @param {import("./cluster.js").Cluster} cluster
   */
  constructor(world, cluster) {
    this.world = world;
    this.cluster = cluster;
    this.nodes = cluster.store("Node");
    this.nodes.watchers.add(({ type, object, previous }) => {
      const { name } = object.metadata;
      if (type === "DELETED") return world.later("podCollection", () => this.#collectOrphans(name));
      if (isReady(previous) && !isReady(object)) cluster.pods.markUnready(name);
      if (!hasRightTaints(object)) this.#queue(name);
      for (const taint of object.spec.taints ?? []) {
        if (taint.effect !== "NoExecute" || previous?.spec.taints?.some((old) => isSame(old, taint))) continue;
        world.later("controller", () => this.#enforce(name, taint));
      }
    });
  }

  awaitHeartbeat(name) {
    const { kubelets } = this.cluster;
    this.world.later("notice", () => kubelets.isReporting(name) || kubelets.setCondition(name, "Ready", "Unknown"));
  }

  #queue(name) {
    if (this.#queued.has(name)) return;
    this.#queued.add(name);
    this.world.later("controller", () => {
      this.#queued.delete(name);
      const node = this.nodes.get(name);
      if (!node || hasRightTaints(node)) return;
      const present = node.spec.taints ?? [];
      const stamp = (taint) =>
        present.find((old) => isSame(old, taint)) ?? { ...taint, timeAdded: this.world.clock.timestamp };
      const taints = [...present.filter(({ key }) => !KEYS.includes(key)), ...taintsFor(node).map(stamp)];
      this.nodes.put({ ...node, spec: { ...node.spec, taints } });
    });
  }

  #enforce(name, taint) {
    const { pods } = this.cluster;
    const stillHolds = () =>
      this.nodes.get(name)?.spec.taints?.some((other) => isSame(other, taint) && other.timeAdded === taint.timeAdded);
    const expel = ({ metadata }) => {
      const pod = pods.get(metadata.name);
      if (pod?.metadata.uid !== metadata.uid || !stillHolds()) return;
      pods.terminate(pod);
      this.#collectOutOfService(name);
    };
    for (const pod of pods.on(name)) {
      const toleration = tolerationOf(pod.spec, taint);
      if (!toleration) expel(pod);
      else if (toleration.tolerationSeconds)
        this.world.clock.after(toleration.tolerationSeconds * 1000, () => expel(pod));
    }
  }

  #collectOutOfService(name) {
    const { pods } = this.cluster;
    const node = this.nodes.get(name);
    if (!hasTaint(node, OUT_OF_SERVICE) || isReady(node)) return;
    for (const pod of pods.on(name).filter(isTerminating)) pods.remove(pod);
  }

  #collectOrphans(name) {
    if (this.nodes.get(name)) return;
    for (const pod of this.cluster.pods.on(name)) this.cluster.pods.remove(pod);
  }
}

module.exports = { NodeController };
