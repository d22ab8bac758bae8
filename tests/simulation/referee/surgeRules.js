const { isHealthy, isReady, isTerminating } = require("../world/objects.js");
const { REACTION_MS, Rules } = require("./nodeFacts.js");

const limitOf = ({ drain: { podSurge = 0 } = {} }, replicas) =>
  typeof podSurge === "string" ? Math.ceil((parseInt(podSurge) * replicas) / 100) : podSurge;
const displacerOf = ({ metadata }) => metadata.labels["muster/displaced"];

/** What `drain.podSurge` promises. */
class SurgeRules extends Rules {
  /** The replicas that a displaced pod stands in for, and since when. */
  vacancies = new Map();
  /** When each app last had a Ready pod turn unready or vanish. */
  #lostAt = new Map();
  /** The most replicas that each app has wanted. */
  #mostReplicas = new Map();
  /** For each displaced pod, the names of its app's pods that were Ready then. */
  #readyBefore = new Map();
  #runs = [];

  /** @param {ConstructorParameters<typeof Rules>} given */
  constructor(...given) {
    super(...given);
    this.cluster.pods.store.watchers.add(({ type, object: pod, previous }) => {
      const slot = this.cluster.workloads.slotOf(pod);
      const { app } = slot;
      const { name, ownerReferences } = pod.metadata;
      this.#mostReplicas.set(app, Math.max(app.replicas, this.#mostReplicas.get(app) ?? 0));
      if (isHealthy(previous) && !isTerminating(pod) && (type === "DELETED" || !isReady(pod))) {
        this.#lostAt.set(app, this.clock.now());
      }
      if (!app.released.has(name) || isTerminating(pod)) return;
      if (!ownerReferences?.length) this.violation("pod surge", `${name} has no owner`);
      if (!previous.metadata.labels["pod-template-hash"] || pod.metadata.labels["pod-template-hash"]) return;
      this.vacancies.set(slot, this.clock.now());
      this.#readyBefore.set(name, this.#readyAtDisplacing(app, pod));
      const { spec } = this.#runs.at(-1);
      // The limit holds for each pool.
      const extra = this.#displaced(app).filter((other) => displacerOf(other) === displacerOf(pod)).length;
      if (!spec.drain?.startReplacementFirst && extra > limitOf(spec, this.#mostReplicas.get(app))) {
        this.violation("pod surge", `${app.name} has ${extra} extra pods`);
      }
    });
  }

  onStart(run) {
    this.#runs.push(run);
  }

  /** Call once a displaced pod is evicted. Returns the replica that is down as a result, if one is. */
  uncoveredReplica(app) {
    const vacant = [...app.slots.values()].filter((slot) => this.vacancies.has(slot) && !isHealthy(slot.pod));
    if (vacant.length <= this.#displaced(app).filter(isHealthy).length) return undefined;
    this.vacancies.delete(vacant[0]);
    return vacant[0];
  }

  /** A Ready pod is gone. `isCovered` says that a new one has made up for it. */
  onEvict(run, pod, { isCovered, newsSince }) {
    const { app } = this.cluster.workloads.slotOf(pod);
    const { name } = pod.metadata;
    if (app.kind !== "Deployment" || limitOf(run.spec, app.replicas) === 0) return;
    // A Node that is not Ready serves nothing, whatever its pods last said.
    const { nodeName } = pod.spec;
    if (!isReady(this.cluster.nodes.get(nodeName))) return;
    if (this.nodes.changedAt.get(nodeName) >= this.nodes.horizon(REACTION_MS)) return;
    const ready = this.cluster.workloads.podsOf(app).filter(isHealthy).length;
    if (ready >= app.replicas || this.#lostAt.get(app) >= newsSince) return;
    const said = (text) => run.warnings.some((warning) => warning.includes(text));
    const workload = `Deployment ${app.namespace}/${app.name}`;
    if (said(`${workload} are evicted before`) || said("No schedulable worker remains")) return;
    const hasFailed = (other) => other && !isTerminating(other) && !isReady(other);
    const before = this.#readyBefore.get(name)?.filter((other) => !hasFailed(this.cluster.pods.get(other)));
    const isAsBefore = isCovered || ready >= before?.length;
    if (isAsBefore && said(`${workload} cannot get all its replicas Ready`)) return;
    this.violation("pod surge", `evicting ${name} left ${ready} of ${app.replicas} Ready, and no fall-back was logged`);
  }

  onEnd(run) {
    const isAlone = !this.#runs.some((other) => other.alive);
    const hasCleanedUp = run.succeeded && run.purpose !== "repair";
    if (!isAlone || !hasCleanedUp) return;
    const [left] = [...this.cluster.workloads.apps.values()].flatMap((app) => this.#displaced(app));
    if (left) this.violation("pod surge", `the run succeeded, and ${left.metadata.name} is still displaced`);
  }

  /** Pods that were displaced earlier may have their replacements by now, and must not count twice. */
  #readyAtDisplacing(app, pod) {
    const earlier = this.#displaced(app).filter((other) => other !== pod);
    const own = this.cluster.workloads.podsOf(app).filter((other) => isHealthy(other) && !earlier.includes(other));
    const lists = earlier.map(({ metadata }) => this.#readyBefore.get(metadata.name) ?? []);
    return [own.map(({ metadata }) => metadata.name), ...lists].toSorted((a, b) => b.length - a.length)[0];
  }

  #displaced(app) {
    const isDisplaced = (pod) => !isTerminating(pod) && !pod.metadata.labels["pod-template-hash"];
    return [...app.released.values()].filter(isDisplaced);
  }
}

module.exports = { SurgeRules };
