const { barringTaint, isFinished, isTerminating, OUTSIDER, tolerationOf, ZONE } = require("./objects.js");

const CORDON = { key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" };
const milliCpuOf = (pod) => parseInt(pod.spec.containers[0].resources.requests.cpu);
const holdsRoom = (pod) => !!pod?.spec.nodeName && !isFinished(pod);
const onlyNodeOf = ({ affinity }) =>
  affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchFields[0].values[0];

/** Places pods where they fit, taking Nodes in turn, and says why when they fit nowhere. */
class Scheduler {
  #pending = new Set();
  /** Best first: plain Nodes, those with a PreferNoSchedule taint, and the one outside the pools. */
  #tiers = [new Set(), new Set(), new Set()];
  #usedMilliCpu = new Map();
  #isAwake = false;

  /**
   * @param {import("./index.js").World} world
   * @param {import("./cluster.js").Cluster} cluster
   */
  constructor(world, cluster) {
    this.world = world;
    this.cluster = cluster;
    cluster.store("Node").watchers.add(({ type, object: { metadata, spec } }) => {
      const isShunned = spec.taints?.some(({ effect }) => effect === "PreferNoSchedule");
      const rank = type === "DELETED" ? -1 : metadata.name === OUTSIDER ? 2 : isShunned ? 1 : 0;
      this.#tiers.forEach((tier, index) => (index === rank ? tier.add(metadata.name) : tier.delete(metadata.name)));
      this.wake();
    });
    cluster.store("Pod").watchers.add(({ type, object: pod, previous }) => {
      const change = Number(type !== "DELETED" && holdsRoom(pod)) - Number(holdsRoom(previous));
      const { nodeName } = pod.spec;
      if (change) this.#usedMilliCpu.set(nodeName, (this.#usedMilliCpu.get(nodeName) ?? 0) + change * milliCpuOf(pod));
      if (type === "ADDED") this.#pending.add(pod.metadata.name);
      if (type === "DELETED" || nodeName) this.#pending.delete(pod.metadata.name);
      if (type === "ADDED" || change < 0 || pod.spec.topologySpreadConstraints) this.wake();
    });
  }

  wake() {
    if (this.#isAwake || this.#pending.size === 0) return;
    this.#isAwake = true;
    this.world.later("controller", () => {
      this.#isAwake = false;
      for (const name of this.#pending) this.#place(this.cluster.pods.get(name));
    });
  }

  #place(pod) {
    const { nodes, pods, volumes } = this.cluster;
    const home = volumes.homeOf(pod);
    const refusals = new Map();
    for (const tier of this.#tiers) {
      for (const name of tier) {
        const refusal = this.#refusal(pod, nodes.get(name), home);
        if (refusal) {
          refusals.set(refusal, (refusals.get(refusal) ?? 0) + 1);
          continue;
        }
        if (!onlyNodeOf(pod.spec) && tier.delete(name)) tier.add(name);
        volumes.provision(pod, name);
        return pods.bind(pod, name);
      }
    }
    const reasons = [...refusals].map(([refusal, count]) => `${count} ${refusal}`).sort();
    const summary = `0/${nodes.objects.size} nodes are available: ${reasons.join(", ")}.`;
    const message = reasons.length > 0 ? summary : "no nodes available to schedule pods";
    const [before] = pod.status.conditions ?? [];
    if (before?.message === message) return;
    const lastTransitionTime = before?.lastTransitionTime ?? this.world.clock.timestamp;
    const condition = { type: "PodScheduled", status: "False", reason: "Unschedulable", message, lastTransitionTime };
    pods.store.put({ ...pod, status: { phase: "Pending", conditions: [condition] } });
  }

  #refusal(pod, node, home) {
    const { name, labels } = node.metadata;
    const { spec } = pod;
    if (node.spec.unschedulable && !tolerationOf(spec, CORDON)) return "node(s) were unschedulable";
    const taint = barringTaint(spec, node);
    if (taint) return `node(s) had untolerated taint {${taint.key}: ${taint.value ?? ""}}`;
    const isSelected = Object.entries(spec.nodeSelector ?? {}).every(([key, value]) => labels[key] === value);
    if (!isSelected || (onlyNodeOf(spec) ?? name) !== name) return "node(s) didn't match Pod's node affinity/selector";
    const free = parseInt(node.status.allocatable.cpu) - (this.#usedMilliCpu.get(name) ?? 0);
    if (milliCpuOf(pod) > Math.max(0, free)) return "Insufficient cpu";
    const zone = this.cluster.volumes.zoneOf(pod);
    if ((home ?? name) !== name || (zone && zone !== labels[ZONE])) return "node(s) had volume node affinity conflict";
    return this.#refusalForSiblings(pod, labels);
  }

  /** A cordoned Node is a domain like any other. A terminating pod counts for an anti-affinity, and not for a spread. */
  #refusalForSiblings(pod, labels) {
    const { nodes, pods, workloads } = this.cluster;
    const { app } = workloads.slotOf(pod);
    const siblingsIn = (key, value) =>
      nodes
        .all()
        .filter(({ metadata }) => metadata.labels[key] === value)
        .flatMap(({ metadata }) => pods.on(metadata.name).filter((other) => workloads.slotOf(other).app === app));
    const { spreadBy, apartBy } = app;
    if (spreadBy) {
      const refusal = "node(s) didn't match pod topology spread constraints";
      if (!labels[spreadBy]) return `${refusal} (missing required label)`;
      const countIn = (value) => siblingsIn(spreadBy, value).filter((other) => !isTerminating(other)).length;
      const domains = nodes.all().flatMap(({ metadata }) => metadata.labels[spreadBy] ?? []);
      if (countIn(labels[spreadBy]) > Math.min(...domains.map(countIn))) return refusal;
    }
    const isTaken = apartBy && labels[apartBy] && siblingsIn(apartBy, labels[apartBy]).length > 0;
    return isTaken ? "node(s) didn't match pod anti-affinity rules" : undefined;
  }
}

module.exports = { Scheduler };
