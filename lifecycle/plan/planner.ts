import type { Action } from "../model/machine.js";
import { adoptions, asRelease } from "./adoption.js";
import { desiredSteps, isStaying, repairBrake } from "./desiredSteps.js";
import { minAvailable } from "./limits.js";
import { firstTiers, inLeavingOrder, isAbandoned, isAvailable } from "./order.js";
import { choosePatches } from "./patches.js";
import { withTakeOver } from "./takeOver.js";
import { type BlockedStep, isProgramCause, type MachineFacts, type Plan, type Step, type Wanted } from "./types.js";
import { countZones } from "./zones.js";

const IN_PLACE: Action[] = ["upgrade", "patch", "taint"];

/** The pool, sorted by what is to become of each machine. */
interface Survey {
  wanted: Wanted;
  all: MachineFacts[];
  /** All but those that are being deleted. */
  present: MachineFacts[];
  staying: MachineFacts[];
  /** Those that are due to be deleted and may still have pods. */
  leaving: MachineFacts[];
  /** How many of the staying have not joined yet. */
  starting: number;
  missing: number;
  /** Whether outdated machines wait for a first new one to come up. */
  needsCanary: boolean;
  /** The idle machines that are due for an action. */
  due: (action: Action) => MachineFacts[];
}

/** Maps what is wanted and what is there to the steps that may start now. It only decides. */
export function planPool(wanted: Wanted, machines: MachineFacts[], foreign: MachineFacts[] = []): Plan {
  return withTakeOver(planMachines(wanted, machines), wanted, machines, foreign);
}

function planMachines(wanted: Wanted, all: MachineFacts[]): Plan {
  const present = all.filter(({ busy }) => busy !== "delete");
  const { steps, heldBack, blocked, repairPause } = desiredSteps(wanted, all);
  const pool = survey(wanted, all, present, steps);
  const { steps: adopted, followUps } = adoptions(wanted, pool.missing);
  if (wanted.deferral) blocked.push(...followUps.map((step) => ({ ...step, by: "deferral" as const })));
  const planned = new Map([...steps].map(([machine, step]) => [machine, asRelease(step, machine)]));
  const intents = [...planned.values(), ...adopted, ...(wanted.deferral ? [] : followUps)];

  const { drained, margin } = chooseDeletions(pool);
  const outOfUse = pool.due("delete").filter(isOutOfUse);
  const chosen = [
    ...pool.due("provision"),
    ...pool.due("adopt"),
    ...outOfUse,
    ...pool.due("evacuate"),
    ...chooseRestarts(pool),
    ...drained,
    ...chooseUpgrades(pool, margin, outOfUse.length + drained.length > 0),
    ...choosePatches(pool, pool.due("patch"), margin, intents),
    ...chooseTaints(pool, margin, intents),
  ];
  const kept = new Set([...heldBack, ...blocked].map(({ name }) => name));
  // A machine that an earlier run left half joined may have pods too.
  const outdated = all.filter(({ joined, ready, outdated }) => outdated && (joined || ready));
  return {
    size: wanted.size,
    deferral: blocked.some(({ by }) => by === "deferral") ? wanted.deferral : undefined,
    create: adopted.length > 0 ? 0 : creationLimit(pool, blocked),
    steps: [
      ...chosen.flatMap((machine) => planned.get(machine) ?? []),
      ...adopted.slice(0, Math.max(0, wanted.size + wanted.surge - all.length)),
    ],
    intents,
    missing: pool.missing - adopted.length,
    zones: {
      staying: countZones(pool.staying),
      present: countZones(
        present.filter((machine) => !(isOutOfUse(machine) && steps.get(machine)?.action === "delete")),
      ),
      firstTiers: firstTiers(pool.leaving),
    },
    heldBack: heldBack.map(({ name }) => name),
    blocked,
    repairPause,
    hasOutdated: outdated.some((machine) => machine.outdated?.byProgram || machine.dueInPlace),
    rolling: outdated.some(({ name }) => !kept.has(name)) || intents.some(({ action }) => IN_PLACE.includes(action)),
  };
}

