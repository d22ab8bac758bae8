import { abridged } from "../../support/log.js";
import type { Plan } from "../plan/types.js";
import type { Run } from "./run.js";

const EVERY_MS = 250;

/** Keeps one line on the component's row current, such as `2/5 upgraded · draining workers-x7k2: 3 pods left`. */
export class Progress {
  private summary = "";
  private shown = "";
  private upgrades = false;
  private most = 0;
  private cancel: (() => void) | undefined;

  constructor(private readonly run: Run) {}

  note(plan: Plan): void {
    const { purpose, roster, spec, rolling } = this.run;
    const members = roster.all();
    const pending = new Set([...plan.intents.map((intent) => intent.name), ...plan.heldBack]);
    const done = members.filter(({ name, busy, entry }) => entry.phase === "serving" && !busy && !pending.has(name));
    this.upgrades ||= rolling;
    this.most = Math.max(this.most, members.length);
    this.summary =
      purpose === "delete"
        ? `${this.most - members.length}/${this.most} deleted`
        : `${done.length}/${spec.size} ${this.upgrades ? "upgraded" : "ready"}`;
    this.update();
  }

  readonly update = (): void => {
    this.cancel ??= this.run.clock.after(this.shown ? EVERY_MS : 0, () => this.show());
  };

  show(): void {
    this.cancel?.();
    this.cancel = undefined;
    const busy = this.run.roster.all().filter((member) => member.busy && member.status);
    // A drain is what people wait on, so it comes first.
    const statuses = busy
      .sort((a, b) => Number(!!b.marks.draining) - Number(!!a.marks.draining))
      .map((m) => m.status ?? "");
    const line = [this.summary, abridged(statuses, 2, " · ")].filter(Boolean).join(" · ");
    if (line !== this.shown) this.run.log.progress((this.shown = line));
  }
}
