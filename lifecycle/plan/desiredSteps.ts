import { inLeavingOrder, isAvailable } from "./order.js";
import { type BlockedStep, type Cause, isProgramCause, type ObservedMachine, type Step, type Wanted } from "./types.js";

export interface Fates {
  /** What is to become of each machine that does not simply stay. */
  intents: Map<ObservedMachine, Step>;
  heldBack: ObservedMachine[];
  blocked: BlockedStep[];
  repairPause?: string;
}

/** Decides what should happen to each machine that is not already retiring, whatever the limits allow right now. */
export function desiredSteps(wanted: Wanted, machines: ObservedMachine[]): Fates {
  const intents = new Map<ObservedMachine, Step>();
  const blocked = new Map<ObservedMachine, BlockedStep>();
  /** False if something keeps the step off this machine. */
  const intend = (machine: ObservedMachine, action: Step["action"], cause: Cause, reason: string, repair?: boolean) => {
    const step = { action, name: machine.name, cause, reason, ...(repair && { repair }) };
    const by = whatBlocks(machine, step);
    if (!by) intents.set(machine, step);
    else if (!blocked.has(machine)) blocked.set(machine, { ...step, by });
    return !by;
  };
  const heldBack = chooseHeldBack(wanted, machines);
  const held = new Set(heldBack);
  const brake = repairBrake(wanted, machines);
  let repairsLeft = wanted.repairsLeft;
  let repairPause: string | undefined;

  for (const machine of machines) {
    const outdated = held.has(machine) ? undefined : machine.outdated;
    const upgradable = wanted.inPlace && outdated?.cause === "version" && machine.joined;
    if (machine.lost) intend(machine, "delete", "lost", machine.lost);
    else if (outdated && !upgradable && intend(machine, "delete", outdated.cause, outdated.reason)) continue;
    else if (machine.busy) continue;
    else if (!machine.joined) intend(machine, "provision", "starting", "it is still starting");
    else if (!machine.unhealthy) {
      if (upgradable) intend(machine, "upgrade", "version", outdated.reason);
      else if (machine.missingTaints)
        intend(machine, "taint", "taint", `new taint ${machine.missingTaints.join(", ")}`);
    } else if (brake && !machine.handsOff) repairPause = brake;
    else if (machine.restartable) intend(machine, "restart", "unhealthy", machine.unhealthy);
    else if (repairsLeft <= 0) repairPause = "too many machines were replaced for their health within the last hour";
    else if (intend(machine, "delete", "unhealthy", machine.unhealthy, true)) repairsLeft--;
  }

  const staying = machines.filter((machine) => intents.get(machine)?.action !== "delete");
  let surplus = wanted.scaleDown ? staying.length - wanted.size : 0;
  const reason = `the pool is larger than its size of ${wanted.size}`;
  const dispensable = staying.filter((machine) => !held.has(machine) || !isAvailable(machine));
  const isRemovable = ({ localClaims, handsOff }: ObservedMachine) => !localClaims && handsOff !== "maintenance";
  for (const machine of surplus > 0 ? inLeavingOrder(dispensable.filter(isRemovable), machines) : []) {
    // A unhealthy one counts as repaired, or a pool whose replacements are all unhealthy would never stop making them.
    intend(machine, "delete", "surplus", reason, !!machine.unhealthy);
    blocked.delete(machine);
    if (--surplus === 0) break;
  }
  for (const machine of surplus > 0 ? staying.filter((machine) => !isRemovable(machine)) : []) {
    blocked.delete(machine);
    intend(machine, "delete", "surplus", reason);
  }
  const stillHeld = heldBack.filter((machine) => intents.get(machine)?.action !== "delete");
  return { intents, heldBack: stillHeld, blocked: [...blocked.values()], repairPause };
}

function whatBlocks(
  { handsOff, localClaims }: ObservedMachine,
  { action, cause }: Step,
): BlockedStep["by"] | undefined {
  if (action === "provision") return undefined;
  if (handsOff === "maintenance" || (handsOff && cause === "unhealthy")) return handsOff;
  return action === "delete" && localClaims ? "localVolume" : undefined;
}

// The choice depends on nothing that a rollout changes, so the same machines stay held back throughout.
function chooseHeldBack({ holdBack, size }: Wanted, machines: ObservedMachine[]): ObservedMachine[] {
  if (holdBack === 0) return [];
  const old = machines.filter(
    ({ outdated, staged, drifted, joined, lost, busy }) =>
      isProgramCause(outdated?.cause) && !staged && !drifted && joined && !lost && busy !== "upgrade",
  );
  const rank = (machine: ObservedMachine) =>
    machine.localClaims || machine.handsOff === "maintenance" ? -1 : isAvailable(machine) ? 0 : 1;
  const turns = new Map<ObservedMachine, number>();
  const byName = old.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  for (const zone of Map.groupBy(byName, (machine) => machine.zone).values()) {
    zone.forEach((machine, turn) => turns.set(machine, turn + rank(machine) * old.length));
  }
  return byName.sort((a, b) => (turns.get(a) ?? 0) - (turns.get(b) ?? 0)).slice(0, Math.min(holdBack, size));
}

// Machines that only look unhealthy count too, or those that fell silent a moment apart would slip through one by one.
function repairBrake({ repair, maxUnhealthy }: Wanted, machines: ObservedMachine[]): string | undefined {
  if (!repair) return "health.repair is off";
  const count = machines.filter(
    ({ joined, lost, stopped, handsOff, busy, unhealthy, hasBadCondition, ready }) =>
      joined && !lost && !stopped && !handsOff && busy !== "upgrade" && (unhealthy || hasBadCondition || !ready),
  ).length;
  if (count <= maxUnhealthy) return undefined;
  return `${count} running machines are unhealthy or NotReady, and health.maxUnhealthy allows ${maxUnhealthy}`;
}