export const hasWork = (plan: Plan): boolean => plan.intents.length > 0 || plan.missing > 0;

// A machine that never took pods costs nothing to remove, and an interrupted one goes anyway.
const isOutOfUse = ({ lost, joined, ready, interrupted }: MachineFacts) =>
  lost !== undefined || interrupted !== undefined || (!joined && !ready);

function survey(wanted: Wanted, all: MachineFacts[], present: MachineFacts[], steps: Map<MachineFacts, Step>): Survey {
  const due = (action: Action) => present.filter((machine) => !machine.busy && steps.get(machine)?.action === action);
  const staying = present.filter((machine) => isStaying(machine, steps.get(machine)));
  const leaving = due("delete").filter((machine) => !isOutOfUse(machine));
  const starting = staying.filter(({ joined }) => !joined).length;
  const missing = Math.max(0, wanted.size - staying.length);
  const needsCanary = !wanted.canaryPassed && missing + starting > 0 && leaving.some(({ outdated }) => outdated);
  return { wanted, all, present, staying, leaving, starting, missing, needsCanary, due };
}

/** How many more of the staying machines are available than `rollout.maxUnavailable` requires. */
function stayingMargin({ wanted, staying }: Survey): number {
  return staying.filter((machine) => machine.joined && isAvailable(machine)).length - minAvailable(wanted);
}

/** How many leaving machines may go now. `dead` of them may be holding up a drain. */
function deletionLimit(pool: Survey, dead = 0): number {
  const { wanted, all, present, staying, leaving } = pool;
  const most = wanted.size + wanted.surge;
  const serving = staying.length - pool.starting + leaving.length;
  // Staying machines that are not available hold back even the removal of dead ones, which halts a bad template.
  // One that is being restarted does not, since its drain may wait for pods that are stuck on a dead one.
  const byAvailability = stayingMargin(pool) + leaving.length + staying.filter(({ busy }) => busy === "restart").length;
  // What a reverted rollout left unhealthy may go all the same, since it can be why repair is paused.
  const leftovers = leaving.filter((machine) => isAbandoned(machine) && machine.unhealthy).length;
  // So may a dead one that a live one's drain waits for, unless a new machine has yet to show that it works.
  const isUnproven = (machine: MachineFacts) => (machine.isNew || !machine.joined) && !isAvailable(machine);
  const drainsLive = all.some((machine) => machine.drain === "evicting" && !isDead(machine));
  const anyway = Math.max(leftovers, drainsLive && !staying.some(isUnproven) ? dead : 0);
  // A delete that cannot be called off may be waiting for the canary, so a reverted machine makes the room.
  const heldUp = leaving.some(isAbandoned) ? all.filter(({ isHeldUp }) => isHeldUp).length : 0;
  // Before the canary has passed, only as many go as make room for it.
  const byCanary = pool.needsCanary ? Math.max(serving + heldUp - (most - 1), dead) : Infinity;
  // Outside a rollout, a pool that is too large may always delete the machines that are not available.
  const atLeast = leaving.some(({ outdated }) => outdated) ? -Infinity : serving - wanted.size;
  // No machine can be made until the surplus is gone, so to take more than that would only cost the pods their room.
  const bySurplus = all.length > most ? Math.max(present.length - wanted.size, dead) : Infinity;
  return Math.min(Math.max(Math.min(Math.max(byAvailability, anyway), byCanary), atLeast), bySurplus);
}

const isDead = ({ ready, unhealthy }: MachineFacts) => !ready && !!unhealthy;

/** How many dead machines repair would delete, and a drain under way may be waiting for because of their pods. */
function deadInTheWay({ wanted, all, leaving }: Survey): number {
  if (!all.some(({ drain }) => drain === "evicting") || repairBrake(wanted, all)) return 0;
  return leaving.filter(isDead).length;
}

