// Turns what is known of a machine into the facts that the planner weighs.
import type { V1Node, V1Taint } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { createdAt } from "../../kube/kinds.js";
import { hasKubectlLabels } from "../../kube/managedFields.js";
import { hasTaint, isReady, isReporting, versionOf } from "../../kube/nodes.js";
import { repelsPods } from "../../kube/scheduling.js";
import type { Notice } from "../../providers/contract.js";
import { isAtVersion, minorsAhead } from "../../support/versions.js";
import { badConditions, describeHealth } from "../health/conditions.js";
import { keepsLocalData, type PoolConfig } from "../model/config.js";
import { JOINING_TAINT } from "../model/labels.js";
import {
  hasAnnotation,
  hasRejoined,
  isAdopted,
  isGone,
  isMaintained,
  isPastSaving,
  LIST_LAG_MS,
  mayRunPods,
  type Observation,
  type TrackedMachine,
  whyHandsOff,
  zoneOf,
} from "../model/machine.js";
import { isPatching, OUT_OF_SERVICE, stateOf, taintKey, wasAdmitted } from "../model/nodeState.js";
import { lacksPatch, patchId } from "../model/patch.js";
import type { ProviderConfig } from "../model/providerConfig.js";
import type { HealthSpec, PoolSpec } from "../model/spec.js";
import { evictingTaints, isPassing, lastingTaints } from "../model/taints.js";
import { describePlacement, isOnPlacements, type Template } from "../model/template.js";
import { hasRevision } from "./stableTemplate.js";
import { isProgramCause, type MachineFacts, type Outdated } from "./types.js";

/** Repairs are counted over this time, and a machine that fails again within it is not restarted again. */
export const REPAIR_WINDOW_MS = 3_600_000;
const LEAST_RECOVERY_MS = 20_000;
const LAST_DAY_MS = 86_400_000;

/** What a machine is compared with. */
export interface Target {
  config: PoolConfig;
  template: Template;
  /** The settings for new machines. */
  current: ProviderConfig;
  providers: ProviderConfig[];
  now: number;
  /** The autoscaler's. */
  removals?: Record<string, number>;
  failedCanary?: string;
  localClaimsOf: (machine: TrackedMachine) => string[];
}

const nonEmpty = (items: string[]) => (items.length > 0 ? items : undefined);

export function classify(target: Target, machine: TrackedMachine): MachineFacts {
  const { config, template, now } = target;
  const { spec, purpose } = config;
  const { name, stored, observed, activity } = machine;
  const { info, node, health } = observed;
  const joined = stored.phase !== "starting";
  const exists = !isPastSaving(machine) && !isGone(machine, now);
  // Its kubelet is silent on purpose, so nothing would show that the list is wrong.
  const isMaintainedUnlisted = stored.phase === "serving" && !observed.listed && isMaintained(node);
  const drift = whyDrifted(target.providers, machine);
  const adopted = isAdopted(machine);
  const isAskedAsWanted = stored.revision === template.revision && (activity.isNew || stored.version === spec.version);
  const isBeingBuilt = activity.action === "provision" && isAskedAsWanted;
  // Until it has joined its health is not judged, so any bad condition counts against it.
  const isSound = joined || badConditions(node, spec.health).length === 0;
  return {
    name,
    zone: zoneOf(machine),
    joined,
    deleting: stored.phase === "deleting",
    ready: isReady(node) && !hasTaint(node, JOINING_TAINT.key) && isSound,
    running: isReady(node) && info?.state !== "stopped",
    mayHavePods: !adopted && mayHavePods(target, machine),
    repelsPods: !joined && undeclaredTaints(spec, node).some((taint) => !isPassing(taint)),
    busy: activity.action,
    drain: activity.drain,
    isNew: activity.isNew,
    isUseless: activity.isUseless,
    isHeldUp: activity.isHeldUp && activity.drain === "evicting",
    lost: activity.action ? undefined : whyLost(spec, machine, now),
    unhealthy: joined && isUnhealthy(spec.health, observed) ? describeHealth(health) : undefined,
    hasBadCondition: !observed.overrulesConditions && badConditions(node, spec.health).length > 0,
    stopped: info?.state === "stopped",
    restartable: !!observed.via.provider.restart && now - (stored.restartedAt ?? -Infinity) >= REPAIR_WINDOW_MS,
    recovering: stored.recovering && now < recoveryDeadline(spec, stored.restartedAt),
    cordoned: node?.spec?.unschedulable,
    hasKubectlLabels: hasKubectlLabels(node),
    outdated: isBeingBuilt || machine.isForeign ? undefined : whyOutdated(target, machine, drift),
    dueInPlace: whyDueInPlace(config, machine),
    changesMinor: spec.rollout.strategy === "inPlace" && minorsAhead(spec.version, versionOf(node) ?? "") !== 0,
    drifted: drift?.cause === "platform",
    staged: stored.staged,
    isOfFailedTemplate: hasRevision(target.failedCanary, stored.revision),
    handsOff:
      (exists || isMaintainedUnlisted) && purpose !== "delete" && (joined || isMaintained(node))
        ? whyHandsOff(observed)
        : undefined,
    localClaims: exists && !adopted && keepsLocalData(config) ? nonEmpty(target.localClaimsOf(machine)) : undefined,
    missingTaints:
      node && (purpose === "update" || config.isAgent) && !config.rollsBack
        ? nonEmpty(evictingTaints(spec, node).map(taintKey))
        : undefined,
    interrupted: observed.notice?.kind === "interruption" ? describeNotice(observed.notice) : undefined,
    isEvacuated: activity.isEvacuated,
    deadline: deadlineOf(observed, now),
    scaledDown: !!spec.autoscaling && target.removals?.[name] === stored.requestedAt,
    patching: isPatching(node),
    patchTried: stored.patchTried ?? !!stored.baseline,
    adopted,
    isOffList: adopted && !template.traits.names?.includes(name),
  };
}

