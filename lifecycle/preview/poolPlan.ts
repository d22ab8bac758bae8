// A plan as `MUSTER_PLAN_DIR` and `muster plan-delete --json` give it. It holds names, counts and fixed words only,
// never an input's value or a provider's message, since either may be secret.
import type { Action } from "../model/machine.js";
import type { BlockedStep, Cause } from "../plan/types.js";
import type { Cost } from "./costs.js";

/** Raised when a field changes its meaning. Fields and words may be added without that. */
const FORMAT = 1;

export type HarmKind =
  | Cost
  | "localVolume"
  | "noNode"
  | "noRoom"
  | "awaitsRoom"
  | "unschedulable"
  | "daemonStopped"
  | "daemonLeftOut"
  | "daemonInDoubt"
  | "loadBalancer"
  | "reset"
  | "unfollowed"
  | "notInState"
  | "unknownAccount"
  | "blockedDrain";

/** The pods, claims or Services as `namespace/name`, or the machines. A kind that harms nothing is left out. */
export type Harms = Partial<Record<HarmKind, string[]>>;

export interface PlannedStep {
  machine: string;
  action: "replace" | "remove" | Exclude<Action, "delete">;
  cause: Cause;
  /** The paths of the inputs that have changed since the machine was made. */
  fields: string[];
  /** The pods that are evicted. */
  pods: string[];
  /** Whether it waits for a window or for `muster resume`. */
  deferred: boolean;
}

export interface PoolPlan {
  format: number;
  pool: string;
  urn: string;
  owner?: string;
  operation: "create" | "adopt" | "update" | "delete";
  /** The inputs that are not known yet, or lead to something unreachable. With any, the plan may lack steps. */
  unknown: string[];
  /** How many machines are made, beyond those that replace others. */
  create: number;
  steps: PlannedStep[];
  heldBack: string[];
  /** Steps that are due, and will not be taken. */
  blocked: { machine: string; cause: Cause; by: BlockedStep["by"]; failsRun: boolean }[];
  /** How many Nodes get other labels, annotations or taints. */
  editedNodes: number;
  /** When the next window opens, in ISO 8601. */
  deferredUntil?: string;
  harms: Harms;
}

/** A plan, and the same in words. */
export interface Preview {
  plan: PoolPlan;
  /** What will happen, a line each. */
  lines: string[];
  /** What it costs, and what may keep it from happening. */
  warnings: string[];
}

export const poolNameOf = (urn: string): string => urn.split("::").slice(3).join("::");

export function emptyPlan(urn: string, operation: PoolPlan["operation"]): PoolPlan {
  return {
    ...{ format: FORMAT, pool: poolNameOf(urn), urn, operation, unknown: [] },
    ...{ create: 0, steps: [], heldBack: [], blocked: [], editedNodes: 0, harms: {} },
  };
}