/** The machines to drain and delete, and how many more available ones could be spared after that. */
function chooseDeletions(pool: Survey): { drained: MachineFacts[]; margin: number } {
  const limitForAny = deletionLimit(pool);
  const limit = deletionLimit(pool, deadInTheWay(pool));
  const drained: MachineFacts[] = [];
  let margin = stayingMargin(pool) + pool.leaving.filter(isAvailable).length;
  for (const machine of limit > 0 ? inLeavingOrder(pool.leaving, pool.all, pool.wanted) : []) {
    if (drained.length >= limitForAny && !isDead(machine)) continue;
    if (isAvailable(machine) && margin <= 0) {
      if (isAbandoned(machine) || machine.isEmpty) continue;
      break;
    }
    if (isAvailable(machine)) margin--;
    if (drained.push(machine) === limit) break;
  }
  return { drained, margin };
}

// Starting a stopped machine disturbs nothing. A running one may still have pods, so those go a few at a time.
function chooseRestarts({ wanted, present, due }: Survey): MachineFacts[] {
  let room = Math.max(1, wanted.unavailable) - present.filter(({ busy }) => busy === "restart").length;
  const deadFirst = due("restart").toSorted((a, b) => Number(a.ready) - Number(b.ready));
  return deadFirst.filter(({ stopped }) => stopped || room-- > 0);
}

function chooseUpgrades({ wanted, all, present, due }: Survey, margin: number, deletesNow: boolean): MachineFacts[] {
  // The surplus goes first, or its pods could take the room that those of an upgraded Node need to come back to.
  if (all.length > wanted.size && (present.length < all.length || deletesNow)) return [];
  const upgrading = present.filter(({ busy }) => busy === "upgrade").length;
  const limit = Math.min(margin, wanted.canaryPassed ? Infinity : 1 - upgrading);
  const chosen: MachineFacts[] = [];
  for (const machine of limit > 0 ? inLeavingOrder(due("upgrade").filter(isAvailable), all, wanted) : []) {
    if (chosen.push(machine) === limit) break;
  }
  return chosen;
}

// A taint brings no replacement, so it waits for everything that does.
function chooseTaints({ wanted, all, missing, due }: Survey, margin: number, intents: Step[]): MachineFacts[] {
  const busy = all.filter(({ busy }) => busy);
  if (missing > 0 || intents.some(({ action }) => action !== "taint") || busy.some(({ busy }) => busy !== "taint"))
    return [];
  const atOnce = Math.max(1, wanted.unavailable);
  let room = margin + atOnce - wanted.unavailable;
  return due("taint")
    .toSorted((a, b) => Number(!!b.holdsUpDrains) - Number(!!a.holdsUpDrains))
    .filter((machine) => !isAvailable(machine) || room-- > 0)
    .slice(0, Math.max(0, atOnce - busy.length));
}

/** How many machines to create now, within `rollout.maxSurge`. A canary is created alone. */
function creationLimit({ wanted, all, starting, missing, needsCanary }: Survey, blocked: BlockedStep[]): number {
  const outdated = new Set(all.filter(({ outdated }) => outdated?.byProgram).map(({ name }) => name));
  // A machine that the program has outdated may be blocked under another cause.
  const awaitsProgram = ({ name, cause }: BlockedStep) => isProgramCause(cause) || outdated.has(name);
  const isCanary = needsCanary || (!wanted.canaryPassed && blocked.some(awaitsProgram));
  const counted = all.filter(({ interrupted }) => !interrupted).length;
  const room = Math.min(wanted.size + wanted.surge - counted, wanted.freeNames, isCanary ? 1 - starting : Infinity);
  // The replacement of an interrupted machine waits for no canary.
  const urgent = Math.min(all.length - counted - starting, wanted.size + wanted.surge - counted, wanted.freeNames);
  return Math.max(0, Math.min(missing, Math.max(room, urgent)));
}