/** Until when a restarted machine may become healthy again before it is replaced. */
export function recoveryDeadline({ rollout, health }: PoolSpec, restartedAt = -Infinity): number {
  return restartedAt + Math.min(rollout.joinTimeout, Math.max(health.unhealthyAfter, LEAST_RECOVERY_MS));
}

/** Why this run should replace or upgrade the machine. A repair acts only on the platform's own reasons. */
export function whyOutdated(
  target: Target,
  machine: TrackedMachine,
  drift = whyDrifted(target.providers, machine),
): Outdated | undefined {
  const { purpose, spec, rollsBack, isAgent } = target.config;
  const { phase, staged } = machine.stored;
  if (rollsBack && phase !== "starting") return staged ? differenceFrom(target, machine, drift) : undefined;
  if ((phase === "starting" && !isWorkingCanary(target.config, machine)) || purpose === "update")
    return differenceFrom(target, machine, drift) ?? whyExpired(target, machine) ?? whyUnpatched(spec, machine);
  if (purpose !== "repair") return undefined;
  // Only an `up` tries again a template on which pods did not run.
  const hasFailed = hasRevision(target.failedCanary, target.template.revision);
  // A platform may have set a date by which the machine goes, and no `up` may come before it.
  const canWait = hasFailed && (deadlineOf(machine.observed, target.now) ?? 0) - target.now > LAST_DAY_MS;
  if ((spec.health.repair || (isAgent && machine.observed.notice)) && drift?.cause === "platform" && !canWait)
    return drift;
  const marked = whyUnwanted(machine.observed);
  if (!isAgent) return undefined;
  if (marked?.cause === "operator") return marked;
  // Its replacement would be of the template that `holdBack` keeps off it.
  const difference = differenceFrom(target, machine, drift) ?? whyUnpatched(spec, machine);
  const isHeld = spec.rollout.holdBack > 0 && !staged && isProgramCause(difference?.cause);
  return isHeld || hasFailed ? undefined : whyExpired(target, machine);
}

/** A repair from the stable template keeps the machine of an interrupted rollout that already takes pods. */
function isWorkingCanary({ spec, buildsStable }: PoolConfig, { stored, observed }: TrackedMachine): boolean {
  const { node, listed } = observed;
  if (!buildsStable || !stored.staged || !listed || !node || !isReady(node) || !wasAdmitted(node)) return false;
  return undeclaredTaints(spec, node).length === 0 && badConditions(node, spec.health).length === 0;
}

