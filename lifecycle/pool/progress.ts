import { formatDuration } from "../../inputs/fields.js";
import { isReady } from "../../kube/nodes.js";
import { abridged, plural } from "../../support/log.js";
import type { PoolConfig, PoolServices } from "../model/config.js";
import { type Action, isAdopted, type TrackedMachine } from "../model/machine.js";
import { isTakenOver } from "../model/takeOver.js";
import { evictingTaints } from "../model/taints.js";
import { deferredSteps } from "../plan/guards.js";
import type { Plan } from "../plan/types.js";
import type { MachineSet } from "../state/machineSet.js";

const EVERY_MS = 250;
const WIDTH = 80;
const RENEWING: Action[] = ["provision", "upgrade", "taint", "patch"];

/** Keeps one line on the component's row current, such as `2/5 upgraded · draining workers-x7k2: 3 pods left`. */
export class Progress {
  private readonly startedAt: number;
  /** The machines as the run found them. */
  private readonly found: Map<TrackedMachine, { wasServing: boolean; restartedAt?: number; lackedTaint: boolean }>;
  /** Each step that a plan has had, as its action and its machine's name. */
  private readonly begun = new Set<string>();
  private plan: Plan | undefined;
  /** The machines that were being worked on when it was made. A step that fails leaves no other trace. */
  private busy: string[] = [];
  /** What the count is of, once the run has begun to renew machines. */
  private renewal: "upgraded" | "up to date" | undefined;
  private shown = "";
  private cancel: (() => void) | undefined;

  constructor(
    private readonly config: PoolConfig,
    private readonly services: PoolServices,
    private readonly machines: MachineSet,
  ) {
    this.startedAt = services.clock.now();
    const asFound = (machine: TrackedMachine) => {
      const { phase, restartedAt } = machine.stored;
      return { wasServing: phase === "serving", restartedAt, lackedTaint: this.lacksTaint(machine) };
    };
    this.found = new Map(machines.all().map((machine) => [machine, asFound(machine)]));
  }

  note(plan: Plan): void {
    this.plan = plan;
    this.busy = this.machines.all().flatMap(({ name, activity }) => (activity.action ? name : []));
    for (const { action, name } of plan.steps) this.begun.add(`${action} ${name}`);
    const renews = plan.missing > 0 || plan.intents.some(({ action }) => RENEWING.includes(action));
    const takesOver = this.machines.foreign().length > 0 && !plan.hasOutdated;
    if (!takesOver && ((plan.rolling && renews) || plan.blocked.some(({ by }) => by === "checks"))) {
      this.renewal ??= plan.hasOutdated && !this.config.rollsBack ? "upgraded" : "up to date";
    }
    this.update();
  }

  readonly update = (): void => {
    this.cancel ??= this.services.clock.after(this.shown ? EVERY_MS : 0, () => this.write());
  };

  /** Once no step is under way any more: the last line, and what the run did. */
  show(): void {
    this.write();
    const { clock, log } = this.services;
    const done = this.deeds();
    if (done.length === 0) return;
    const heading = `Pool ${this.config.name}, after ${formatDuration(clock.now() - this.startedAt)}: ${this.count()}`;
    log.info([heading, ...done].join("\n  "));
  }

  private write(): void {
    this.cancel?.();
    this.cancel = undefined;
    // A drain is what people wait on, so it comes first.
    const statuses = this.machines
      .all()
      .map(({ activity }) => activity)
      .filter(({ action, status }) => action && status)
      .sort((a, b) => Number(!!b.marks.draining) - Number(!!a.marks.draining))
      .map(({ status = "" }) => status);
    const { name, purpose, isAgent, rollsBack } = this.config;
    const count = `${rollsBack ? "rolling back: " : ""}${this.count()}`;
    // A supervisor's lines go to a log, which has no width.
    const line =
      isAgent || purpose === "repair"
        ? [count, abridged(statuses, 2, " · ")].filter(Boolean).join(" · ")
        : fitLine(count, statuses, `to stop: muster abort ${name}`);
    if (line !== this.shown) this.services.log.progress((this.shown = line));
  }

