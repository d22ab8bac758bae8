import type { Workloads } from "../drain/workloads.js";
import { describeHealth, updateHealth } from "../health/check.js";
import { badConditions, describeReadiness, isReady } from "../health/conditions.js";
import { keyOf, nameOf } from "../../kube/kinds.js";
import { abridged, messageOf } from "../../support/log.js";
import { hasRejoined, markNode, needsOutOfServiceChange } from "../machine/nodeWrites.js";
import { provisionMachine } from "../machine/provision.js";
import { recordEvent, StepFailure } from "../machine/steps.js";
import { newMachineName } from "../machine/joinRequest.js";
import { restartMachine } from "../machine/restart.js";
import { taintMachine } from "../machine/retaint.js";
import { deleteMachine } from "../machine/delete.js";
import { upgradeMachine } from "../machine/upgrade.js";
import { Wakeup } from "../../support/wakeup.js";
import { relist } from "../state/inventory.js";
import { type TrackedMachine, trackMachine } from "../model/machine.js";
import { freeNames, observeAll, wantedOf } from "../plan/observe.js";
import { countZones, isAvailable } from "../plan/order.js";
import { Throttle } from "../../support/throttle.js";
import { type Action, isProgramCause, type ObservedMachine, type Plan, type Step } from "../plan/types.js";
import { planPool } from "../plan/planner.js";
import { Progress } from "./progress.js";
import { describeBlocked } from "../plan/guards.js";
import type { Run } from "./run.js";

const RECHECK_MS = 5000;

const ACTIONS: Record<Action, (run: Run, member: TrackedMachine, step: Step) => Promise<void>> = {
  provision: provisionMachine,
  delete: deleteMachine,
  restart: restartMachine,
  upgrade: upgradeMachine,
  taint: taintMachine,
};

/** Plans, starts the steps, and plans again whenever something changes. Failures end up in `run.failures`. */
export class Rollout {
  private readonly tasks = new Set<Promise<void>>();
  private readonly wakeup: Wakeup;
  private readonly progress: Progress;
  private workloads: Workloads | undefined;
  private idleSince: number | undefined;
  private recheck = { at: 0, running: false };
  /** The latest plan. */
  plan: Plan | undefined;
  /** Whether the program has outdated a machine that is still there. */
  hasOutdated = false;

  constructor(private readonly run: Run) {
    this.wakeup = new Wakeup(run.clock);
    this.progress = new Progress(run);
    this.recheck.at = run.clock.now();
    run.onStatus = this.progress.update;
    run.nodes.onResume = this.wakeup.wake;
    run.roster.onChange(undefined, (member) => member.busy || this.wakeup.wake());
  }

  async converge(): Promise<void> {
    const { run } = this;
    const pace = new Throttle();
    try {
      // The run may have waited for long since it looked.
      const unjudged = machinesToRecheck(run).filter(({ health }) => health.status !== "unhealthy");
      if (run.purpose !== "delete") await updateHealth(run, unjudged);
      // A cache that is catching up is no ground for any decision.
      while (!run.nodes.live || !(await this.advance())) {
        await this.wakeup.wait(RECHECK_MS, run.halted);
        await pace.turn({ clock: run.clock, signal: run.halted }, run.roster.all().length);
        this.recheckDoubtful();
      }
    } catch (error) {
      run.fail(error);
    }
    await Promise.all(this.tasks);
    this.progress.show();
    run.onStatus = () => {};
  }

  /** Starts what may start. Resolves to true when nothing is left to do. */
  private async advance(): Promise<boolean> {
    const { run } = this;
    run.halted.throwIfAborted();
    const machines = observeAll(run);
    const plan = (this.plan = planPool({ ...wantedOf(run, run.canaryPassed), budgetsOn: this.budgetsOn }, machines));
    const held = new Set([...plan.heldBack, ...plan.blocked.map(({ name }) => name)]);
    // A machine that an earlier run left half joined may carry pods too.
    const inUse = machines.filter(({ joined, ready }) => joined || ready);
    this.hasOutdated = inUse.some(({ outdated }) => isProgramCause(outdated?.cause));
    if (this.hasOutdated) run.record.data.rollingOut = true;
    run.rolling =
      inUse.some(({ outdated, name }) => outdated && !held.has(name)) ||
      plan.intents.some(({ action }) => action === "taint");
    this.haltOnSickNewcomer(machines);
    this.progress.note(plan);

    run.placer.zones = plan.zones;
    if (plan.create > 0)
      run.placer.presentZones = countZones(machines.filter(({ busy, lost }) => busy !== "delete" && !lost));
    for (let made = 0; made < plan.create; made++) this.beginMachine();
    if (await this.steerPods(plan)) {
      this.wakeup.wake();
      return false;
    }
    for (const step of plan.steps) {
      const member = run.roster.get(step.name);
      if (member) this.start(member, step);
    }
    if (this.tasks.size > 0) this.idleSince = undefined;
    else if (plan.intents.length === 0 && plan.missing === 0) return true;
    else this.failIfStuck(machines, plan);
    return false;
  }

