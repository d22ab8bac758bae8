const { MILD_HARMS } = require("../world/cloud.js");
const { isSound } = require("../world/images.js");
const { isFinished, isHealthy, isReady, isTerminating, isUnschedulable, OUTSIDER } = require("../world/objects.js");
const { followsPods, podsDownOf } = require("./limits.js");
const { REACTION_MS, Rules } = require("./nodeFacts.js");
const { SurgeRules } = require("./surgeRules.js");

/** A drain may be begun again, but not for ever. */
const MOST_EVICTIONS_FROM_ONE_NODE = 4;
/** Half of the simulation's `drain.timeout`. */
const STUCK_MS = 45_000;
/** How long a watch and one request may take. */
const POD_NEWS_MS = 200;

const templateOf = (machine) => machine && `${machine.image} ${machine.version}`;
const count = (items, test) => [...items].filter(test).length;

/** Follows each replica that Muster takes down until it is Ready again. */
class WorkloadRules extends Rules {
  /** For each replica that Muster took down and that is not yet back: the run, and the machine that it was on. */
  #debts = new Map();
  /** For each app: how many of its pods have met with a fault, and the templates on which one has been Ready. */
  #histories = new Map();
  /** When each pod was last reported Ready, by UID. */
  #readyAt = new Map();
  /** When each replica was evicted, by any run, until it is Ready again. One from a harmed Node is no debt. */
  #evictedAt = new Map();
  #surge;

