const objects = require("../world/objects.js");
const { Rules } = require("./nodeFacts.js");

const { AGENT_TAINTS, hasTaint, isHealthy, OUT_OF_SERVICE, tolerationOf } = objects;
const CLEAN_UP_MS = 20_000;

/** What Muster writes on Nodes harms no pod, and is undone after a failure. */
class NodeRules extends Rules {
  #taintedBy = new Map();

  onNodeWrite(run, before, after) {
    const { name, uid } = before.metadata;
    if (!hasTaint(after, "muster/outdated")) this.#taintedBy.delete(uid);
    else if (!hasTaint(before, "muster/outdated")) this.#taintedBy.set(uid, run);
    if (!after) return;
    if (!after.spec.unschedulable && this.nodes.foreignCordons.has(uid)) {
      this.violation("rule 9", `someone else's cordon on ${name} was lifted`);
    }
    for (const taint of after.spec.taints ?? []) {
      const isOld = before.spec.taints?.some(({ key, effect }) => key === taint.key && effect === taint.effect);
      if (!isOld) this.#onTaint(run, name, taint);
    }
  }

  onRestart(run, { name }) {
    if (hasTaint(this.cluster.nodes.get(name), OUT_OF_SERVICE)) {
      this.violation("rule 21", `${name} was restarted while it was out of service`);
    }
  }

  onEnd(run) {
    if (run.killed && !run.overstayed) return;
    if (!run.killed && !run.isAgent && run.counts.openTimers > 0)
      this.violation("liveness", "a timer outlives the run");
    // It could not reach the API server, or may have lost the pool to another run.
    if (Math.max(this.cluster.outage.until, run.refusedAt, run.thawsAt) > this.clock.now() - CLEAN_UP_MS) return;
    // An agent's run that could not load the pool has marked nothing. Its earlier run was judged for those marks.
    if (run.isAgent && !run.hasWritten) return;
    for (const { metadata } of run.isDeposed ? [] : this.cluster.nodes.all()) {
      const isMarked = this.nodes.cordonedBy.get(metadata.name) === run || this.#taintedBy.get(metadata.uid) === run;
      if (isMarked && this.cluster.recorded[metadata.name]?.phase !== "deleting") {
        this.violation("rule 9", `the run left its cordon or taint on ${metadata.name}`);
      }
    }
  }

  #onTaint(run, name, taint) {
    const { pods, workloads } = this.cluster;
    if (AGENT_TAINTS.includes(taint.key)) this.violation("rule 21", `the start-up taint of ${name} was put back`);
    if (taint.key === OUT_OF_SERVICE) {
      const { state = "deleting", wasStopped, harmedAt } = this.cloud.machines.get(name) ?? {};
      const isOff = state === "stopped" || state === "deleting" || (wasStopped && harmedAt >= run.startedAt);
      if (!isOff) this.violation("rule 21", `${name} was put out of service although its machine runs`);
    } else if (taint.effect === "NoExecute" && !run.spec.drain?.force) {
      // No drain moves a DaemonSet's pod.
      const isDoomed = (pod) =>
        isHealthy(pod) && !tolerationOf(pod.spec, taint) && workloads.slotOf(pod).app.kind !== "DaemonSet";
      const pod = pods.on(name).find(isDoomed);
      if (pod) this.violation("rule 21", `the taint ${taint.key} evicts ${pod.metadata.name} from ${name}`);
    }
  }
}

module.exports = { NodeRules };
