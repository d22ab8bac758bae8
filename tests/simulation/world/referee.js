const { isBad } = require("./cloud.js");
const { isReady, OUTSIDER } = require("./cluster.js");
const { isHealthy } = require("./workloads.js");

/** How long news of a Node may take to reach a decision, and that decision to reach the cluster. */
const REACTION_MS = 2000;
/** The same for a call to the cloud, which may be throttled. */
const CLOUD_REACTION_MS = 10_000;
/** A bad condition other than Ready counts once it has lasted `unhealthyAfter` and has been looked at again. */
const VERDICT_MS = 30_000;

const hasTaint = (node, key) => node.spec.taints?.some((taint) => taint.key === key);
const isUnderPressure = (node) => node.status.conditions[1].status === "True";
const share = (amount, size, round) => (typeof amount === "string" ? round((parseInt(amount) * size) / 100) : amount);

/** Judges what runs do by what the cloud and the cluster really hold. It shares no arithmetic with the planner. */
class Referee {
  /** The Nodes that someone else has cordoned, by UID. */
  foreignCordons = new Set();
  /** The run that last put each mark on a Node. */
  #cordonedBy = new Map();
  #taintedBy = new Map();
  /** When each Node last stopped being able to take pods, and last began to. */
  #changedAt = new Map();
  #standings = new Map();
  #usable = new Set();
  #takenUncordoned = new Set();
  /** The most machines that any run has been allowed since the pool was last in order. */
  #mostEver = 0;
  #mayStillSpend;

