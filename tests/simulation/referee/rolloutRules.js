const { failsCanary, isBad, isFlawed, isSound } = require("../world/images.js");
const { AGENT_TAINTS, barringTaint, DEDICATED, hasTaint, isHealthy } = require("../world/objects.js");
const { isCurrent } = require("./limits.js");
const { CLOUD_REACTION_MS, REACTION_MS, Rules } = require("./nodeFacts.js");

const wasJoining = (run, machine) => machine.run === run || run.inherited[machine.name]?.phase === "starting";

/** The limits on machines and Nodes, and the canary. */
class RolloutRules extends Rules {
  /** The most machines that any run has been allowed since the pool was last in order. */
  #mostEver = 0;
  /** How many more good machines the tries of a template that fails may cost. */
  #mayStillSpend;

  onStart(run) {
    this.#mostEver = Math.max(this.#mostEver, run.limits.most);
    run.unproven = run.purpose === "repair" || run.isAgent ? run.found.filter((one) => this.#isUnproven(one)) : [];
    if (run.purpose === "repair") return;
    if (!failsCanary(run.spec) || run.purpose === "delete") return void (this.#mayStillSpend = undefined);
    const surplus = run.found.filter((machine) => !failsCanary(machine)).length - run.spec.size;
    this.#mayStillSpend ??= Math.max(0, surplus) + (run.limits.surge === 0 ? 1 : 0);
  }

  onEnd(run) {
    if (run.succeeded && run.purpose === "update" && !run.unchanged) this.#mostEver = 0;
  }

  onCreate(run, machine) {
    const { name } = machine;
    // Once repair has filled the gap, the next try needs a new one.
    if (run.purpose === "repair" && run.limits.surge === 0 && this.#mayStillSpend === 0) this.#mayStillSpend = 1;
    // Rule 29: an interrupted machine is replaced outside the limits.
    const others = this.machinesOf(run).filter(({ isInterrupted }) => !isInterrupted);
    const isResumed = run.inherited[name]?.attempt !== undefined && run.inherited[name].phase === "starting";
    const most = Math.max(run.limits.most, isResumed ? this.#mostEver : 0);
    if (others.length >= most)
      this.violation("rule 7", `${name} makes ${others.length + 1} machines, and ${most} may be`);
    if (isResumed || !isBad(machine) || run.purpose !== "update" || run.spec.strategy === "inPlace") return;
    const living = others.filter(({ state }) => state !== "deleting");
    const waiting = living.filter((other) => !isBad(other) && !other.harm && this.nodes.isAvailable(other.name));
    const isCanary = (other) => other.run === run && isBad(other) && !run.inherited[other.name];
    if (waiting.length > (run.spec.holdBack ?? 0) && living.some(isCanary)) {
      this.violation("rule 8", `${name} was begun before the canary came up`);
    }
  }

  onCordon(run, machine) {
    if (this.nodes.isAvailable(machine.name))
      this.#requireSpare(run, machine, this.nodes.horizon(REACTION_MS), "rule 7");
  }

  onUpgrade(run, machine, isMinor) {
    if (!isMinor && !machine.upgrading && this.nodes.isAvailable(machine.name)) {
      this.#requireSpare(run, machine, this.nodes.horizon(CLOUD_REACTION_MS), "rule 7");
    }
    if (isBad(run.spec) && this.cloud.all().some((other) => other !== machine && other.upgrading === run)) {
      this.violation("rule 8", `${machine.name} was upgraded before the canary came up`);
    }
  }

  onDelete(run, machine) {
    const { name } = machine;
    if (run.purpose === "delete" || run.inherited[name]?.phase === "deleting") return;
    if (machine.harmedAt !== undefined || !this.nodes.usable.has(name) || !isSound(machine)) return;
    // One that an earlier run left half joined may come up just as it is given up.
    const isNews = this.nodes.isNews(machine, this.nodes.horizon(CLOUD_REACTION_MS));
    if (isNews && run.inherited[name]?.phase === "starting" && !isCurrent(machine, run.spec)) return;
    // By rule 19, one that has yet to lose its startup taint takes no pod, so no other need make up for it.
    const isJoining = wasJoining(run, machine) && !machine.hasServed;
    const isAvailable = !this.#neverServed(run, machine) && !(isJoining && this.#hasStartupTaint(name));
    if (isAvailable) this.#requireSpare(run, machine, this.nodes.cloudHorizon(run), "rule 20");
    // The repair that follows a failed canary also replaces what the platform is about to retire, and what is half joined.
    const isRepaired = (machine.drifted || run.inherited[name]?.phase === "starting") && run.made.some(isSound);
    if (failsCanary(run.spec) && run.purpose === "update" && !isRepaired && this.#mayStillSpend-- <= 0) {
      this.violation(isFlawed(run.spec) ? "rule 19" : "rule 8", `a template that does not come up cost ${name}`);
    }
    // The program may have changed since a run that has ended sent this delete.
    if (run.alive) this.#requireUnneeded(run, machine);
  }

  #requireUnneeded(run, machine) {
    const counts = (other) => run.purpose === "repair" || isCurrent(other, run.spec);
    if (!counts(machine) || machine.drifted || (run.isAgent && machine.annotated)) return;
    if (run.spec.autoscaling && machine.isNamed) return;
    if (this.#neverServed(run, machine)) return;
    // One of another template is not resumed.
    if (wasJoining(run, machine) && machine.run !== run && !isCurrent(machine, run.spec)) return;
    // Machines that were harmed meanwhile count, since this one may have been surplus when its drain began.
    const others = [...new Set([...run.found, ...run.made, ...this.machinesOf(run)])].filter(
      (other) => other !== machine && (other.state !== "deleting" || other.harmedAt !== undefined),
    );
    const mustStay = ({ name, maintainedAt }) => maintainedAt || this.cluster.volumes.on(name).length > 0;
    // So do those that a person has only just marked for replacement.
    const isJustMarked = (other) =>
      other.annotatedAt >= this.nodes.cloudHorizon(run) && counts({ ...other, annotated: false });
    const current = others.filter((other) => counts(other) || mustStay(other) || isJustMarked(other)).length;
    const isWithdrawn = run.hasStuckPods || (run.hasRoomlessPods && this.cluster.recorded[machine.name]?.staged);
    const kept = run.spec.strategy === "inPlace" || isWithdrawn ? Infinity : (run.spec.holdBack ?? 0);
    if (current + Math.min(kept, others.length - current) < run.spec.size) {
      const rule = run.lists || this.cloud.copies.size > 0 ? "rule 23" : "rule 1";
      this.violation(rule, `${machine.name} was deleted although it was healthy, up to date and needed`);
    }
  }

  /** By rule 19, one that a person cordons as it joins never serves. */
  #neverServed(run, machine) {
    return wasJoining(run, machine) && (this.nodes.isForeign(machine.name) || run.unproven.includes(machine));
  }

  #hasStartupTaint(name) {
    return AGENT_TAINTS.some((key) => hasTaint(this.cluster.nodes.get(name), key));
  }

  /** By rule 24, repair does not wait for what an unfinished rollout has left with a startup taint. */
  #isUnproven({ name, owner }) {
    if (!this.#hasStartupTaint(name)) return false;
    const { unfinished, machines } = this.cluster.recordOf(owner) ?? {};
    return !!unfinished && !!machines[name]?.staged;
  }

  /** Enough other Nodes are available, or were until a moment ago. */
  #requireSpare(run, machine, horizon, rule) {
    const { nodes } = this;
    // Rule 21 has a new NoExecute taint applied Node by Node, also where the limits allow none to be unavailable.
    const isDedicated = ({ taints }) => taints?.some(({ key }) => key === DEDICATED);
    const isRetainted =
      rule === "rule 7" && isDedicated(run.spec) && !isDedicated(this.cluster.nodes.get(machine.name).spec);
    const floor = Math.min(run.limits.floor, isRetainted ? run.spec.size - 1 : Infinity);
    if (run.purpose === "delete" || !isSound(machine) || run.inherited[machine.name]?.phase === "deleting") return;
    if (
      machine.isInterrupted ||
      machine.harm === "impaired" ||
      (machine.harmedAt !== undefined && nodes.isNews(machine, horizon))
    )
      return;
    if (machine.harmedAt >= run.startedAt || this.cluster.recorded[machine.name]?.phase === "starting") return;
    let [left, serving] = [0, 0];
    for (const other of new Set([...this.cloud.machines.values(), ...run.found, ...run.made])) {
      if (other === machine || other.pool !== machine.pool || other.state === "deleting") continue;
      if (other.upgrading === run || !(nodes.usable.has(other.name) || nodes.isNews(other, horizon))) continue;
      if (nodes.cordonedBy.has(other.name)) continue;
      left++;
      if ((!run.made.includes(other) || this.#serves(other, machine)) && ++serving >= floor) return;
    }
    if (left < floor) this.violation(rule, `taking ${machine.name} leaves ${left} nodes, under ${floor}`);
    else if (serving < floor) this.violation("rule 19", `${machine.name} was taken before its replacement served`);
  }

  /** Whether a new machine can do what the old one does. */
  #serves(machine, old) {
    const node = this.cluster.nodes.get(machine.name);
    if (machine.harmedAt !== undefined || machine.hasServed) return true;
    if (
      isFlawed(machine) ||
      AGENT_TAINTS.some((key) => hasTaint(node, key) && !hasTaint(this.cluster.nodes.get(old.name), key))
    )
      return false;
    const isMissing = ({ kind, apiVersion, slots, podSpec }) =>
      kind === "DaemonSet" &&
      apiVersion === "apps/v1" &&
      isHealthy(slots.get(old.name)?.pod) &&
      !barringTaint(podSpec, node) &&
      !isHealthy(slots.get(machine.name)?.pod);
    return (machine.hasServed = !this.cluster.workloads.daemonSets.some(isMissing));
  }
}

module.exports = { RolloutRules };