  /** @param {ConstructorParameters<typeof Rules>} given */
  constructor(...given) {
    super(...given);
    this.#surge = new SurgeRules(...given);
    this.cluster.pods.store.watchers.add(({ type, object: pod, previous }) => {
      if (type === "DELETED") return;
      const slot = this.cluster.workloads.slotOf(pod);
      const standsFor = (other) => other === slot || slot.app.kind !== "StatefulSet";
      if (isUnschedulable(pod)) {
        for (const owed of this.#owed(slot.app).filter(standsFor)) this.#debts.get(owed).lackedRoom = true;
      }
      if (!pod.spec.nodeName) return;
      if (!previous.spec.nodeName && !this.#isUp(pod.spec.nodeName)) this.#strike(slot);
      if (!isHealthy(pod) || slot.pod !== pod) return;
      this.#evictedAt.delete(slot);
      // A displaced pod that is adopted again has been Ready all along.
      if (isHealthy(previous) && previous.metadata.ownerReferences !== pod.metadata.ownerReferences) {
        // The pod that was started for it may now fill another replica's place.
        for (const other of slot.app.slots.values()) if (isHealthy(other.pod)) this.#surge.vacancies.delete(other);
        for (const owed of this.#owed(slot.app)) if (isHealthy(owed.pod)) this.#debts.delete(owed);
        return;
      }
      // Only a StatefulSet's pods have names that tell whose successor each is, so any other new pod makes up for one.
      const isNew = slot.readyPod !== pod.metadata.uid && slot.app.kind !== "StatefulSet";
      const madeUpFor = !this.#debts.delete(slot) && isNew && this.#owed(slot.app)[0];
      this.#debts.delete(madeUpFor);
      // The displaced pod that it was started for then stands in for the other.
      if (this.#surge.vacancies.delete(slot) && madeUpFor) this.#surge.vacancies.set(madeUpFor, this.clock.now());
      this.#readyAt.set(pod.metadata.uid, this.clock.now());
      slot.readyPod = pod.metadata.uid;
      this.#historyOf(slot.app).templates.add(templateOf(this.cloud.machines.get(pod.spec.nodeName)));
    });
  }

  onHarm({ name, harm }) {
    if (MILD_HARMS.includes(harm)) return;
    for (const pod of this.cluster.pods.on(name)) this.#strike(this.cluster.workloads.slotOf(pod));
  }

  onStart(run) {
    this.#surge.onStart(run);
    run.evictions = [];
    run.apps = new Map();
    for (const app of this.cluster.workloads.apps.values()) {
      // Pods stay marked Ready on a machine that has no Node, even while it reboots.
      const serves = (pod) => this.#isServing(pod) && !!this.cluster.nodes.get(pod.spec.nodeName);
      const serving = count(app.slots.values(), (slot) => slot.isDone || serves(slot.pod));
      const unscheduled = count(
        app.slots.values(),
        (slot) => slot.pod && !slot.pod.spec.nodeName && !this.#debts.has(slot),
      );
      run.apps.set(app, { serving, unscheduled, replicas: app.replicas, faults: this.#historyOf(app).faults });
    }
  }

  onPodDelete(run, pod) {
    if (run.spec.drain?.force || isTerminating(pod)) return;
    // Its machine is gone, so only the object is left of it.
    if (pod.spec.nodeName && pod.spec.nodeName !== OUTSIDER && !this.cloud.machines.has(pod.spec.nodeName)) return;
    // The budget asks for no healthy pod and this one is down, but the API server refuses its eviction for ever.
    const budget = this.cluster.budgets.store.get(pod.metadata.labels.app);
    if (budget?.status.desiredHealthy === 0 && !isReady(pod)) return;
    if (!run.isDestroy || this.cluster.nodes.get(OUTSIDER)) {
      this.violation("rule 10", `${pod.metadata.name} was deleted, not evicted`);
    }
  }

  onEvict(run, pod) {
    const { name, annotations } = pod.metadata;
    const { nodeName } = pod.spec;
    const slot = this.cluster.workloads.slotOf(pod);
    if (isTerminating(pod) || isFinished(pod)) return;
    if (!nodeName) return this.violation("rule 2", `${name} was evicted although it is on no Node`);
    const machine = this.cloud.machines.get(nodeName);
    if (this.#isServing(pod) && annotations?.["karpenter.sh/do-not-disrupt"] && !run.spec.drain?.force) {
      this.violation("rule 10", `${name} was evicted although it has karpenter.sh/do-not-disrupt`);
    }
    run.evictions.push({ slot, machine, at: this.clock.now() });
    if (isHealthy(pod)) this.#evictedAt.set(slot, this.clock.now());
    const isAgain = (other) => other.slot === slot && other.machine === machine;
    if (this.#homeOf(slot) && count(run.evictions, isAgain) > MOST_EVICTIONS_FROM_ONE_NODE) {
      this.violation("rule 20", `${slot.app.name} keeps returning to ${nodeName}, and is evicted each time`);
    }
    if (!this.#isServing(pod) || slot.app.kind === "DaemonSet") return;
    // A pod that is down may be evicted freely, and this one was when the request was made.
    const newsSince = this.nodes.horizon(POD_NEWS_MS);
    if (this.#readyAt.get(pod.metadata.uid) >= newsSince) return;
    const down = slot.app.released.has(name) ? this.#surge.uncoveredReplica(slot.app) : slot;
    this.#surge.onEvict(run, pod, { isCovered: !down, newsSince });
    if (!down || !followsPods(run.spec)) return;
    if (slot.app.maxUnavailable === undefined) this.#requirePace(run, slot, pod);
    const lackedRoom = isUnschedulable(down.pod);
    this.#debts.set(down, { run, machine, at: this.clock.now(), lackedRoom });
  }

  /** Rule 18 has a canary removed once evicted pods have been down for long. */
  onNodeWrite(run) {
    const down = run.evictions.filter(({ slot }) => !isHealthy(slot.pod));
    const roomless = [...this.#evictedAt].flatMap(([slot, at]) => (isUnschedulable(slot.pod) ? { at } : []));
    const isStuck = ({ at }) => this.clock.now() - at >= STUCK_MS;
    run.hasStuckPods ||= [...this.#debts.values(), ...down].some(isStuck);
    run.hasRoomlessPods ||= run.purpose === "update" && roomless.some(isStuck);
  }

  /** The same goes for the successors of displaced pods, which are deleted before any Node is written. */
  onAction(run) {
    const isStuck = ([slot, since]) => !isHealthy(slot.pod) && this.clock.now() - since >= STUCK_MS;
    run.hasStuckPods ||= [...this.#surge.vacancies].some(isStuck);
  }

  onCordon(run, machine) {
    if (run.limits.unavailable > 1 || run.limits.surge > 0 || !this.nodes.isAvailable(machine.name)) return;
    if (machine.harmedAt !== undefined || !isSound(machine) || run.purpose === "delete") return;
    for (const earlier of run.found) {
      if (earlier.state === "deleting") this.#requireSuccessors(run, earlier, `${machine.name} was drained`);
    }
  }

  onDelete(run, machine) {
    this.#requireEmpty(run, machine, "deleted");
    const mustMakeRoom = run.purpose !== "delete" && run.limits.surge === 0 && this.#living(run) <= run.limits.size;
    if (!mustMakeRoom && isSound(machine) && machine.harmedAt === undefined) {
      this.#requireSuccessors(run, machine, `${machine.name} was deleted`);
    }
  }

  onRestart(run, machine) {
    this.#requireEmpty(run, machine, "restarted");
  }

  onUpgrade(run, machine, isMinor) {
    if (isMinor) this.#requireEmpty(run, machine, "upgraded");
  }

  /** The promise: a run that succeeds has left every workload as healthy as it found it. */
  onEnd(run) {
    this.#surge.onEnd(run);
    if (run.asksForLoss) this.#debts.clear();
    for (const app of run.apps.keys()) for (const slot of this.#roomless(run, app)) this.#debts.delete(slot);
    // A replica whose data has gone with its machine comes back when its operator says so.
    for (const slot of run.succeeded ? this.#debts.keys() : []) {
      if (this.#homeOf(slot) && !this.cloud.machines.has(this.#homeOf(slot))) this.#debts.delete(slot);
    }
    if (!run.succeeded || run.asksForLoss || !followsPods(run.spec)) return;
    for (const [app, { serving }] of run.apps) {
      if (app.kind === "DaemonSet" || app.pinnedTo || app.volume === "local") continue;
      const sound = count(app.slots.values(), (slot) => slot.isDone || this.#willServe(slot.pod));
      const isOurDoing = run.evictions.some(({ slot }) => slot.app === app);
      // A run that was frozen may end after another has taken its lease, and that one answers for its own drains.
      const isOwedByLater = (slot) => this.#debts.get(slot).run.startedAt > run.startedAt;
      const displaced = count(app.released.values(), (pod) => this.#willServe(pod));
      const others = run.isDeposed ? count(this.#owed(app), isOwedByLater) + displaced : 0;
      if (isOurDoing && sound + others < serving - this.#excuses(run, app)) {
        this.violation("the promise", `the run succeeded, and ${app.name} has ${sound} of its ${serving} pods left`);
      }
    }
  }

  #requirePace(run, { app }, pod) {
    const owed = this.#owed(app).filter((slot) => {
      const home = this.#homeOf(slot);
      return !home || (home !== pod.spec.nodeName && this.cloud.machines.get(home)?.state === "running");
    });
    // Pods that can go nowhere are the loss that was asked for.
    const hasNoPlace = ({ pod }) => !this.#willServe(pod) || this.nodes.cordonedBy.has(pod.spec.nodeName);
    if (run.asksForLoss && owed.some(hasNoPlace)) return;
    if (run.isDestroy && !this.cluster.nodes.get(OUTSIDER)) return;
    if (this.#mustGoOnWithoutRoom(run, owed)) return;
    const replicas = Math.max(app.replicas, run.apps.get(app)?.replicas ?? 0);
    const allowed = Math.max(1, podsDownOf(run.spec, replicas) - Number(app.limping));
    if (owed.length - this.#roomless(run, app).length >= allowed) {
      this.violation("rule 17", `${pod.metadata.name} was evicted while drains had ${owed.length} of ${replicas} down`);
    }
  }

  /** Rule 18: where the limits leave no room, it comes only after the drain, so to wait for it would be a deadlock. */
  #mustGoOnWithoutRoom(run, owed) {
    const isOpen = ({ name, uncordonedAt }) =>
      this.nodes.isAvailable(name) && !this.nodes.isForeign(name) && !(uncordonedAt >= this.nodes.horizon(POD_NEWS_MS));
    const isShort = run.purpose !== "delete" && count(this.machinesOf(run), isOpen) < run.limits.size;
    // An evicted pod that had only just turned Ready is not owed, and shows the lack of room all the same.
    const lacksRoom = ({ slot }) => slot.app === owed[0]?.app && isUnschedulable(slot.pod);
    const hasLackedRoom = owed.some((slot) => this.#debts.get(slot).lackedRoom) || run.evictions.some(lacksRoom);
    return isShort && (run.limits.leastSurge === 0 || run.spec.strategy === "inPlace") && hasLackedRoom;
  }

  #requireSuccessors(run, machine, deed) {
    if (run.asksForLoss || !followsPods(run.spec)) return;
    const isLeft = (other) => other !== machine && other?.state !== "deleting";
    for (const app of new Set(run.evictions.filter((it) => it.machine === machine).map(({ slot }) => slot.app))) {
      const owed = this.#owed(app).filter((slot) => !this.#homeOf(slot) && this.#debts.get(slot).run === run);
      const stranded = owed.filter((slot) => !this.#isRescheduled(slot));
      if (!stranded.some((slot) => this.#debts.get(slot).machine === machine)) continue;
      // Only a StatefulSet's pods have names that tell whose successor each is.
      const others = count(run.evictions, (it) => it.slot.app === app && isLeft(it.machine));
      const { serving = 0, replicas = 0 } = run.apps.get(app) ?? {};
      const doubt = app.kind === "StatefulSet" ? 0 : others + replicas - serving;
      if (stranded.length > doubt + this.#excuses(run, app)) {
        this.violation("rule 18", `${deed} while a pod of ${app.name} from ${machine.name} had no successor`);
      }
    }
  }

  #requireEmpty(run, machine, verb) {
    const { name, harmedAt, uncordonedAt } = machine;
    if (!this.cluster.kubelets.isReporting(name) || !this.cluster.nodes.get(name) || run.spec.drain?.force) return;
    // Nothing can be done about a Node that comes back, or is uncordoned, just as the order goes out.
    if (harmedAt !== undefined && this.nodes.changedAt.get(name) >= this.nodes.horizon(REACTION_MS)) return;
    if (uncordonedAt >= this.nodes.cloudHorizon(run)) return;
    const mustMove = (pod) => {
      const { app } = this.cluster.workloads.slotOf(pod);
      return isHealthy(pod) && app.kind !== "DaemonSet" && !app.pinnedTo;
    };
    const pod = this.cluster.pods.on(name).find(mustMove);
    const rule = uncordonedAt >= run.startedAt ? "rule 20" : "rule 10";
    if (pod) this.violation(rule, `${name} was ${verb} under the running pod ${pod.metadata.name}`);
  }

  #living(run) {
    return count(this.machinesOf(run), ({ state }) => state !== "deleting");
  }

  #owed(app) {
    return [...app.slots.values()].filter((slot) => this.#debts.has(slot) && !slot.isDone);
  }

  /** Evicted replicas without room, as many as had none before the run. It may take back room that it has brought. */
  #roomless(run, app) {
    const roomless = this.#owed(app).filter((slot) => this.#debts.get(slot).lackedRoom);
    return roomless.slice(0, run.apps.get(app)?.unscheduled ?? 0);
  }

  /** How many of the app's pods have been lost since the run began, through no doing of Muster's. */
  #excuses(run, app) {
    const { faults = 0, replicas = 0 } = run.apps.get(app) ?? {};
    return this.#historyOf(app).faults - faults + Math.abs(replicas - app.replicas);
  }

  /** The only Node where this replica can run, if there is one. */
  #homeOf({ app, key }) {
    if (app.kind === "DaemonSet") return key;
    return app.pinnedTo ?? this.cluster.volumes.local.get(`data-${app.name}-${key}`)?.nodeName;
  }

  /** Its pod is scheduled, and on a template where the app has yet to run it is Ready too. */
  #isRescheduled({ app, pod }) {
    if (!pod?.spec.nodeName || isTerminating(pod)) return false;
    const machine = this.cloud.machines.get(pod.spec.nodeName);
    // A pod may have stayed on its Node through an upgrade in place.
    const runsThere = ({ pod }) =>
      isHealthy(pod) && templateOf(this.cloud.machines.get(pod.spec.nodeName)) === templateOf(machine);
    return (
      !machine || this.#historyOf(app).templates.has(templateOf(machine)) || [...app.slots.values()].some(runsThere)
    );
  }

  #isUp(nodeName) {
    const machine = this.cloud.machines.get(nodeName);
    const isUnharmed = machine?.state === "running" && (!machine.harm || MILD_HARMS.includes(machine.harm));
    return nodeName === OUTSIDER ? this.cluster.kubelets.isReporting(nodeName) : isUnharmed;
  }

  #isServing(pod) {
    return isHealthy(pod) && this.#isUp(pod.spec.nodeName);
  }

  #willServe(pod) {
    return (
      !!pod?.spec.nodeName &&
      !isTerminating(pod) &&
      this.#isUp(pod.spec.nodeName) &&
      !this.cluster.workloads.crashes(pod)
    );
  }

  #strike(slot) {
    this.#historyOf(slot.app).faults++;
    this.#debts.delete(slot);
  }

  #historyOf(app) {
    if (!this.#histories.has(app)) this.#histories.set(app, { faults: 0, templates: new Set() });
    return this.#histories.get(app);
  }
}

module.exports = { WorkloadRules };
