import type { V1Pod } from "@kubernetes/client-node";
import { keyOf, nameOf } from "../../kube/kinds.js";
import { describeReadiness, isReady } from "../../kube/nodes.js";
import { Throttle, Wakeup } from "../../support/concurrency.js";
import { abridged, messageOf } from "../../support/log.js";
import { machinesToRecheck, updateHealth } from "../health/check.js";
import { describeHealth } from "../health/conditions.js";
import { addAdopted, adoptHost, releaseHost } from "../machine/adopt.js";
import { drainAndTaint } from "../machine/cordonAndDrain.js";
import { deleteMachine } from "../machine/delete.js";
import { evacuateMachine } from "../machine/evacuate.js";
import { awaitFreshWatches, hasFreshWatches } from "../machine/freshness.js";
import { patchMachine } from "../machine/patch.js";
import { addMachine, provisionMachine } from "../machine/provision.js";
import { restartMachine } from "../machine/restart.js";
import type { Run } from "../machine/rolloutState.js";
import { awaitChecks } from "../machine/soak.js";
import { recordEvent, StepFailure } from "../machine/steps.js";
import { takeOverNode } from "../machine/takeOver.js";
import { upgradeMachine } from "../machine/upgrade.js";
import { type Action, type TrackedMachine } from "../model/machine.js";
import { describeBlocked, describeRepairPause } from "../plan/guards.js";
import { isAvailable } from "../plan/order.js";
import { hasWork, planPool } from "../plan/planner.js";
import { lacksProvenTemplate, rolloutName, targetOf, templateName, UNPROVEN } from "../plan/stableTemplate.js";
import { isRenewal, isShrink, type MachineFacts, type Plan, type Step } from "../plan/types.js";
import { failedNewMachine, isStuck } from "../plan/underWay.js";
import { foreignFacts } from "../state/foreignNodes.js";
import { relist } from "../state/inventory.js";
import { hasNotices, updateNotices } from "../state/notices.js";
import { allFacts, wantedOf } from "../state/poolState.js";
import { zonesToKeep } from "../state/spread.js";
import { noteRenewed } from "../state/stagedMachines.js";
import { notePods } from "./leavingPods.js";
import { Progress } from "./progress.js";
import { hasRenewed } from "./returnPods.js";
import { Steering } from "./steering.js";

const RECHECK_MS = 5000;

const ACTIONS: Record<Action, (run: Run, machine: TrackedMachine, step: Step) => Promise<void>> = {
  provision: provisionMachine,
  delete: deleteMachine,
  restart: restartMachine,
  upgrade: upgradeMachine,
  taint: drainAndTaint,
  patch: patchMachine,
  evacuate: evacuateMachine,
  takeOver: takeOverNode,
  adopt: adoptHost,
  release: releaseHost,
};

/** Plans, starts the steps, and plans again whenever something changes. Failures end up in `rollout.failures`. */
export class Reconciler {
  private readonly tasks = new Set<Promise<void>>();
  private readonly wakeup: Wakeup;
  private readonly progress: Progress;
  private readonly steering: Steering;
  private notices: { at: number; running: boolean };
  private readonly judged = new Set<TrackedMachine>();
  /** Decided at the start, since the machine that proved the template may be the one to replace. */
  private readonly mayBuild: boolean;
  private idleSince: number | undefined;
  private recheck: { at: number; running: boolean };
  /** The latest plan. */
  plan: Plan | undefined;

  constructor(private readonly run: Run) {
    const { config, services, state, rollout } = run;
    this.wakeup = new Wakeup(services.clock);
    this.mayBuild = config.purpose !== "repair" || !lacksProvenTemplate(run);
    this.progress = new Progress(config, services, state.machines);
    this.recheck = { at: services.clock.now(), running: false };
    this.notices = { ...this.recheck };
    this.steering = new Steering(run, this.wakeup.wake);
    rollout.placer.isNeeded = zonesToKeep(run);
    rollout.onStatus = this.progress.update;
    rollout.onWish = this.wakeup.wake;
    state.nodes.onResume = this.wakeup.wake;
    state.machines.onChange(undefined, ({ activity }) => activity.action || this.wakeup.wake());
  }

