const { gunzipSync } = require("node:zlib");
const { KubeError } = require("../../../dist/lifecycle/kube/transport.js");
const { Store } = require("./store.js");
const { Workloads } = require("./workloads.js");

const TOLERATION_MS = 300_000;
const OUTSIDER = "outsider";

const isReady = (node) => node?.status.conditions[0].status === "True";

/** An API server, and what kubelets and the node controller do to Nodes. */
class Cluster {
  /** The latest time during which the API server did not answer. */
  outage = { from: -Infinity, until: -Infinity };
  /** For each open watch, the function that ends it. */
  watches = new Set();
  /** The names of the Nodes whose kubelet works. */
  #reporting = new Set();
  #stores = new Map();
  #decoded = new WeakMap();

  constructor(world) {
    this.world = world;
    this.nodes = this.store("Node");
    this.workloads = new Workloads(world, this);
    this.store("Namespace").put({ metadata: { name: "kube-system" } });
    this.nodes.watchers.add(({ type, object }) => {
      this.workloads.noteNode(object, type !== "DELETED" && isReady(object));
      if (type === "DELETED") for (const pod of this.workloads.on(object.metadata.name)) this.workloads.remove(pod);
    });
    // A worker that belongs to no pool, which takes pods only when no other Node does.
    this.register({ name: OUTSIDER, version: "1.34.3", labels: {}, taints: [] });
    this.reportReady(OUTSIDER);
  }

  store(kind) {
    if (!this.#stores.has(kind)) this.#stores.set(kind, new Store(this.world.clock));
    return this.#stores.get(kind);
  }

  get isDown() {
    return this.world.clock.now() < this.outage.until;
  }

  goDown(ms) {
    const now = this.world.clock.now();
    this.outage = { from: now < this.outage.until + 5000 ? this.outage.from : now, until: now + ms };
    this.endWatches(new KubeError(0, "connection reset"));
  }

  endWatches(error) {
    for (const end of this.watches) end(error);
  }

  serve(request) {
    const { method, kind, name, subresource, query, body } = request;
    if (this.isDown) throw new KubeError(0, "connection refused");
    if (!kind) return { gitVersion: "v1.34.3" };
    if (kind.kind === "Event") return body;
    if (subresource === "eviction") return this.workloads.evict(name, body.deleteOptions);
    const store = this.store(kind.kind);
    if (kind.kind === "Pod" && method === "DELETE") {
      return this.workloads.terminate(store.require(name, body.preconditions), body.gracePeriodSeconds);
    }
    if (!query?.fieldSelector) return store.serve(request);
    return {
      items: this.workloads.on(query.fieldSelector.split("=")[1]),
      metadata: { resourceVersion: store.version },
    };
  }

  /** The machines in the pool's record, by name. */
  get recorded() {
    const [record] = this.store("ConfigMap").all();
    if (record && !this.#decoded.has(record)) {
      this.#decoded.set(record, JSON.parse(gunzipSync(Buffer.from(record.binaryData["record.json.gz"], "base64"))));
    }
    return record ? this.#decoded.get(record).machines : {};
  }

  acceptsToken(token) {
    const expiration = this.store("Secret").get(`bootstrap-token-${token.split(".")[0]}`)?.data.expiration;
    return !!expiration && Date.parse(atob(expiration)) > this.world.clock.now();
  }

  isReporting(name) {
    return this.#reporting.has(name);
  }

  /** A kubelet that finds a Node of its name takes it as it is. */
  register({ name, version, labels, taints, providerID }) {
    const status = { nodeInfo: { kubeletVersion: `v${version}` } };
    if (this.nodes.patch(name, { status })) return;
    const conditions = [this.#condition("Ready", "False"), this.#condition("DiskPressure", "False")];
    this.nodes.put({ metadata: { name, labels }, spec: { taints, providerID }, status: { ...status, conditions } });
  }

  reportReady(name) {
    this.#reporting.add(name);
    this.setCondition(name, "Ready", "True");
    this.workloads.resume(name);
  }

  /** The Node stays Ready until the node controller notices. */
  fallSilent(name) {
    if (!this.#reporting.delete(name)) return;
    this.world.later("notice", () => {
      if (this.isReporting(name) || !isReady(this.nodes.get(name))) return;
      const [silence] = this.setCondition(name, "Ready", "Unknown").status.conditions;
      this.workloads.markUnready(name);
      this.world.clock.after(TOLERATION_MS, () => {
        if (this.nodes.get(name)?.status.conditions[0] !== silence) return;
        for (const pod of this.workloads.on(name)) this.workloads.terminate(pod);
      });
    });
  }

  setCondition(name, type, status) {
    const conditions = this.nodes
      .get(name)
      ?.status.conditions.map((old) =>
        old.type === type && old.status !== status ? this.#condition(type, status) : old,
      );
    return this.nodes.patch(name, { status: { conditions } });
  }

  #condition(type, status) {
    return { type, status, lastTransitionTime: new Date(this.world.clock.now()).toISOString() };
  }
}

module.exports = { Cluster, isReady, OUTSIDER };
