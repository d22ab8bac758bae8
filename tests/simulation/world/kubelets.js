const { conditionOf, HOSTNAME } = require("./objects.js");

const NOT_READY = { key: "node.kubernetes.io/not-ready", effect: "NoSchedule" };
const READY_REASONS = { True: "KubeletReady", False: "KubeletNotReady", Unknown: "NodeStatusUnknown" };

/** What kubelets write on their Nodes. */
class Kubelets {
  /** The names of the Nodes whose kubelet reaches the API server. */
  #reporting = new Set();

  /**
   * @param {import("./index.js").World} world
   * @param {import("./cluster.js").Cluster} cluster
   */
  constructor(world, cluster) {
    this.world = world;
    this.cluster = cluster;
    this.nodes = cluster.store("Node");
  }

  isReporting(name) {
    return this.#reporting.has(name);
  }

  /** A kubelet that finds a Node of its name takes it as it is. Most pods ask for one CPU, so `room` of them fit. */
  register({ name, version, labels, taints, room, providerID = undefined }) {
    const allocatable = { cpu: `${room * 1000 + 500}m` };
    const status = { nodeInfo: { kubeletVersion: `v${version}` }, allocatable };
    this.#reporting.add(name);
    if (this.nodes.patch(name, { status })) return;
    // The pods of an earlier Node of this name have to start again.
    this.cluster.pods.markUnready(name);
    const conditions = [this.#condition("Ready", "False"), this.#condition("DiskPressure", "False")];
    this.nodes.put({
      metadata: { name, labels: { ...labels, [HOSTNAME]: name } },
      spec: { taints: [...taints, NOT_READY], providerID },
      status: { ...status, conditions },
    });
  }

  reportReady(name) {
    this.setCondition(name, "Ready", "True");
    this.cluster.pods.resume(name);
  }

  /** The Node stays as it is until the node controller notices. */
  stop(name) {
    if (this.#reporting.delete(name)) this.cluster.nodeController.awaitHeartbeat(name);
  }

  setCondition(name, type, status) {
    const node = this.nodes.get(name);
    if (!node || conditionOf(node, type).status === status) return;
    const conditions = node.status.conditions.map((old) => (old.type === type ? this.#condition(type, status) : old));
    this.nodes.put({ ...node, status: { ...node.status, conditions } });
  }

  #condition(type, status) {
    const { timestamp } = this.world.clock;
    return {
      type,
      status,
      reason: type === "Ready" ? READY_REASONS[status] : undefined,
      lastTransitionTime: timestamp,
    };
  }
}

module.exports = { Kubelets };