  async reconcile(): Promise<void> {
    const { config, services, state, rollout } = this.run;
    const throttle = new Throttle();
    try {
      // The run may have waited for long since it loaded the pool.
      const doubtful = machinesToRecheck(state.machines.all(), config.spec.health);
      const unjudged = doubtful.filter(({ observed }) => observed.health.status !== "unhealthy");
      if (config.purpose !== "delete") await updateHealth(this.run, unjudged);
      // A cache that is catching up is no ground for any decision.
      while (!hasFreshWatches(this.run) || !(await this.advance())) {
        if (hasFreshWatches(this.run)) await this.wakeup.wait(RECHECK_MS, rollout.halted);
        else await awaitFreshWatches(this.run, rollout.halted);
        await throttle.turn({ clock: services.clock, signal: rollout.halted }, state.machines.all().length);
        this.recheckHealth();
        this.pollNotices();
      }
    } catch (error) {
      rollout.fail(error);
    }
    await Promise.all(this.tasks);
    this.progress.show();
    rollout.onStatus = () => {};
  }

  /** Takes note of a plan whose steps another run is to take. */
  postpone(plan: Plan): void {
    this.plan = plan;
    if (plan.hasOutdated) this.run.state.record.data.rollingOut = true;
  }

  /** Starts what may start. Resolves to true when nothing is left to do. */
  private async advance(): Promise<boolean> {
    const { run } = this;
    const { state, rollout } = run;
    rollout.halted.throwIfAborted();
    const machines = allFacts(run);
    const wanted = { ...wantedOf(run, rollout), budgetsOn: this.budgetsOn };
    notePods(run, machines, wanted, this.steering.workloads);
    const plan = (this.plan = planPool(wanted, machines, foreignFacts(run)));
    if (plan.hasOutdated) state.record.data.rollingOut = true;
    const awaitsChecks = plan.blocked.some(({ by }) => by === "checks");
    rollout.drainsOldNodes = plan.rolling || awaitsChecks || plan.intents.some(isShrink);
    rollout.isShort = plan.missing > plan.create;
    if (plan.rolling && plan.hasOutdated) {
      rollout.hasBegun = true;
      state.record.data.begun = templateName(targetOf(run));
      if (rollout.monitors.length > 0 || run.config.spec.rollout.soak > 0)
        state.record.data.unchecked = rolloutName(targetOf(run));
    }
    const failed = failedNewMachine(plan, machines);
    if (failed) throw new StepFailure(failed.name, "join", `it came up, but is now ${failed.unhealthy}`);
    this.requireVersionsHold(machines);
    // A repair that set out to restart a machine may come to need a new one.
    if (plan.missing > 0 && !this.mayBuild) throw new Error(`The pool needs a new machine, but ${UNPROVEN}.`);
    this.progress.note(plan);
    // A stuck pod decides which zone's machine goes first, and so where the first new one is made.
    if (plan.rolling && plan.create > 0 && plan.zones.firstTiers.size > 1 && !rollout.watchedPods) {
      await state.workloads();
      this.wakeup.wake();
      return false;
    }

    rollout.placer.follow(plan.zones);
    rollout.placer.spread = wanted.spread;
    // A rollout must not stop for a stock-out that another zone can make up for.
    rollout.placer.wantedZones = run.config.spec.autoscaling && !plan.rolling ? state.control.data.sizes : undefined;
    const renews = plan.create > 0 && (hasRenewed(run) || plan.intents.some(({ cause }) => isRenewal(cause)));
    // A run that was killed as its last old machine went has left its marks.
    if (renews && machines.length <= wanted.size)
      noteRenewed(state.machines.serving().filter(({ activity }) => !activity.isNew));
    for (let made = 0; made < plan.create; made++) {
      const machine = addMachine(run);
      if (renews) machine.stored.renews = true;
      const reason = "the pool needs another machine";
      this.start(machine, { action: "provision", name: machine.name, cause: "starting", reason, drain: false });
    }
    if (await this.steering.apply(plan)) {
      this.wakeup.wake();
      return false;
    }
    for (const step of plan.steps) {
      const machine = state.machines.get(step.name) ?? (step.action === "adopt" && addAdopted(run, step.name));
      if (machine) this.start(machine, step);
    }
    if (this.tasks.size > 0) this.idleSince = undefined;
    else if (awaitsChecks) this.passFirstChecks();
    else if (!hasWork(plan)) return !(await this.judgeLostNodes());
    else this.failIfStuck(machines, plan);
    return false;
  }

  /** If something else changes the kubelets, each replacement would be replaced in its turn. */
  private requireVersionsHold(machines: MachineFacts[]): void {
    if (this.run.config.spec.rollout.strategy === "inPlace") return;
    const patched = [...this.run.rollout.changedInPlace.keys()].map(({ name }) => name);
    const changed = machines.find(
      ({ name, isNew, joined, busy, outdated }) =>
        isNew && joined && !busy && outdated?.cause === "version" && !patched.includes(name),
    );
    if (!changed) return;
    const cause = "something else, such as system-upgrade-controller, has changed its kubelet's version";
    throw new StepFailure(changed.name, "join", `it came up, but ${cause}; keep that off this pool's Nodes`);
  }