function undeclaredTaints(spec: PoolSpec, node: V1Node | undefined): V1Taint[] {
  const declared = lastingTaints(spec).map(taintKey);
  return node?.spec?.taints?.filter((taint) => repelsPods(taint) && !declared.includes(taintKey(taint))) ?? [];
}

function whyDueInPlace({ spec, purpose, rollsBack }: PoolConfig, machine: TrackedMachine): Outdated | undefined {
  if (purpose !== "update" || rollsBack || machine.stored.phase !== "serving") return undefined;
  const version = spec.rollout.strategy === "inPlace" ? versionOf(machine.observed.node, spec.version) : undefined;
  if (!version || isAtVersion(version, spec.version)) return whyUnpatched(spec, machine);
  return { cause: "version", reason: `version ${version} → ${spec.version}` };
}

function whyUnpatched({ patch }: PoolSpec, { stored, observed }: TrackedMachine): Outdated | undefined {
  if (!patch || stored.phase !== "serving" || !lacksPatch(observed.node, patch)) return undefined;
  const reason = `patch ${patchId(patch)} is due, ${patch.reboot ? "with" : "without"} a reboot`;
  return { cause: "patch", reason, byProgram: true };
}

function whyExpired({ config, now }: Target, machine: TrackedMachine): Outdated | undefined {
  const { stored, observed, activity } = machine;
  const { maxAge } = config.spec.rollout;
  if (maxAge === undefined || activity.isNew || stored.phase !== "serving" || isAdopted(machine)) return undefined;
  // A record that was rebuilt from the Nodes does not know when its machines were requested.
  const madeAt = stored.requestedAt || (observed.node && createdAt(observed.node)) || now;
  return now - madeAt > maxAge
    ? { cause: "age", reason: `older than rollout.maxAge (${formatDuration(maxAge)})` }
    : undefined;
}

function describeNotice({ kind, deadline }: Notice): string {
  return `the platform has given notice of ${kind === "maintenance" ? "" : kind === "rebalance" ? "a " : "an "}${kind}${deadline ? ` at ${deadline}` : ""}`;
}

/** A rebalance notice warns of an interruption that may come at any time. */
function deadlineOf({ notice, listed, info }: Observation, now: number): number | undefined {
  if (notice?.kind === "rebalance" || (listed && info?.state === "deleting")) return now;
  return (notice?.deadline && Date.parse(notice.deadline)) || undefined;
}

function differenceFrom(target: Target, machine: TrackedMachine, drift: Outdated | undefined): Outdated | undefined {
  const { stored, observed } = machine;
  // To resume it would send its create to wherever the older settings point.
  if (stored.phase === "starting" && !observed.listed && observed.via !== target.current) {
    return { cause: "settings", reason: "it was requested with other machine settings", byProgram: true };
  }
  const wanted = target.config.spec.version;
  const version = versionOf(observed.node, wanted) ?? stored.version;
  const newVersion = version && !isAtVersion(version, wanted) ? `version ${version} → ${wanted}` : undefined;
  const andPatch = lacksPatch(observed.node, target.config.spec.patch) ? ", and the patch" : "";
  const change = changeOfSettings(target, machine);
  const differences = [
    whyUnwanted(observed),
    change && { ...change, reason: [newVersion, change.reason].filter(Boolean).join(", ") },
    drift,
    newVersion === undefined ? undefined : ({ cause: "version", reason: newVersion + andPatch } as const),
  ];
  const first = differences.find(Boolean);
  return first && { ...first, byProgram: differences.some((difference) => isProgramCause(difference?.cause)) };
}

function whyUnwanted({ node, listed, info, duplicates }: Observation): Outdated | undefined {
  if (hasAnnotation(node, "muster/replace")) return { cause: "operator", reason: "muster/replace is set" };
  if (listed && info?.state === "deleting") return { cause: "platform", reason: "the provider is deleting it" };
  if (duplicates?.length) return { cause: "platform", reason: "the provider has more than one machine of this name" };
  return undefined;
}