  private count(): string {
    const { plan, found, renewal } = this;
    if (!plan) return "";
    const all = this.machines.all();
    const held = plan.heldBack.length;
    const deferred = deferredSteps(plan).length;
    const left = `${held > 0 ? `, ${held} held back` : ""}${deferred > 0 ? `, ${deferred} deferred` : ""}`;
    const due = new Set([...plan.intents.map(({ name }) => name), ...this.busy]);
    const isSettled = ({ name, stored, activity }: TrackedMachine) =>
      stored.phase === "serving" && !activity.action && !due.has(name);
    const foreign = this.machines.foreign();
    const taken = foreign.filter(({ observed }) => isTakenOver(observed.node)).length;
    const takesOver = taken < foreign.length || foreign.some((node) => this.took("takeOver", node));
    if (takesOver && plan.missing === 0 && all.every(isSettled)) return `${taken}/${foreign.length} taken over${left}`;
    if (renewal && this.config.purpose !== "delete") {
      const kept = new Set([...plan.heldBack, ...plan.blocked.map(({ name }) => name)]);
      const others = all.filter(({ name }) => !kept.has(name));
      const total = Math.max(0, plan.size - held);
      // A machine counts once the old one that it stands in for is gone.
      const old = others.filter((machine) => found.get(machine)?.wasServing && !isSettled(machine)).length;
      const done = Math.min(others.filter(isSettled).length, total - old - plan.blocked.length);
      return `${Math.max(0, done)}/${total} ${renewal}${left}`;
    }
    const surplus = found.size - plan.size;
    if (surplus > 0 || this.config.purpose === "delete") {
      const gone = Math.min(surplus, Math.max(0, found.size - all.length));
      return `${gone}/${surplus} ${this.config.purpose === "delete" ? "deleted" : "removed"}${left}`;
    }
    const ready = all.filter((machine) => isSettled(machine) && isReady(machine.observed.node));
    return `${Math.min(ready.length, plan.size)}/${plan.size} ready${left}`;
  }

  private deeds(): string[] {
    const { found } = this;
    const serving = this.machines.serving();
    const stayed = serving.filter((machine) => found.get(machine)?.wasServing);
    const added = serving.filter((machine) => !found.get(machine)?.wasServing);
    const gone = [...found.keys()].filter((machine) => this.machines.get(machine.name) !== machine);
    const renewedBy = (action: Action) =>
      serving.filter((machine) => machine.activity.isNew && this.took(action, machine));
    const deeds = {
      // A delete finishes the join of a half-joined machine that it may not remove.
      [this.config.purpose === "delete" ? "kept" : "created"]: added.filter((machine) => !isAdopted(machine)),
      adopted: added.filter(isAdopted),
      "upgraded in place": renewedBy("upgrade"),
      patched: renewedBy("patch"),
      restarted: stayed.filter((machine) => machine.stored.restartedAt !== found.get(machine)?.restartedAt),
      "drained and tainted": stayed.filter((machine) => found.get(machine)?.lackedTaint && !this.lacksTaint(machine)),
      "took over": this.machines
        .foreign()
        .filter((node) => this.took("takeOver", node) && isTakenOver(node.observed.node)),
      released: gone.filter(isAdopted),
      deleted: gone.filter((machine) => !isAdopted(machine)),
    };
    return Object.entries(deeds)
      .filter(([, machines]) => machines.length > 0)
      .map(
        ([verb, machines]) =>
          `${verb} ${plural(machines.length, "machine")}: ${abridged(machines.map(({ name }) => name))}`,
      );
  }

  private took(action: Action, { name }: TrackedMachine): boolean {
    return this.begun.has(`${action} ${name}`);
  }

  private lacksTaint({ observed: { node } }: TrackedMachine): boolean {
    return !!node && evictingTaints(this.config.spec, node).length > 0;
  }
}

/** The count, and as much of the rest as fits. `muster status` has every status in full. */
function fitLine(count: string, statuses: string[], hint: string): string {
  const [first = ""] = statuses;
  const more = (shown: number) => (statuses.length > shown ? `+${statuses.length - shown} more` : "");
  const terse = first.replace("PodDisruptionBudget", "PDB");
  const lines = [
    [...statuses.slice(0, 2), more(2), first && hint],
    [...statuses.slice(0, 2), more(2)],
    [first, more(1)],
    [terse, more(1)],
    [terse],
    [terse.replace(/^draining (\S+): \d+ pods? left, waiting on/, "$1 waits on")],
  ].map((parts) => [count, ...parts].filter(Boolean).join(" · "));
  return lines.find((line) => line.length <= WIDTH) ?? `${lines.at(-1)?.slice(0, WIDTH - 1)}…`;
}
