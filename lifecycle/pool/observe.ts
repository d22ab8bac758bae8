import type { V1Node } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { describeHealth } from "../health/check.js";
import { badConditions, isReady } from "../health/conditions.js";
import { JOINING_TAINT } from "../join/labels.js";
import { hasTaint } from "../machine/nodeState.js";
import { resolveAmount, resolveLimits } from "./limits.js";
import { isGone, type Member } from "./member.js";
import { describePlacement, isOnPlacements } from "./placement.js";
import type { ObservedMachine, Outdated, Wanted } from "./plan.js";
import type { Pool } from "./pool.js";
import { isAtVersion, plainVersion } from "./versions.js";

/** Repairs are counted over this time, and a machine that falls sick again within it is not restarted again. */
export const REPAIR_WINDOW_MS = 3_600_000;
const REPAIR_ROUNDS = 3;

export function takesPods(node: V1Node | undefined): boolean {
  return isReady(node) && !hasTaint(node, JOINING_TAINT.key);
}

export function versionOf(node: V1Node | undefined): string | undefined {
  const reported = node?.status?.nodeInfo?.kubeletVersion;
  return reported ? plainVersion(reported) : undefined;
}

export function observe(pool: Pool, member: Member): ObservedMachine {
  const { name, entry, info, node, health, busy } = member;
  const now = pool.clock.now();
  const joined = entry.phase !== "starting";
  return {
    name,
    zone: entry.placement?.zone ?? info?.placement?.zone,
    joined,
    // Until it has joined its health is not judged, so any bad condition counts against it.
    ready: takesPods(node) && (joined || badConditions(node, pool.spec.health).length === 0),
    busy,
    lost: busy ? undefined : whyLost(pool, member, now),
    sick: joined && isSick(pool, member) ? describeHealth(health) : undefined,
    ailing: health.status !== "healthy" && badConditions(node, pool.spec.health).length > 0,
    stopped: info?.state === "stopped",
    restartable: !!member.source.provider.restart && now - (entry.restartedAt ?? -Infinity) >= REPAIR_WINDOW_MS,
    cordoned: node?.spec?.unschedulable,
    outdated: busy === "resume" || (joined && pool.purpose !== "update") ? undefined : whyOutdated(pool, member),
  };
}

// A verdict that rested on the Node not being Ready, or on another of its conditions, lapses the moment that is over.
function isSick({ spec }: Pool, { health: { status, reason = "" }, node }: Member): boolean {
  if (status !== "unhealthy") return false;
  if (["NodeNotReady", "NodeMissing", "MachineGone", "MachineStopped"].includes(reason)) return !isReady(node);
  const isCondition = spec.health.conditions.some((entry) => entry.split("=")[0] === reason);
  return !isCondition || badConditions(node, spec.health).length > 0;
}

function whyLost({ spec }: Pool, member: Member, now: number): string | undefined {
  const { entry, node, info } = member;
  if (entry.phase === "deleting") return "its deletion was interrupted";
  if (entry.phase === "serving") return isGone(member, now) ? "the machine is gone" : undefined;
  if (isReady(node)) return undefined;
  if (info?.state === "deleting" || (entry.listed && !member.listed)) return "the machine is gone";
  const { joinTimeout } = spec.rollout;
  return now >= entry.requestedAt + joinTimeout ? `it did not join within ${formatDuration(joinTimeout)}` : undefined;
}

function whyOutdated({ spec, template, current }: Pool, member: Member): Outdated | undefined {
  const { entry, info, node, source } = member;
  // To resume it would send its create to wherever the older settings point.
  if (entry.phase === "starting" && !member.listed && source !== current) {
    return { kind: "template", reason: "it was begun under other machine settings" };
  }
  const alone = (reason: string): Outdated => ({ kind: "machine", reason });
  if (node?.metadata?.annotations?.["muster/replace"]?.toLowerCase() === "true") return alone("muster/replace is set");
  if (member.listed && info?.state === "deleting") return alone("the provider is deleting it");
  if (member.twins?.length) return alone("the provider has more than one machine of this name");

  const version = versionOf(node) ?? entry.version;
  const versionChange = version && !isAtVersion(version, spec.version) && `version ${version} → ${spec.version}`;
  const placement = info?.placement ?? entry.placement;
  const { placements } = template.traits;
  const templateChange =
    (entry.revision !== template.revision && `template ${entry.revision} → ${template.revision}`) ||
    (member.moved && "the present machine settings no longer reach it") ||
    (placement && placements?.length && !isOnPlacements(placement, placements)
      ? `${describePlacement(placement)} is no longer wanted`
      : undefined);
  if (templateChange) return { kind: "template", reason: [versionChange, templateChange].filter(Boolean).join(", ") };
  // A platform's reason may be the machine's age, which a machine of this run cannot be blamed for.
  const drift = info && !member.fresh && source.provider.drifted?.(info);
  if (drift) return alone(drift);
  return versionChange ? { kind: "version", reason: versionChange } : undefined;
}

/** The names of a fixed inventory that no machine has, the doubtful ones last. */
export function freeNames({ template, roster, doubtfulNames }: Pool): string[] | undefined {
  const free = template.traits.names?.filter((name) => !roster.get(name));
  return free?.sort((a, b) => Number(doubtfulNames.has(a)) - Number(doubtfulNames.has(b)));
}

export function wantedOf(pool: Pool, proven: boolean): Wanted {
  const { spec, purpose, record } = pool;
  const size = purpose === "delete" ? 0 : spec.size;
  const free = freeNames(pool)?.length ?? Infinity;
  const maxUnhealthy = resolveAmount(spec.health.maxUnhealthy, size, Math.ceil);
  const recentRepairs = record.data.repairs.filter((at) => pool.clock.now() - at < REPAIR_WINDOW_MS).length;
  return {
    size,
    ...resolveLimits(spec.rollout, size, pool.roster.all().length + free - size),
    holdBack: spec.rollout.holdBack,
    inPlace: spec.rollout.strategy === "inPlace",
    repair: spec.health.repair,
    maxUnhealthy,
    repairsLeft: REPAIR_ROUNDS * Math.max(1, maxUnhealthy) - recentRepairs,
    // A killed run may have grown the pool to a size that the state never learned of.
    scaleDown: purpose !== "repair" || !record.data.unfinished,
    proven,
    freeNames: free,
  };
}

export function observeAll(pool: Pool): ObservedMachine[] {
  return pool.roster.all().map((member) => observe(pool, member));
}
