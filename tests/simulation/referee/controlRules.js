const { isSound } = require("../world/images.js");
const { isUnschedulable } = require("../world/objects.js");
const { isMadeFrom } = require("./limits.js");
const { CLOUD_REACTION_MS, REACTION_MS, Rules } = require("./nodeFacts.js");

/** A run hears of a pause when it next renews its lease. */
const RENEWAL_MS = 2000;
/** Between a check's answer and the cordon there may be a write or two. */
const FRESH_MS = 5000;

/** Rules 25 and 26: checks and soaks come before harm, and a closed window or a pause lets nothing new begin. */
class ControlRules extends Rules {
  /** When each machine was last cordoned, and by which run. */
  #cordons = new Map();

  onCordon(run, machine) {
    const isAgain = this.#cordons.get(machine)?.run === run;
    this.#cordons.set(machine, { run, at: this.clock.now(), podEvents: this.cluster.pods.store.history.length });
    if (isAgain || !this.#isVoluntary(run, machine)) return;
    const horizon = this.nodes.cloudHorizon(run);
    this.#requireOpen(run, machine, horizon, "cordoned");
    if (this.#isChecked(run, machine)) this.#requirePass(run, horizon - FRESH_MS, `${machine.name} was cordoned`);
  }

  onUpgrade(run, machine) {
    if (this.#cordons.get(machine)?.run === run || !this.#isVoluntary(run, machine)) return;
    this.#requireOpen(run, machine, this.nodes.horizon(CLOUD_REACTION_MS), "upgraded");
  }

  /** A delete is judged as it is sent, since it may land after the Node has been cordoned again. */
  onAction(run, what) {
    const machine = this.cloud.machines.get(/^delete (\S+)/.exec(what)?.[1]);
    const cordon = this.#cordons.get(machine);
    if (cordon?.run !== run || !this.#isVoluntary(run, machine) || !this.#isChecked(run, machine)) return;
    // Pods that have no room until the machine is replaced get their soak afterwards.
    const lackedRoom = ({ object }) => isUnschedulable(object);
    if (this.cluster.pods.store.history.slice(cordon.podEvents).some(lackedRoom)) return;
    const soakedAt = cordon.at + parseInt(run.spec.rollout.soak ?? "0") * 1000;
    if (this.clock.now() < soakedAt) this.violation("rule 25", `${machine.name} was deleted before its soak was over`);
    this.#requirePass(run, soakedAt, `${machine.name} was deleted`);
  }

  /** Neither a repair, nor the removal of a machine that never served. */
  #isVoluntary(run, machine) {
    const isJoined = run.inherited[machine.name]?.phase === "serving";
    return isJoined && isSound(machine) && machine.harmedAt === undefined && !run.hasRolledBack && !run.hasStuckPods;
  }

  /** A revert is never gated, so this leaves out what may be one. */
  #isChecked(run, machine) {
    const { rollout, stable } = run.spec;
    return run.purpose === "update" && rollout?.checks && stable && isMadeFrom(machine, stable) && !machine.drifted;
  }

  #requireOpen(run, { name }, horizon, verb) {
    // Rule 28: a paused or deferred pool still gives up what the autoscaler names.
    const { operator, stack } = this.world;
    if (operator.control.removals?.[name] !== undefined) return;
    const isRevert = run.inherited[name].staged && this.cluster.recordOf(stack.state?.outputs.owner)?.failedCanary;
    // A process can be frozen between its last look at the clock and the request.
    const decidedAt = horizon - (run.thawsAt >= horizon ? run.thawsAt - run.frozenAt : 0);
    if (run.purpose !== "delete" && !isRevert && run.spec.closesAt < decidedAt)
      this.violation("rule 26", `${name} was ${verb} outside the window`);
    if (operator.pausedAt < horizon - RENEWAL_MS - REACTION_MS && run.thawsAt < run.startedAt) {
      this.violation("rule 26", `${name} was ${verb} although the pool was paused`);
    }
  }

  #requirePass(run, since, deed) {
    const hasPassed = this.world.monitoring.answers.some(({ at, isGood }) => isGood && at >= since);
    if (!hasPassed && run.thawsAt < run.startedAt) this.violation("rule 25", `${deed} with no check having passed`);
  }
}

module.exports = { ControlRules };
