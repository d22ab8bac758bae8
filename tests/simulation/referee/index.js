const { isPoolRecord } = require("../world/cluster.js");
const { ControlRules } = require("./controlRules.js");
const { DataRules } = require("./dataRules.js");
const { limitsOf, sizeOf } = require("./limits.js");
const { NodeFacts } = require("./nodeFacts.js");
const { NodeRules } = require("./nodeRules.js");
const { OwnershipRules } = require("./ownershipRules.js");
const { RepairRules } = require("./repairRules.js");
const { RolloutRules } = require("./rolloutRules.js");
const { WorkloadRules } = require("./workloadRules.js");

/** What the agent writes on a Node for the autoscaler needs no lease. */
const isAutoscalers = ({ isAgent }, { kind, body }) =>
  isAgent && kind.kind === "Node" && /scale-down-disabled|providerID/.test(JSON.stringify(body));

/**
 * Judges what runs do by what the cloud and the cluster really hold. It shares no code with Muster. Each set of rules
 * hears the events for which it has a method.
 */
class Referee {
  /** The spec that the agent goes by. An `up` that is killed after publishing it leaves the state behind. */
  #published;

  /** @param {import("../world/index.js").World} world */
  constructor(world) {
    const { promise, reject } = Promise.withResolvers();
    this.world = world;
    this.violated = promise;
    this.violation = (rule, message) => {
      world.trace?.(`FOUL ${rule}: ${message}`);
      reject(new Error(`${rule}: ${message}`));
    };
    this.nodes = new NodeFacts(world);
    const sets = [OwnershipRules, DataRules, WorkloadRules, RolloutRules, RepairRules, NodeRules, ControlRules];
    /** @type {any[]} */
    this.rules = sets.map((Rules) => new Rules(world, this.nodes, this.violation));
  }

  onStart(run) {
    this.#brief(run);
    this.#tell("onStart", run);
  }

  /** An `up` goes on to delete the pool that had this spec. */
  onPoolDelete(run, spec) {
    this.#brief(Object.assign(run, { purpose: "delete", spec }));
    this.#tell("onPoolDelete", run);
  }

  onEnd(run) {
    this.#tell("onEnd", run);
  }

  onAgentRunEnd(run, succeeded) {
    if (!run.isJudged) return;
    this.onEnd(Object.assign(run, { succeeded }));
    Object.assign(run, { isJudged: false, isDeposed: false, succeeded: false });
  }

  /** A machine has just been harmed or healed. */
  onHarm(machine) {
    this.#tell("onHarm", machine);
  }

  /** A drain has begun once its cordon is asked for, although the API server may put that off. */
  onSend(run, request) {
    const { method, kind, name, body } = request;
    if (method === "GET" || isAutoscalers(run, request)) return;
    const cordon = kind.kind === "Node" && method === "PATCH" ? body.spec?.unschedulable : undefined;
    if (cordon !== undefined) run.cordonsAsked[cordon ? "add" : "delete"](name);
    if (kind.kind === "Node" || kind.kind === "Pod") this.#tell("onAction", run, `${method} ${kind.kind} ${name}`);
  }

  onCloudCall(run, what) {
    if (!/^(list|wait|check)/.test(what)) this.#tell("onAction", run, what);
  }

  watchRequest(run, request, serve) {
    const { cluster } = this.world;
    const { method, name, body } = request;
    if (method === "GET" || isAutoscalers(run, request)) return serve();
    const { kind } = request.kind;
    // Until its first write of the record, a run may have been waiting for another that was still at work.
    if (kind === "ConfigMap" && body.metadata && isPoolRecord(body) && !run.hasWritten) {
      Object.assign(run, { hasWritten: true, inherited: cluster.recorded });
    }
    const before = cluster.store(kind).get(name);
    // The API server refuses a delete that names an earlier pod of that name.
    const isMeant = before && (body?.preconditions?.uid ?? before.metadata.uid) === before.metadata.uid;
    if (kind === "Pod" && method === "DELETE" && isMeant) this.#tell("onPodDelete", run, before);
    const after = serve();
    if (kind === "Lease" && (method === "POST" || method === "PUT")) this.#onLease(run, body);
    if (kind === "ConfigMap" && body.metadata?.name.startsWith("muster-control-")) this.#onResize();
    if (kind === "Secret" && (name ?? body.metadata.name).startsWith("muster-spec-")) this.#published = run.spec;
    if (kind === "Pod" && request.subresource === "eviction") this.#tell("onEvict", run, before);
    if (kind === "Node") this.#onNodeWrite(run, before, method === "DELETE" ? undefined : after);
    return after;
  }

