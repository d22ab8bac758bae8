import type { V1Node } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { describeHealth } from "../health/check.js";
import { badConditions, isReady, isReporting } from "../health/conditions.js";
import { JOINING_TAINT } from "../model/labels.js";
import { hasTaint, taintKey } from "../model/nodeState.js";
import { evictingTaints } from "../model/taints.js";
import { resolveAmount, resolveLimits } from "./limits.js";
import { hasAnnotation, hostOf, isGone, type TrackedMachine, whyHandsOff } from "../model/machine.js";
import { describePlacement, isOnPlacements } from "./placement.js";
import type { ObservedMachine, Outdated, Wanted } from "./types.js";
import type { Pool } from "../pool/load.js";
import { isAtVersion, versionOf } from "../../support/versions.js";

/** Repairs are counted over this time, and a machine that falls unhealthy again within it is not restarted again. */
export const REPAIR_WINDOW_MS = 3_600_000;
const REPAIR_ROUNDS = 3;

export function takesPods(node: V1Node | undefined): boolean {
  return isReady(node) && !hasTaint(node, JOINING_TAINT.key);
}

export function observe(pool: Pool, member: TrackedMachine): ObservedMachine {
  const { name, entry, info, node, health, busy } = member;
  const now = pool.clock.now();
  const joined = entry.phase !== "starting";
  const isThere = entry.phase !== "deleting" && !isGone(member, now);
  const drift = whyDrifted(pool, member);
  const nonEmpty = (items: string[]) => (items.length > 0 ? items : undefined);
  return {
    name,
    zone: entry.placement?.zone ?? info?.placement?.zone,
    joined,
    // Until it has joined its health is not judged, so any bad condition counts against it.
    ready: takesPods(node) && (joined || badConditions(node, pool.spec.health).length === 0),
    busy,
    lost: busy ? undefined : whyLost(pool, member, now),
    unhealthy: joined && isUnhealthy(pool, member) ? describeHealth(health) : undefined,
    hasBadCondition: health.status !== "healthy" && badConditions(node, pool.spec.health).length > 0,
    stopped: info?.state === "stopped",
    restartable: !!member.source.provider.restart && now - (entry.restartedAt ?? -Infinity) >= REPAIR_WINDOW_MS,
    cordoned: node?.spec?.unschedulable,
    outdated:
      busy === "provision" && entry.revision === pool.template.revision
        ? undefined
        : !joined || pool.purpose === "update"
          ? whyOutdated(pool, member, drift)
          : repairedFor(pool, drift),
    drifted: drift?.cause === "platform",
    staged: entry.staged,
    handsOff: isThere && entry.phase === "serving" && pool.purpose !== "delete" ? whyHandsOff(member) : undefined,
    localClaims:
      isThere && keepsLocalData(pool) ? nonEmpty(pool.localVolumes?.claimsOn(hostOf(member)) ?? []) : undefined,
    missingTaints:
      node && pool.purpose === "update" ? nonEmpty(evictingTaints(pool.spec, node).map(taintKey)) : undefined,
  };
}

export const keepsLocalData = ({ spec, isLastPool }: Pool): boolean => !spec.drain.deleteLocalData && !isLastPool;

// A platform may have set a date by which the machine goes, and no `up` may come before it.
function repairedFor({ purpose, spec }: Pool, drift: Outdated | undefined): Outdated | undefined {
  return purpose === "repair" && spec.health.repair && drift?.cause === "platform" ? drift : undefined;
}

/** A provider may report a change of its own settings as drift. The settings that made the machine then see none. */
export function whyDrifted({ sources }: Pool, { info, fresh, source, entry }: TrackedMachine): Outdated | undefined {
  // A platform's reason may be the machine's age, which a machine of this run cannot be blamed for.
  const reason = info && !fresh && source.provider.drifted?.(info);
  if (!reason) return undefined;
  const maker = sources.find(({ id }) => id === entry.source) ?? source;
  return { cause: maker === source || maker.provider.drifted?.(info) ? "platform" : "settings", reason };
}