  constructor(world) {
    Object.assign(this, { world, cloud: world.cloud, cluster: world.cluster, nodes: world.cluster.nodes });
    const { promise, reject } = Promise.withResolvers();
    this.fouled = promise;
    this.foul = (rule, message) => reject(new Error(`${rule}: ${message}`));
    this.nodes.watchers.add(({ type, object: node }) => {
      const { name } = node.metadata;
      const usable = type !== "DELETED" && isReady(node) && !isUnderPressure(node) && !hasTaint(node, "muster/joining");
      if (type === "DELETED") for (const marks of [this.#cordonedBy, this.#taintedBy]) marks.delete(name);
      const standing = `${usable} ${type !== "DELETED" && isReady(node) && !hasTaint(node, "muster/joining")}`;
      if (standing === (this.#standings.get(name) ?? "false false") || name === OUTSIDER) return;
      this.#standings.set(name, standing);
      this.#changedAt.set(name, world.clock.now());
      this.#usable[usable ? "add" : "delete"](name);
    });
  }

  limitsOf({ size, strategy, maxSurge, maxUnavailable, maxUnhealthy = "33%" }) {
    const spare = (this.cloud.traits.hosts?.length ?? Infinity) - size;
    const surge = Math.min(spare, share(maxSurge, size, Math.ceil) ?? (strategy === "inPlace" ? 0 : 1));
    const least = surge === 0 || strategy === "inPlace" ? 1 : 0;
    const unavailable = Math.max(least, share(maxUnavailable, size, Math.floor) ?? 0);
    return { surge, most: size + surge, floor: size - unavailable, sick: share(maxUnhealthy, size, Math.ceil) };
  }

  isCurrent(machine, { image, region, version }) {
    return machine.image === image && machine.region === region && machine.version === version && !machine.unwanted;
  }

  onStart(run) {
    run.limits = this.limitsOf(run.spec);
    run.inherited = this.cluster.recorded;
    run.cordonsAsked = new Set();
    run.found = this.cloud.all();
    this.#mostEver = Math.max(this.#mostEver, run.limits.most);
    if (run.purpose === "repair") return;
    if (!isBad(run.spec) || run.purpose === "delete") return void (this.#mayStillSpend = undefined);
    const surplus = run.found.filter((machine) => !isBad(machine)).length - run.spec.size;
    this.#mayStillSpend ??= Math.max(0, surplus) + (run.limits.surge === 0 ? 1 : 0);
  }

  onEnd(run) {
    if (run.succeeded && run.purpose === "update" && !run.unchanged) this.#mostEver = 0;
    if (run.killed && !run.overstayed) return;
    if (!run.killed && run.counts.openTimers > 0) this.foul("liveness", "a timer outlives the run");
    if (this.cluster.outage.until > this.world.clock.now() - 20_000) return;
    for (const [name, by] of [...this.#cordonedBy, ...this.#taintedBy]) {
      if (by !== run || this.cluster.recorded[name]?.phase === "deleting") continue;
      this.foul("rule 9", `the run left its cordon or taint on ${name}`);
    }
  }

  /** A drain has begun once its cordon is asked for, although the API server may put that off. */
  onSend(run, { method, kind, name, body }) {
    const cordon = kind?.kind === "Node" && method === "PATCH" ? body.spec?.unschedulable : undefined;
    if (cordon !== undefined) run.cordonsAsked[cordon ? "add" : "delete"](name);
  }

  watchRequest(run, { method, kind, name }, serve) {
    if (kind?.kind === "Pod" && method === "DELETE" && !run.spec.drain?.force) {
      if (run.purpose !== "delete" || this.nodes.get(OUTSIDER))
        this.foul("rule 10", `${name} was deleted, not evicted`);
    }
    // Until its first write of the record, a run may have been waiting for another that was still at work.
    if (kind?.kind === "ConfigMap" && method !== "GET" && !run.hasWritten) {
      Object.assign(run, { hasWritten: true, inherited: this.cluster.recorded });
    }
    if (kind?.kind !== "Node" || method === "GET") return serve();
    const before = this.nodes.get(name);
    const after = serve();
    if (name === OUTSIDER) this.foul("rule 2", "a Node outside the pool was changed");
    const machine = this.cloud.machines.get(name);
    if (method === "DELETE") {
      if (machine?.providerId === before.spec.providerID) this.foul("rule 1", `${name} lost its Node but still exists`);
      return after;
    }
    if (!hasTaint(after, "muster/outdated")) this.#taintedBy.delete(name);
    else if (!hasTaint(before, "muster/outdated")) this.#taintedBy.set(name, run);
    if (!after.spec.unschedulable) {
      this.#cordonedBy.delete(name);
      if (this.foreignCordons.has(after.metadata.uid))
        this.foul("rule 9", `someone else's cordon on ${name} was lifted`);
    } else if (!before.spec.unschedulable) {
      if (machine) this.#onDisrupt(run, machine, REACTION_MS);
      this.#cordonedBy.set(name, run);
    }
    return after;
  }

  onCreate(run, machine) {
    const { name } = machine;
    const { machines } = this.cloud;
    if (machines.has(name)) this.foul("rule 1", `${name} was made twice`);
    if (!this.cluster.recorded[name]) this.foul("rule 3", `${name} was made before the record had its name`);
    const isResumed = run.inherited[name]?.attempt !== undefined && run.inherited[name].phase === "starting";
    const most = isResumed ? this.#mostEver : run.limits.most;
    if (machines.size >= most) this.foul("rule 7", `${name} makes ${machines.size + 1} machines, and ${most} may be`);
    if (isResumed || !isBad(machine) || run.purpose !== "update" || run.spec.strategy === "inPlace") return;
    const others = this.cloud.all().filter(({ state }) => state !== "deleting");
    const waiting = others.filter((other) => !isBad(other) && !other.harm && this.#isAvailable(other.name));
    const isCanary = (other) => other.run === run && !run.inherited[other.name];
    if (waiting.length > (run.spec.holdBack ?? 0) && others.some(isCanary)) {
      this.foul("rule 8", `${name} was begun before the canary came up`);
    }
  }

  onDelete(run, machine) {
    if (machine.state === "deleting") return;
    this.#requireEmpty(run, machine, "deleted");
    if (!this.#cordonedBy.has(machine.name)) this.#takenUncordoned.add(machine.name);
    if (run.purpose === "delete" || run.inherited[machine.name]?.phase === "deleting") return;
    if (machine.harmedAt !== undefined || !this.#usable.has(machine.name) || isBad(machine)) return;
    // One that an earlier run left half joined may come up just as it is given up.
    const isNews = this.#changedAt.get(machine.name) >= this.#horizon(CLOUD_REACTION_MS);
    if (isNews && run.inherited[machine.name]?.phase === "starting" && !this.isCurrent(machine, run.spec)) return;
    if (
      isBad(run.spec) &&
      this.#mayStillSpend !== undefined &&
      run.purpose === "update" &&
      this.#mayStillSpend-- <= 0
    ) {
      this.foul("rule 8", `a template that does not come up cost ${machine.name}`);
    }
    const isCurrent = (other) => run.purpose === "repair" || this.isCurrent(other, run.spec);
    if (!isCurrent(machine)) return;
    // Machines that were harmed meanwhile count, since this one may have been surplus when its drain began.
    const others = [...new Set([...run.found, ...this.cloud.all()])].filter(
      (other) => other !== machine && (other.state !== "deleting" || other.harmedAt !== undefined),
    );
    const current = others.filter(isCurrent).length;
    const kept = run.spec.strategy === "inPlace" ? Infinity : (run.spec.holdBack ?? 0);
    if (current + Math.min(kept, others.length - current) < run.spec.size) {
      this.foul("rule 1", `${machine.name} was deleted although it was healthy, up to date and needed`);
    }
  }

  onRestart(run, machine) {
    this.#requireEmpty(run, machine, "restarted");
    if (machine.harmedAt === undefined) this.foul("rule 12", `${machine.name} was restarted although it is healthy`);
    if (this.#cordonedBy.get(machine.name) !== run && !this.#isForeign(machine.name)) {
      this.#requireBrakeOff(run, machine, CLOUD_REACTION_MS);
    }
  }

  onUpgrade(run, machine, version) {
    if (run.purpose !== "update") this.foul("rule 12", "a repair upgraded a machine");
    if (version.slice(0, 4) !== machine.version.slice(0, 4)) this.#requireEmpty(run, machine, "upgraded");
    else if (!machine.upgrading) this.#onDisrupt(run, machine, CLOUD_REACTION_MS);
    this.#takenUncordoned.add(machine.name);
    if (isBad(run.spec) && this.cloud.all().some((other) => other !== machine && other.upgrading === run)) {
      this.foul("rule 8", `${machine.name} was upgraded before the canary came up`);
    }
  }

  #isForeign(name) {
    return this.foreignCordons.has(this.nodes.get(name)?.metadata.uid);
  }

  #isAvailable(name) {
    return this.#usable.has(name) && !this.#cordonedBy.has(name);
  }

  /** The time before which a run must have known how the Nodes stood. */
  #horizon(reactionMs) {
    const { from, until } = this.cluster.outage;
    const now = this.world.clock.now();
    return (now < until + REACTION_MS + reactionMs ? from : now) - reactionMs;
  }

  #onDisrupt(run, machine, reactionMs) {
    const { name } = machine;
    if (run.purpose === "delete" || isBad(machine) || run.inherited[name]?.phase === "deleting") return;
    const horizon = this.#horizon(reactionMs);
    const verdictMs = (other) => (this.cloud.machines.get(other)?.harm === "pressure" ? VERDICT_MS : 0);
    const isNews = (other) => this.#changedAt.get(other) >= horizon - verdictMs(other);
    if (!this.#isAvailable(name) || (isNews(name) && machine.harmedAt !== undefined)) {
      const isSurplus = this.cloud.machines.size > run.spec.size || run.found.length > run.spec.size;
      if (!isSurplus && this.isCurrent(machine, run.spec)) this.#requireBrakeOff(run, machine, reactionMs);
      return;
    }
    // This spares a large pool the count below.
    const taken = [...this.#cordonedBy.keys(), ...this.#takenUncordoned].filter((other) => this.#usable.has(other));
    if (this.#usable.size - taken.length > run.limits.floor) return;
    let left = 0;
    for (const other of this.#changedAt.keys()) {
      if (other === name || this.#cordonedBy.has(other) || !(this.#usable.has(other) || isNews(other))) continue;
      const { state, upgrading } = this.cloud.machines.get(other) ?? {};
      if (state !== "deleting" && upgrading !== run && ++left >= run.limits.floor) return;
    }
    if (left < run.limits.floor) this.foul("rule 7", `taking ${name} leaves ${left} nodes, under ${run.limits.floor}`);
  }

  #requireBrakeOff(run, machine, reactionMs) {
    const horizon = this.#horizon(reactionMs);
    const looksSick = ({ name, state, harm, wasReady }) =>
      state === "running" && harm && wasReady && !this.#usable.has(name) && this.#changedAt.get(name) < horizon;
    const isServing = ({ name }) => this.cluster.recorded[name]?.phase === "serving" && !this.#cordonedBy.has(name);
    const sick = this.cloud
      .all()
      .filter((other) => looksSick(other) && isServing(other) && !this.#isForeign(other.name))
      .filter((other) => other === machine || !run.cordonsAsked.has(other.name));
    const count = sick.filter(({ harm, harmedAt }) => harm !== "pressure" || harmedAt < horizon - VERDICT_MS).length;
    if (count > run.limits.sick && isServing(machine)) {
      this.foul("rule 13", `${machine.name} was repaired while ${count} machines looked sick`);
    }
  }

  #requireEmpty(run, { name, harmedAt }, verb) {
    if (!this.cluster.isReporting(name) || run.spec.drain?.force) return;
    // Nothing can be done about a Node that comes back just as the order goes out.
    if (harmedAt !== undefined && this.#changedAt.get(name) >= this.#horizon(REACTION_MS)) return;
    const pod = this.cluster.workloads.on(name).find(isHealthy);
    if (pod) this.foul("rule 10", `${name} was ${verb} under the running pod ${pod.metadata.name}`);
  }
}

module.exports = { Referee };