function changeOfSettings({ template, current }: Target, machine: TrackedMachine): Outdated | undefined {
  const {
    stored,
    observed: { info, moved },
    activity,
  } = machine;
  const placement = info?.placement ?? stored.placement;
  const { placements } = template.traits;
  if (stored.revision !== template.revision) {
    return { cause: "template", reason: `template ${stored.revision} → ${template.revision}` };
  }
  if (moved) return { cause: "settings", reason: "the current machine settings do not list it" };
  if (placement && placements?.length && !isOnPlacements(placement, placements)) {
    return { cause: "placement", reason: `${describePlacement(placement)} is no longer wanted` };
  }
  const reason = info && !activity.isNew && current.provider.outdated?.(info);
  return reason ? { cause: "settings", reason } : undefined;
}

/** A provider may report a change of its own settings as drift. The settings that made the machine then see none. */
export function whyDrifted(
  providers: ProviderConfig[],
  { stored, observed: { info, via, notice }, activity }: TrackedMachine,
): Outdated | undefined {
  // A new machine with a notice would otherwise be replaced without end.
  if (notice && notice.kind !== "interruption" && !activity.isNew)
    return { cause: "platform", reason: describeNotice(notice) };
  // A platform's reason may be the machine's age, which a machine of this run cannot be blamed for.
  const reason = info && !activity.isNew && via.provider.drifted?.(info);
  if (!reason) return undefined;
  const maker = providers.find(({ id }) => id === stored.source) ?? via;
  return { cause: maker === via || maker.provider.drifted?.(info) ? "platform" : "settings", reason };
}

// A verdict that rested on a condition of the Node ends the moment that the condition does.
function isUnhealthy(spec: HealthSpec, { health: { status, reason = "" }, node }: Observation): boolean {
  if (status !== "unhealthy") return false;
  if (["NodeNotReady", "NodeMissing", "MachineGone", "MachineStopped"].includes(reason)) return !isReady(node);
  const isCondition = spec.conditions.some((entry) => entry.split("=")[0] === reason);
  return !isCondition || badConditions(node, spec).length > 0;
}

function whyLost({ rollout: { joinTimeout } }: PoolSpec, machine: TrackedMachine, now: number): string | undefined {
  const { stored } = machine;
  const { node, info, listed } = machine.observed;
  if (stored.phase === "deleting") return "its deletion was interrupted";
  if (stored.phase === "serving") return isGone(machine, now) ? "the machine is gone" : undefined;
  if (isReady(node)) return undefined;
  if (!isReporting(node) && (info?.state === "deleting" || (stored.listed && !listed))) return "the machine is gone";
  return now >= stored.requestedAt + joinTimeout ? `it did not join within ${formatDuration(joinTimeout)}` : undefined;
}

function mayHavePods({ template, now }: Target, machine: TrackedMachine): boolean {
  const { phase } = machine.stored;
  const { node, listed, info } = machine.observed;
  if (!node || isGone(machine, now)) return false;
  if (phase !== "deleting") return phase === "serving" || mayRunPods(template.traits, machine);
  return listed && info?.state !== "deleting";
}

/** Only the provider's word counts, never silence: a kubelet that is merely cut off still writes to its volumes. */
export function isOutOfService(spec: HealthSpec, { stored, observed, activity }: TrackedMachine, now: number): boolean {
  if (activity.terminated) return true;
  const { info, listed, node } = observed;
  // The list may be from before a restart.
  const isStopped =
    listed && info?.state === "stopped" && !info.stopping && now - (stored.restartedAt ?? -Infinity) > 2 * LIST_LAG_MS;
  return isStopped && !isReporting(node) && (activity.action === "delete" || (spec.repair && !whyHandsOff(observed)));
}

/** Whether its Node has registered again and awaits admission, or has the wrong `out-of-service` taint. */
export function hasStaleTaints(spec: HealthSpec, machine: TrackedMachine, now: number): boolean {
  const { node } = machine.observed;
  if (!node) return false;
  if (hasRejoined(machine)) return true;
  const isWanted = isOutOfService(spec, machine, now);
  return hasTaint(node, OUT_OF_SERVICE.key) ? !isWanted && stateOf(node).marks.includes("outOfService") : isWanted;
}

/** Whether its Node has the cordon or the taint of a step, as when a run was killed and the machine has since recovered. */
export function hasMarksLeft({ stored, observed: { node } }: TrackedMachine): boolean {
  if (!node || stored.phase !== "serving" || isPatching(node)) return false;
  return stateOf(node).marks.some((mark) => mark === "draining" || mark === "avoided");
}