  /** A machine whose Node has just been deleted shows no version, and would pass for up to date. True if there is one. */
  private async judgeLostNodes(): Promise<boolean> {
    const isUnjudged = (machine: TrackedMachine) =>
      machine.observed.nodeDeleted && !machine.observed.node && !this.judged.has(machine);
    const machines = this.run.state.machines.serving().filter(isUnjudged);
    if (machines.length === 0) return false;
    for (const machine of machines) this.judged.add(machine);
    await updateHealth(this.run, machines);
    this.wakeup.wake();
    return true;
  }

  private start(machine: TrackedMachine, step: Step): void {
    const { run } = this;
    machine.activity.action = step.action;
    const task = ACTIONS[step.action](run, machine, step)
      .catch((error: unknown) => {
        if (error instanceof StepFailure) recordEvent(run, machine, "Failed", messageOf(error), "Warning");
        run.rollout.fail(error);
      })
      .finally(() => {
        Object.assign(machine.activity, { action: undefined, status: undefined, drain: undefined });
        this.tasks.delete(task);
        this.wakeup.wake();
      });
    this.tasks.add(task);
  }

  /** The checks wait until every repair is done, since an unhealthy machine may be why they fail. */
  private passFirstChecks(): void {
    const { rollout } = this.run;
    const task = awaitChecks(this.run)
      .then(() => void (rollout.awaitsChecks = false), rollout.fail)
      .finally(() => {
        this.tasks.delete(task);
        this.wakeup.wake();
      });
    this.tasks.add(task);
  }

  /** The pods are known from the first plan that has a drain. */
  private podsOn(name: string): V1Pod[] | undefined {
    const node = this.run.state.machines.get(name)?.observed.node;
    return node && this.steering.workloads?.podsOn(nameOf(node));
  }

  private readonly budgetsOn = (name: string): string[] =>
    (this.podsOn(name) ?? []).flatMap((pod) => this.steering.workloads?.budgetsOf(pod).map(keyOf) ?? []);

  private failIfStuck(machines: MachineFacts[], plan: Plan): void {
    const { config, services, state } = this.run;
    const now = services.clock.now();
    this.idleSince ??= now;
    if (!isStuck(machines, now - this.idleSince, config.spec.health.unhealthyAfter + 3 * RECHECK_MS)) return;
    const states = machines
      .filter((machine) => !isAvailable(machine))
      .map(({ name }) => {
        const { node, health } = state.machines.get(name)?.observed ?? {};
        return `${name} (${health && isReady(node) ? describeHealth(health) : describeReadiness(node)})`;
      });
    throw new Error(
      `The rollout cannot continue within rollout.maxSurge and rollout.maxUnavailable. ` +
        (states.length > 0 ? `Not available: ${abridged(states)}. ` : "") +
        (plan.repairPause ? `${describeRepairPause(plan.repairPause)} ` : "") +
        plan.blocked.map((blocked) => `${describeBlocked(blocked)} `).join("") +
        `Fix those machines, annotate their Nodes with muster/replace=true, or raise rollout.maxUnavailable.`,
    );
  }

  private pollNotices(): void {
    const { clock } = this.run.services;
    if (!hasNotices(this.run) || this.notices.running || clock.now() - this.notices.at < RECHECK_MS) return;
    this.notices = { at: clock.now(), running: true };
    void updateNotices(this.run).finally(() => {
      this.notices.running = false;
      this.wakeup.wake();
    });
  }

  /** Looks again at the machines in doubt. A provider that cannot be reached changes nothing. */
  private recheckHealth(): void {
    const {
      config,
      services: { clock },
      state,
    } = this.run;
    if (config.purpose === "delete" || this.recheck.running || clock.now() - this.recheck.at < RECHECK_MS) return;
    this.recheck.at = clock.now();
    const doubtful = machinesToRecheck(state.machines.all(), config.spec.health);
    if (doubtful.length === 0) return;
    this.recheck.running = true;
    // An unhealthy verdict stands until the Node is Ready, although a restart sets the condition's clock back.
    const open = doubtful.filter(({ observed: { node, health } }) => isReady(node) || health.status !== "unhealthy");
    void relist(this.run)
      // One whose delete has begun meanwhile would lose its verdict.
      .then(() =>
        updateHealth(
          this.run,
          open.filter(({ stored }) => stored.phase === "serving"),
        ),
      )
      .catch(() => {})
      .finally(() => {
        this.recheck = { at: clock.now(), running: false };
        this.wakeup.wake();
      });
  }
}
