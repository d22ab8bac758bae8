const { timestampOf } = require("./clock.js");
const { isFinished, isHealthy, isReady, isTerminating } = require("./objects.js");

const CRASH = {
  state: { waiting: { reason: "CrashLoopBackOff", message: "back-off 10s restarting failed container=main" } },
  lastState: { terminated: { exitCode: 1, reason: "Error" } },
  restartCount: 1,
};
const CREATING = { state: { waiting: { reason: "ContainerCreating" } } };
const COMPLETED = { state: { terminated: { exitCode: 0, reason: "Completed" } } };

/** The life of a pod on its Node. */
class Pods {
  #byNode = new Map();

  /**
   * @param {import("./index.js").World} world
   * @param {import("./cluster.js").Cluster} cluster
   */
  constructor(world, cluster) {
    this.world = world;
    this.cluster = cluster;
    this.store = cluster.store("Pod");
  }

  get(name) {
    return this.store.get(name);
  }

  on(nodeName) {
    return [...(this.#byNode.get(nodeName) ?? [])].map((name) => this.get(name));
  }

  bind(pod, nodeName) {
    this.#byNode.set(nodeName, (this.#byNode.get(nodeName) ?? new Set()).add(pod.metadata.name));
    const conditions = [{ type: "PodScheduled", status: "True", lastTransitionTime: this.world.clock.timestamp }];
    const bound = { ...pod, spec: { ...pod.spec, nodeName }, status: { phase: "Pending", conditions } };
    const isSeen = this.cluster.kubelets.isReporting(nodeName);
    this.#sync(isSeen ? this.#report(bound, "Pending", false, CREATING) : this.store.put(bound));
  }

  /** The node controller does this to the pods of a Node that stops being Ready. */
  markUnready(nodeName) {
    for (const pod of this.on(nodeName).filter(isReady)) {
      this.#report(pod, "Running", false, { ...pod.status.containerStatuses[0] });
    }
  }

  /** Its kubelet is back, or what made its pods crash is over. */
  resume(nodeName) {
    for (const pod of this.on(nodeName)) if (!isHealthy(pod) && !isFinished(pod)) this.#sync(pod);
  }

  terminate(pod, deletionGracePeriodSeconds = 30) {
    if (!pod.spec.nodeName || isFinished(pod) || deletionGracePeriodSeconds === 0) return this.remove(pod);
    if (isTerminating(pod)) return;
    const deletionTimestamp = timestampOf(this.world.clock.now() + deletionGracePeriodSeconds * 1000);
    const metadata = { ...pod.metadata, deletionTimestamp, deletionGracePeriodSeconds };
    this.#sync(this.store.put({ ...pod, metadata }));
  }

  remove({ metadata: { name }, spec: { nodeName } }) {
    this.#byNode.get(nodeName)?.delete(name);
    this.store.remove(name);
  }

  #sync({ metadata: { name, uid, deletionTimestamp }, spec: { nodeName } }) {
    const { kubelets, workloads, nodes } = this.cluster;
    const current = () => this.get(name)?.metadata.uid === uid && kubelets.isReporting(nodeName) && this.get(name);
    if (deletionTimestamp) return this.world.later("podStop", () => current() && this.remove(current()));
    this.world.later("podStart", () => {
      const pod = current();
      if (!pod || isTerminating(pod) || isReady(pod) || isFinished(pod) || !isReady(nodes.get(nodeName))) return;
      if (workloads.crashes(pod)) return this.#report(pod, "Running", false, CRASH);
      this.#report(pod, "Running", true, { state: { running: { startedAt: this.world.clock.timestamp } } });
      const { runsForMs } = workloads.slotOf(pod).app;
      if (!runsForMs) return;
      const finish = () => {
        if (this.get(name)?.metadata.uid !== uid || !isHealthy(this.get(name))) return;
        if (current()) this.#report(current(), "Succeeded", false, COMPLETED);
        else this.world.clock.after(5000, finish);
      };
      this.world.clock.after(runsForMs, finish);
    });
  }

  #report(pod, phase, ready, container) {
    const [scheduled, before] = pod.status.conditions;
    const status = ready ? "True" : "False";
    const lastTransitionTime = before?.status === status ? before.lastTransitionTime : this.world.clock.timestamp;
    const reason = ready ? undefined : phase === "Succeeded" ? "PodCompleted" : "ContainersNotReady";
    const conditions = [scheduled, { type: "Ready", status, reason, lastTransitionTime }];
    const containerStatuses = [{ name: "main", ready, restartCount: 0, ...container }];
    const startTime = scheduled.lastTransitionTime;
    return this.store.put({ ...pod, status: { phase, conditions, containerStatuses, startTime } });
  }
}

module.exports = { Pods };