// A verdict that rested on the Node not being Ready, or on another of its conditions, lapses the moment that is over.
function isUnhealthy({ spec }: Pool, { health: { status, reason = "" }, node }: TrackedMachine): boolean {
  if (status !== "unhealthy") return false;
  if (["NodeNotReady", "NodeMissing", "MachineGone", "MachineStopped"].includes(reason)) return !isReady(node);
  const isCondition = spec.health.conditions.some((entry) => entry.split("=")[0] === reason);
  return !isCondition || badConditions(node, spec.health).length > 0;
}

function whyLost({ spec }: Pool, member: TrackedMachine, now: number): string | undefined {
  const { entry, node, info } = member;
  if (entry.phase === "deleting") return "its deletion was interrupted";
  if (entry.phase === "serving") return isGone(member, now) ? "the machine is gone" : undefined;
  if (isReady(node)) return undefined;
  if (!isReporting(node) && (info?.state === "deleting" || (entry.listed && !member.listed)))
    return "the machine is gone";
  const { joinTimeout } = spec.rollout;
  return now >= entry.requestedAt + joinTimeout ? `it did not join within ${formatDuration(joinTimeout)}` : undefined;
}

function whyOutdated(
  { spec, template, current }: Pool,
  member: TrackedMachine,
  drift: Outdated | undefined,
): Outdated | undefined {
  const { entry, info, node, source } = member;
  // To resume it would send its create to wherever the older settings point.
  if (entry.phase === "starting" && !member.listed && source !== current) {
    return { cause: "settings", reason: "it was requested with other machine settings" };
  }
  if (hasAnnotation(node, "muster/replace")) return { cause: "operator", reason: "muster/replace is set" };
  if (member.listed && info?.state === "deleting") return { cause: "platform", reason: "the provider is deleting it" };
  if (member.duplicates?.length)
    return { cause: "platform", reason: "the provider has more than one machine of this name" };

  const version = versionOf(node) ?? entry.version;
  const versionChange = version && !isAtVersion(version, spec.version) && `version ${version} → ${spec.version}`;
  const because = (cause: Outdated["cause"], reason: string) => ({
    cause,
    reason: [versionChange, reason].filter(Boolean).join(", "),
  });
  const placement = info?.placement ?? entry.placement;
  const { placements } = template.traits;
  if (entry.revision !== template.revision)
    return because("template", `template ${entry.revision} → ${template.revision}`);
  if (member.moved) return because("settings", "the present machine settings no longer reach it");
  if (placement && placements?.length && !isOnPlacements(placement, placements)) {
    return because("placement", `${describePlacement(placement)} is no longer wanted`);
  }
  const unwanted = info && !member.fresh && current.provider.outdated?.(info);
  if (unwanted) return because("settings", unwanted);
  return drift ?? (versionChange ? { cause: "version", reason: versionChange } : undefined);
}

/** The names of a fixed inventory that no machine has, the doubtful ones last. */
export function freeNames({ template, roster, suspectHosts }: Pool): string[] | undefined {
  const free = template.traits.names?.filter((name) => !roster.get(name));
  return free?.sort((a, b) => Number(suspectHosts.has(a)) - Number(suspectHosts.has(b)));
}

export function wantedOf(pool: Pool, canaryPassed: boolean): Wanted {
  const { spec, purpose, record } = pool;
  const size = purpose === "delete" ? 0 : spec.size;
  const free = freeNames(pool)?.length ?? Infinity;
  const maxUnhealthy = resolveAmount(spec.health.maxUnhealthy, size, Math.ceil);
  const recentRepairs = record.data.repairs.filter((at) => pool.clock.now() - at < REPAIR_WINDOW_MS).length;
  return {
    size,
    ...resolveLimits(spec.rollout, size, pool.roster.all().length + free - size),
    ...(pool.needsAllRoom && { unavailable: 0 }),
    holdBack: spec.rollout.holdBack,
    inPlace: spec.rollout.strategy === "inPlace",
    repair: spec.health.repair,
    maxUnhealthy,
    repairsLeft: REPAIR_ROUNDS * Math.max(1, maxUnhealthy) - recentRepairs,
    // A killed run may have grown the pool to a size that the state never learned of.
    scaleDown: purpose !== "repair" || !record.data.unfinished,
    canaryPassed,
    freeNames: free,
  };
}

export function observeAll(pool: Pool): ObservedMachine[] {
  return pool.roster.all().map((member) => observe(pool, member));
}
