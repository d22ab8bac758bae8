const { KubeError } = require("../../../dist/lifecycle/kube/transport.js");

const namespace = "default";
const readiness = (ready) => ({ phase: "Running", conditions: [{ type: "Ready", status: ready ? "True" : "False" }] });
const isHealthy = (pod) => !pod.metadata.deletionTimestamp && pod.status.conditions?.[0].status === "True";

/** Pods, with the controllers, the scheduler and the eviction rules that act on them. */
class Workloads {
  apps = new Map();
  #byNode = new Map();
  #pending = new Set();
  /** Schedulable Nodes: the plain ones, those with a PreferNoSchedule taint, and those outside the pool. */
  #tiers = [new Set(), new Set(), new Set()];
  #made = 0;

  constructor(world, cluster) {
    this.world = world;
    this.pods = cluster.store("Pod");
    this.budgets = cluster.store("PodDisruptionBudget");
  }

  /** Without `maxUnavailable` there is no budget. The pods of a `stateful` app come back under their names. */
  deploy(name, { replicas, maxUnavailable, stateful }) {
    const app = { name, replicas, maxUnavailable, stateful, pods: new Set(), evictions: 0 };
    this.apps.set(name, app);
    for (let count = 0; count < replicas; count++) this.#create(app);
  }

  on(nodeName) {
    return [...(this.#byNode.get(nodeName) ?? [])].map((name) => this.pods.get(name));
  }

  noteNode({ metadata, spec }, takesPods) {
    for (const tier of this.#tiers) tier.delete(metadata.name);
    if (!takesPods || spec.unschedulable || spec.taints?.some(({ effect }) => effect === "NoSchedule")) return;
    this.#tiers[metadata.labels?.["muster/pool"] ? (spec.taints?.length ? 1 : 0) : 2].add(metadata.name);
    for (const name of this.#pending) this.#schedule(name);
  }

  /** Its kubelet has gone quiet. */
  markUnready(nodeName) {
    for (const pod of this.on(nodeName)) if (isHealthy(pod)) this.#change(pod, { status: readiness(false) });
  }

  /** Its kubelet is back. */
  resume(nodeName) {
    for (const pod of this.on(nodeName)) if (!isHealthy(pod)) this.#runKubelet(pod);
  }

  evict(name, { preconditions, gracePeriodSeconds }) {
    const pod = this.pods.require(name, preconditions);
    const app = this.#appOf(pod);
    const status = this.budgets.get(app.name)?.status;
    if (pod.metadata.deletionTimestamp) return;
    if (status && pod.status.phase !== "Pending") {
      const isFree = !isHealthy(pod) && status.currentHealthy >= status.desiredHealthy && status.desiredHealthy > 0;
      if (!isFree && status.disruptionsAllowed === 0) {
        const causes = [{ reason: "DisruptionBudget", message: `The disruption budget ${app.name} needs more pods` }];
        throw new KubeError(429, "Cannot evict pod as it would violate the pod's disruption budget.", { causes });
      }
    }
    app.evictions++;
    this.terminate(pod, gracePeriodSeconds);
  }

  terminate(pod, gracePeriodSeconds = 30) {
    if (pod.metadata.deletionTimestamp) return;
    const deletionTimestamp = new Date(this.world.clock.now() + gracePeriodSeconds * 1000).toISOString();
    this.#runKubelet(this.#change(pod, { metadata: { deletionTimestamp } }));
    if (!this.#appOf(pod).stateful) this.#create(this.#appOf(pod));
  }

  remove(pod) {
    const { name, deletionTimestamp } = pod.metadata;
    const app = this.#appOf(pod);
    this.#byNode.get(pod.spec.nodeName).delete(name);
    app.pods.delete(name);
    this.pods.remove(name);
    if (app.stateful || !deletionTimestamp) this.#create(app, app.stateful && name);
  }

  #appOf(pod) {
    return this.apps.get(pod.metadata.labels.app);
  }

  #create(app, givenName) {
    const name = givenName || `${app.name}-${this.#made++}`;
    const kind = app.stateful ? "StatefulSet" : "ReplicaSet";
    const ownerReferences = [{ apiVersion: "apps/v1", kind, name: app.name, uid: app.name, controller: true }];
    const metadata = { name, namespace, labels: { app: app.name }, ownerReferences };
    this.pods.put({ metadata, spec: {}, status: { phase: "Pending" } });
    app.pods.add(name);
    this.#pending.add(name);
    this.#schedule(name);
    this.#updateBudget(app);
  }

  #schedule(name) {
    const tier = this.#tiers.find(({ size }) => size > 0);
    if (!tier) return;
    const [nodeName] = tier;
    tier.delete(nodeName);
    tier.add(nodeName);
    this.#pending.delete(name);
    this.#byNode.set(nodeName, (this.#byNode.get(nodeName) ?? new Set()).add(name));
    this.#runKubelet(this.pods.patch(name, { spec: { nodeName } }));
  }

  #runKubelet({ metadata: { name, uid, deletionTimestamp }, spec: { nodeName } }) {
    this.world.later(deletionTimestamp ? "podStop" : "podStart", () => {
      const pod = this.pods.get(name);
      if (pod?.metadata.uid !== uid || !this.world.cluster.isReporting(nodeName)) return;
      if (deletionTimestamp) this.remove(pod);
      else if (!pod.metadata.deletionTimestamp) this.#change(pod, { status: readiness(true) });
    });
  }

  #change(pod, patch) {
    const changed = this.pods.patch(pod.metadata.name, patch);
    this.#updateBudget(this.#appOf(pod));
    return changed;
  }

  #updateBudget({ name, replicas, maxUnavailable, pods }) {
    if (maxUnavailable === undefined) return;
    const currentHealthy = [...pods].filter((pod) => isHealthy(this.pods.get(pod))).length;
    if (this.budgets.get(name)?.status.currentHealthy === currentHealthy) return;
    const desiredHealthy = replicas - maxUnavailable;
    this.budgets.put({
      metadata: { name, namespace },
      spec: { selector: { matchLabels: { app: name } } },
      status: { currentHealthy, desiredHealthy, disruptionsAllowed: Math.max(0, currentHealthy - desiredHealthy) },
    });
  }
}

module.exports = { Workloads, isHealthy };