  onCreate(run, machine) {
    this.#tell("onCreate", run, machine);
    run.made.push(machine);
  }

  onDelete(run, machine) {
    if (machine.state !== "deleting") this.#tell("onDelete", run, machine);
  }

  onRestart(run, machine) {
    this.#tell("onRestart", run, machine);
  }

  onUpgrade(run, machine, version) {
    this.#tell("onUpgrade", run, machine, version.slice(0, 4) !== machine.version.slice(0, 4));
  }

  #onLease(run, { metadata, spec: { holderIdentity } }) {
    if (run.isAgent && metadata.name.startsWith("muster-pool-") && run.holder !== holderIdentity) {
      const begun = { startedAt: this.world.clock.now(), spec: this.#published, holder: holderIdentity };
      this.onStart(Object.assign(run, begun, { isJudged: true, hasWritten: false, hasStuckPods: false }));
    }
    this.#tell("onLease", run, metadata.name);
    if (!run.spec.stable || !metadata.name.startsWith("muster-pool-") || !holderIdentity.startsWith("pulumi")) return;
    if ((run.holder ??= holderIdentity) === holderIdentity || run.hasRolledBack || run.purpose !== "update") return;
    // An `up` that takes the lease a second time is rolling back, and is judged like a revert of the program.
    const { image, version } = run.spec.stable;
    Object.assign(run, { hasRolledBack: true, spec: { ...run.spec, image, version, holdBack: 0 } });
    this.onStart(run);
  }

  /** A run in which the autoscaler changes the size may go by the old one or the new. */
  #onResize() {
    const { stack, cloud, operator } = this.world;
    for (const run of stack.runs.filter(({ alive, spec, limits }) => alive && spec.autoscaling && limits)) {
      const size = sizeOf(run.spec, operator.control);
      const limits = limitsOf({ ...run.spec, size }, cloud.traits);
      limits.leastSurge = Math.min(limits.leastSurge, run.limits.leastSurge);
      for (const key of ["size", "surge", "unavailable", "most", "sick"])
        limits[key] = Math.max(limits[key], run.limits[key]);
      run.limits = { ...limits, floor: Math.min(limits.floor, run.limits.floor) };
      run.spec = { ...run.spec, size: Math.min(size, run.spec.size) };
    }
  }

  #onNodeWrite(run, before, after) {
    const { name } = before.metadata;
    const machine = this.world.cloud.machines.get(name);
    if (after?.spec.unschedulable && !before.spec.unschedulable) {
      if (machine) this.#tell("onCordon", run, machine);
      this.nodes.cordonedBy.set(name, run);
    }
    this.#tell("onNodeWrite", run, before, after);
  }

  #brief(run) {
    const { cloud, cluster } = this.world;
    if (run.spec.autoscaling) run.spec = { ...run.spec, size: sizeOf(run.spec, this.world.operator.control) };
    run.limits = limitsOf(run.spec, cloud.traits);
    run.inherited = cluster.recorded;
    run.cordonsAsked = new Set();
    run.made = [];
    run.found = cloud.all().filter(({ pool }) => pool === run.spec.name);
    run.asksForLoss = run.isDestroy || (run.purpose !== "delete" && run.spec.size === 0);
  }

  #tell(event, ...details) {
    for (const rules of this.rules) rules[event]?.(...details);
  }
}

module.exports = { Referee };