  private beginMachine(): void {
    const { run } = this;
    let name = freeNames(run)?.[0];
    while (name === undefined || run.roster.get(name)) name = newMachineName(run);
    const requestedAt = run.clock.now();
    const placement = run.placer.choose(requestedAt);
    if (!placement) throw new Error(`Cannot create another machine: ${run.placer.describeRefusals()}`);
    const { template, current, spec } = run;
    const staged = run.buildsStable ? undefined : run.record.data.rollingOut;
    const { revision } = template;
    const entry = {
      revision,
      source: current.id,
      scope: current.scope,
      version: spec.version,
      requestedAt,
      placement,
      staged,
    };
    const member = run.roster.add({ ...trackMachine(name, { phase: "starting", ...entry }, current), fresh: true });
    this.start(member, { action: "provision", name, cause: "starting", reason: "the pool needs another machine" });
  }

  private start(member: TrackedMachine, step: Step): void {
    member.busy = step.action;
    const task = ACTIONS[step.action](this.run, member, step)
      .catch((error: unknown) => {
        if (error instanceof StepFailure) recordEvent(this.run, member, "Failed", messageOf(error), "Warning");
        this.run.fail(error);
      })
      .finally(() => {
        Object.assign(member, { busy: undefined, status: undefined, drain: undefined });
        this.tasks.delete(task);
        this.wakeup.wake();
      });
    this.tasks.add(task);
  }

  /** Steers new pods away from every Node that is to be drained, before the first one is. True if it took time. */
  private async steerPods(plan: Plan): Promise<boolean> {
    const { run } = this;
    const leaving = new Set(
      plan.intents.flatMap(({ action, name }) => (/delete|upgrade|taint/.test(action) ? [name] : [])),
    );
    const changed = run.roster
      .all()
      .filter(({ node, busy }) => node && !busy)
      .filter(
        (member) =>
          !!member.marks.avoided !== leaving.has(member.name) ||
          hasRejoined(member) ||
          needsOutOfServiceChange(run, member),
      );
    if (changed.length === 0) return false;
    const marksOf = ({ marks, name }: TrackedMachine) => ({
      ...marks,
      avoided: leaving.has(name),
      deleting: run.purpose === "delete",
    });
    [this.workloads] = await Promise.all([
      run.workloads(),
      run.attachments(),
      run.disruptions(),
      ...changed.map((member) => markNode(run, member, marksOf(member))),
    ]);
    return true;
  }

  private readonly budgetsOn = (name: string): string[] => {
    const { workloads } = this;
    const node = this.run.roster.get(name)?.node;
    const pods = (node && workloads?.podsOn(nameOf(node))) ?? [];
    return pods.flatMap((pod) => workloads?.budgetsOf(pod).map(keyOf) ?? []);
  };

  // A template whose machines come up and then die would otherwise cost one old machine each time.
  private haltOnSickNewcomer(machines: ObservedMachine[]): void {
    if (!this.run.rolling) return;
    for (const { name, unhealthy, busy } of machines) {
      const member = unhealthy && !busy ? this.run.roster.get(name) : undefined;
      if (member?.fresh) throw new StepFailure(member, "join", `it came up, but is now ${unhealthy}`);
    }
  }

  private failIfStuck(machines: ObservedMachine[], plan: Plan): void {
    const { clock, spec, roster } = this.run;
    const unavailable = machines.filter((machine) => !isAvailable(machine));
    const awaitsVerdict = unavailable.some((machine) => !machine.unhealthy && !machine.handsOff);
    this.idleSince ??= clock.now();
    if (awaitsVerdict && clock.now() - this.idleSince < spec.health.unhealthyAfter + 3 * RECHECK_MS) return;
    const states = unavailable.map(({ name }) => {
      const { node, health } = roster.get(name) ?? {};
      return `${name} (${health && isReady(node) ? describeHealth(health) : describeReadiness(node)})`;
    });
    throw new Error(
      `The rollout cannot continue within rollout.maxSurge and rollout.maxUnavailable. ` +
        (states.length > 0 ? `Not available: ${abridged(states)}. ` : "") +
        (plan.repairPause ? `Repair is paused, since ${plan.repairPause}. ` : "") +
        plan.blocked.map((blocked) => `${describeBlocked(this.run, blocked)} `).join("") +
        `Fix those machines, annotate their Nodes with muster/replace=true, or raise rollout.maxUnavailable.`,
    );
  }

  /** Looks again at the machines in doubt. A provider that cannot be reached changes nothing. */
  private recheckDoubtful(): void {
    const { run } = this;
    if (run.purpose === "delete" || this.recheck.running || run.clock.now() - this.recheck.at < RECHECK_MS) return;
    this.recheck.at = run.clock.now();
    const doubtful = machinesToRecheck(run);
    if (doubtful.length === 0) return;
    this.recheck.running = true;
    // An unhealthy verdict stands until the Node is Ready, although a restart sets the condition's clock back.
    const open = doubtful.filter(({ node, health }) => isReady(node) || health.status !== "unhealthy");
    void relist(run)
      .then(() => updateHealth(run, open))
      .catch(() => {})
      .finally(() => {
        this.recheck = { at: run.clock.now(), running: false };
        this.wakeup.wake();
      });
  }
}

export function machinesToRecheck({ roster, spec }: Run): TrackedMachine[] {
  return roster
    .all()
    .filter(({ busy, entry }) => !busy && entry.phase === "serving")
    .filter(({ node, health }) => health.status === "unhealthy" || badConditions(node, spec.health).length > 0);
}
