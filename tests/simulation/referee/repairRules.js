const { failsCanary, isBad, isSound } = require("../world/images.js");
const { isCurrent, isMadeFrom } = require("./limits.js");
const { CLOUD_REACTION_MS, REACTION_MS, Rules, VERDICT_MS } = require("./nodeFacts.js");

/** Repair mends only what is sick, from a template that works, and keeps off what a person is working on. */
class RepairRules extends Rules {
  /** The spec of each pool whose latest complete rollout is known to have been sound. */
  #stable = new Map();

  onEnd(run) {
    const machines = this.machinesOf(run);
    if (run.isDestroy) this.#stable.clear();
    if (run.purpose !== "update" || !machines.every((machine) => isMadeFrom(machine, run.spec))) return;
    // A run that ended otherwise may or may not have counted its rollout as complete.
    const isComplete = run.succeeded && machines.length > 0 && isSound(run.spec);
    if (isComplete) this.#stable.set(run.spec.name, run.spec);
    else this.#stable.delete(run.spec.name);
  }

  onCreate(run, machine) {
    const isResumed = run.inherited[machine.name];
    if (run.purpose === "repair" && failsCanary(machine) && !isResumed && this.#stable.has(run.spec.name)) {
      const hasPassed = this.machinesOf(run).some((other) => !isBad(other) && isMadeFrom(other, run.spec));
      if (!hasPassed)
        this.violation("rule 24", `repair made ${machine.name} from a template whose canary never passed`);
    }
  }

  onCordon(run, machine) {
    this.#requireNoMaintenance(run, machine, "cordoned");
    if (run.purpose === "delete" || !isSound(machine) || run.inherited[machine.name]?.phase === "deleting") return;
    const isSick = !this.nodes.isAvailable(machine.name) && machine.harmedAt !== undefined;
    const isSurplus = Math.max(this.machinesOf(run).length, run.found.length) > run.spec.size;
    const isScaledDown = this.world.operator.control.removals?.[machine.name] !== undefined;
    if (isSick && !isSurplus && !isScaledDown && isCurrent(machine, run.spec) && !run.spec.taints?.length) {
      this.#requireBrakeOff(run, machine, REACTION_MS);
    }
  }

  onDelete(run, machine) {
    if (run.inherited[machine.name]?.phase !== "deleting") this.#requireNoMaintenance(run, machine, "deleted");
  }

  onRestart(run, machine) {
    const { name, harmedAt, state } = machine;
    this.#requireNoMaintenance(run, machine, "restarted");
    if (harmedAt === undefined && isSound(machine))
      this.violation("rule 12", `${name} was restarted although it is healthy`);
    if (state === "stopped" && machine.parkedAt < run.startedAt && this.nodes.isForeign(name)) {
      this.violation("rule 12", `${name} was restarted although a person had cordoned and stopped it`);
    }
    if (this.nodes.cordonedBy.get(name) !== run && !this.nodes.isForeign(name)) {
      this.#requireBrakeOff(run, machine, CLOUD_REACTION_MS);
    }
  }

  onUpgrade(run, machine) {
    this.#requireNoMaintenance(run, machine, "upgraded");
    if (run.purpose !== "update") this.violation("rule 12", "a repair upgraded a machine");
  }

  #requireNoMaintenance(run, { name, maintainedAt }, verb) {
    const isMarked = this.cluster.nodes.get(name)?.metadata.annotations?.["muster/maintenance"] === "true";
    if (isMarked && maintainedAt < run.startedAt && run.purpose !== "delete" && !run.asksForLoss) {
      this.violation("maintenance", `${name} was ${verb} although it has muster/maintenance=true`);
    }
  }

  #requireBrakeOff(run, machine, reactionMs) {
    const { nodes } = this;
    const horizon = nodes.horizon(reactionMs);
    const looksSick = ({ name, state, harm, wasReady, wasStopped, harmedAt }) =>
      state === "running" &&
      harm &&
      wasReady &&
      !nodes.usable.has(name) &&
      nodes.changedAt.get(name) < horizon &&
      // A stopped machine does not count, and this one was until a moment ago.
      !(wasStopped && harmedAt >= horizon);
    const isServing = ({ name }) => this.cluster.recorded[name]?.phase === "serving" && !nodes.cordonedBy.has(name);
    // One that is being drained does not count, and the order may have gone out before that drain was called off.
    const wasJustDrained = ({ name }) =>
      nodes.liftedCordons.get(name)?.run === run && nodes.liftedCordons.get(name).at >= nodes.cloudHorizon(run);
    const sick = this.machinesOf(run)
      .filter((other) => looksSick(other) && isServing(other) && !nodes.isForeign(other.name) && !other.maintainedAt)
      .filter((other) => other === machine || !(run.cordonsAsked.has(other.name) || wasJustDrained(other)));
    const count = sick.filter(({ harm, harmedAt }) => harm !== "pressure" || harmedAt < horizon - VERDICT_MS).length;
    if (count > run.limits.sick && isServing(machine)) {
      this.violation("rule 13", `${machine.name} was repaired while ${count} machines looked sick`);
    }
  }
}

module.exports = { RepairRules };
