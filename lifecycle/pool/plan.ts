import type { Limits } from "./limits.js";

export type Action = "resume" | "retire" | "restart" | "upgrade";

/** What the planner knows of a machine. */
export interface ObservedMachine {
  name: string;
  zone?: string;
  /** Whether it has finished joining. */
  joined: boolean;
  /** Whether its Node can take pods. */
  ready: boolean;
  /** The step under way on it. A new machine's is `resume`. */
  busy?: Action;
  /** Why only its remains are left to remove: it is gone, half deleted, or never came up. */
  lost?: string;
  /** Why its health check failed. */
  sick?: string;
  /** Whether its Node has a bad condition that no health check has excused. */
  ailing?: boolean;
  stopped?: boolean;
  restartable?: boolean;
  cordoned?: boolean;
  outdated?: Outdated;
}

export interface Outdated {
  /** `version` can be mended in place, and `machine` concerns this one alone, so it is never held back. */
  kind: "template" | "version" | "machine";
  reason: string;
}

export interface Wanted extends Limits {
  size: number;
  holdBack: number;
  inPlace: boolean;
  repair: boolean;
  maxUnhealthy: number;
  /** How many more sick machines may be replaced for now. */
  repairsLeft: number;
  /** False where the pool may be larger on purpose. */
  scaleDown: boolean;
  /** Whether a machine has come up at the wanted template and version in this run. */
  proven: boolean;
  /** How many more machines a fixed inventory can supply. */
  freeNames: number;
  /** The disruption budget of each pod that would leave a machine. */
  budgetsOn?: (name: string) => string[];
}

export interface Step {
  action: Action;
  name: string;
  reason: string;
  /** Set when a machine is retired for being sick. */
  repair?: boolean;
}

export interface Plan {
  /** How many machines to begin now. */
  create: number;
  /** What to start now on existing machines. */
  steps: Step[];
  /** Everything that is still to start on existing machines, now or later. */
  intents: Step[];
  /** How many machines are still to be made. */
  missing: number;
  /** The machines that stay, counted by zone. */
  zones: Map<string | undefined, number>;
  heldBack: string[];
  /** Why sick machines are left as they are. */
  repairHold?: string;
}
