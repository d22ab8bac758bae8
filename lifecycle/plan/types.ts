import type { Action, Activity } from "../model/machine.js";
import type { Limits } from "./limits.js";
import type { Spread, ZoneCounts } from "./zones.js";

/** The program's inputs ask for these, so `allowReplace`, `holdBack` and `inPlace` hold against them. */
const PROGRAM_CAUSES = ["template", "placement", "settings", "version", "patch"] as const;

export type OutdatedCause = (typeof PROGRAM_CAUSES)[number] | "platform" | "operator" | "age";
export type Cause =
  | OutdatedCause
  | "starting"
  | "lost"
  | "unhealthy"
  | "surplus"
  | "taint"
  | "failedCanary"
  | "interruption"
  | "scaleDown"
  | "unfinishedPatch"
  | "unfinishedRestart"
  | "takeOver"
  | "adoption";

export const isProgramCause = (cause: Cause | undefined): boolean => PROGRAM_CAUSES.some((other) => other === cause);

/** Whether a working machine is replaced from unchanged settings, which may not give what they once did. */
export const isRenewal = (cause: Cause): boolean => cause === "age" || cause === "operator" || cause === "platform";

/** What the planner knows of a machine. */
export interface MachineFacts {
  name: string;
  zone?: string;
  /** Whether it has finished joining. */
  joined: boolean;
  /** Whether its Node can take pods. */
  ready: boolean;
  /** Whether its Node is Ready and the machine is not stopped. */
  running?: boolean;
  mayHavePods?: boolean;
  /** Of one that has not joined: whether it has a taint that keeps pods off, and that the program does not ask for. */
  repelsPods?: boolean;
  deleting?: boolean;
  /** The step under way on it. A new machine's is `provision`. */
  busy?: Action;
  drain?: Activity["drain"];
  /** Whether this run created it, or upgraded it in place. */
  isNew?: boolean;
  /** Whether evicted pods have found no room on it, although it is empty. */
  isUseless?: boolean;
  isHeldUp?: boolean;
  /** Why only its remains are left to remove: it is gone, half deleted, or never came up. */
  lost?: string;
  /** Why its health check failed. */
  unhealthy?: string;
  /** Whether its Node has a bad condition that no health check has excused. */
  hasBadCondition?: boolean;
  stopped?: boolean;
  restartable?: boolean;
  /** Whether an earlier run restarted it, and its time to recover is not over. */
  recovering?: boolean;
  cordoned?: boolean;
  /** Whether its Node has labels that a replacement would lack, and that pods may select. */
  hasKubectlLabels?: boolean;
  outdated?: Outdated;
  /** The upgrade in place or the patch that it is due for if it cannot be replaced. */
  dueInPlace?: Outdated;
  /** Whether an upgrade in place would change its minor version. */
  changesMinor?: boolean;
  /** Whether the platform wants it replaced, whatever else it is outdated for. */
  drifted?: boolean;
  /** Whether it belongs to a rollout that has not finished, and so is not known to be good. */
  staged?: boolean;
  /** Whether it is of the template that failed last. */
  isOfFailedTemplate?: boolean;
  /** Of an outdated one, where that decides the order: whether it has no pod to evict. */
  isEmpty?: boolean;
  /** Likewise, whether pods that were evicted from it are still down. */
  awaitsPods?: boolean;
  /** Likewise, whether a pod that is stuck on it may keep other Nodes from being drained. */
  holdsUpDrains?: boolean;
  /** In a shrink, whether it has a StatefulSet's pod that may have to wait for a lower ordinal. */
  followsDownReplica?: boolean;
  handsOff?: "maintenance" | "cordoned";
  /** The claims whose data would be deleted with it. */
  localClaims?: string[];
  /** The `NoExecute` taints that it is yet to get. */
  missingTaints?: string[];
  /** Why the platform is about to take it away. */
  interrupted?: string;
  isEvacuated?: boolean;
  /** By when the platform wants it replaced. */
  deadline?: number;
  /** Whether the autoscaler has asked for its deletion. */
  scaledDown?: boolean;
  /** Whether its Node is cordoned for a patch that may still be at work. */
  patching?: boolean;
  /** Whether a patch was begun on it, and has not succeeded. */
  patchTried?: boolean;
  adopted?: boolean;
  /** Of an adopted host: whether the provider's inventory no longer has it. */
  isOffList?: boolean;
  /** Of a Node to take over: whether another pool has begun to. */
  hasOtherTaker?: boolean;
}

/** A free host that is a Node of this cluster already. */
export interface Adoptable {
  name: string;
  nodeName: string;
  /** What it is due for once it is adopted, under the name of its Node. It is there for the guards and the preview. */
  followUp?: Step;
}

export interface Outdated {
  cause: OutdatedCause;
  reason: string;
  /** Whether the program has outdated it, even if `cause` is a more pressing one. */
  byProgram?: boolean;
}

/** Why nothing new may be disrupted for now. */
export interface Deferral {
  reason: string;
  /** When the next window opens. */
  until?: number;
  /** The same, or the present moment where a person decides. */
  lastsTo: number;
  /** Whether the machines of a template that failed are taken back all the same. */
  sparesRevert?: boolean;
}

export interface Wanted extends Limits {
  size: number;
  deferral?: Deferral;
  autoscaled?: boolean;
  backedOff?: ReadonlySet<string>;
  /** Whether `rollout.checks` are yet to pass for the first time in this run. */
  awaitsChecks?: boolean;
  /** Whether the wanted template is the stable one, as in a revert. */
  isTargetStable?: boolean;
  holdBack: number;
  inPlace: boolean;
  repair: boolean;
  maxUnhealthy: number;
  /** How many workers outside the pool count against that, since the whole cluster has become unreachable. */
  countOutage?: () => number;
  /** How many more unhealthy machines may be replaced for now. */
  repairsLeft: number;
  /** False where the pool may be larger on purpose. */
  scaleDown: boolean;
  /** Whether a machine that is down and that someone has cordoned may stay beyond the size, as in a repair. */
  keepsCordoned?: boolean;
  /** Whether a machine has come up at the wanted template and version in this run. */
  canaryPassed: boolean;
  /** How many more machines a fixed inventory can supply. */
  freeNames: number;
  adoptable?: Adoptable[];
  /** The PodDisruptionBudget of each pod that would leave a machine. */
  budgetsOn?: (name: string) => string[];
  /** How much a machine's drain would have in its way, so that a shrink takes another. */
  drainObstacle?: (name: string) => number;
  spread?: Spread;
}

export interface Step {
  action: Action;
  name: string;
  cause: Cause;
  reason: string;
  /** Whether the Node is drained first. A patch in place drains only where a Service would lose its endpoints. */
  drain: boolean | "ifServiceAtRisk";
  /** Set when a machine is deleted for being unhealthy. */
  repair?: boolean;
}

/** A step that is due, and what keeps it from being taken. */
export interface BlockedStep extends Step {
  by:
    | "maintenance"
    | "cordoned"
    | "localVolume"
    | "adopted"
    | "emptyPool"
    | "otherPool"
    | "deferral"
    | "checks"
    | "backOff";
  localClaims?: string[];
}

export interface Plan {
  size: number;
  /** Set if it holds a step back. */
  deferral?: Deferral;
  /** How many machines to create now. */
  create: number;
  /** What to start now on existing machines. */
  steps: Step[];
  /** Everything that is still to start on existing machines, now or later. */
  intents: Step[];
  /** How many machines are still to be made. */
  missing: number;
  zones: {
    staying: ZoneCounts;
    /** With those that are yet to be drained. */
    present: ZoneCounts;
    /** The lower, the sooner a machine leaves that zone. */
    firstTiers: ZoneCounts;
  };
  heldBack: string[];
  blocked: BlockedStep[];
  /** Why unhealthy machines are left as they are. */
  repairPause?: string;
  /** Whether the program has outdated a machine that is still there. */
  hasOutdated: boolean;
  /** Whether old machines are waiting to be drained, so that new ones must pass the canary's checks. */
  rolling: boolean;
}

export const isShrink = ({ cause }: Step): boolean => cause === "surplus" || cause === "scaleDown";
