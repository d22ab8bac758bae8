import { inLeavingOrder, isAvailable } from "./order.js";
import { type BlockedStep, type Cause, isProgramCause, type ObservedMachine, type Step, type Wanted } from "./plan.js";

export interface Fates {
  /** What is to become of each machine that does not simply stay. */
  intents: Map<ObservedMachine, Step>;
  heldBack: ObservedMachine[];
  blocked: BlockedStep[];
  repairHold?: string;
}

/** Decides what should happen to each machine that is not already retiring, whatever the limits allow right now. */
export function decideFates(wanted: Wanted, machines: ObservedMachine[]): Fates {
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
  let repairHold: string | undefined;

  for (const machine of machines) {
    const outdated = held.has(machine) ? undefined : machine.outdated;
    const upgradable = wanted.inPlace && outdated?.cause === "version" && machine.joined;
    if (machine.lost) intend(machine, "retire", "lost", machine.lost);
    else if (outdated && !upgradable && intend(machine, "retire", outdated.cause, outdated.reason)) continue;
    else if (machine.busy) continue;
    else if (!machine.joined) intend(machine, "resume", "starting", "it is still starting");
    else if (!machine.sick) {
      if (upgradable) intend(machine, "upgrade", "version", outdated.reason);
      else if (machine.missingTaints)
        intend(machine, "taint", "taint", `new taint ${machine.missingTaints.join(", ")}`);
    } else if (brake && !machine.handsOff) repairHold = brake;
    else if (machine.restartable) intend(machine, "restart", "unhealthy", machine.sick);
    else if (repairsLeft <= 0) repairHold = "too many machines were replaced for their health within the last hour";
    else if (intend(machine, "retire", "unhealthy", machine.sick, true)) repairsLeft--;
  }

  const staying = machines.filter((machine) => intents.get(machine)?.action !== "retire");
  let surplus = wanted.scaleDown ? staying.length - wanted.size : 0;
  const reason = `the pool is larger than its size of ${wanted.size}`;
  const dispensable = staying.filter((machine) => !held.has(machine) || !isAvailable(machine));
  const isRemovable = ({ localClaims, handsOff }: ObservedMachine) => !localClaims && handsOff !== "maintenance";
  for (const machine of surplus > 0 ? inLeavingOrder(dispensable.filter(isRemovable), machines) : []) {
    // A sick one counts as repaired, or a pool whose replacements are all sick would never stop making them.
    intend(machine, "retire", "surplus", reason, !!machine.sick);
    blocked.delete(machine);
    if (--surplus === 0) break;
  }
  for (const machine of surplus > 0 ? staying.filter((machine) => !isRemovable(machine)) : []) {
    blocked.delete(machine);
    intend(machine, "retire", "surplus", reason);
  }
  const stillHeld = heldBack.filter((machine) => intents.get(machine)?.action !== "retire");
  return { intents, heldBack: stillHeld, blocked: [...blocked.values()], repairHold };
}

function whatBlocks(
  { handsOff, localClaims }: ObservedMachine,
  { action, cause }: Step,
): BlockedStep["by"] | undefined {
  if (action === "resume") return undefined;
  if (handsOff === "maintenance" || (handsOff && cause === "unhealthy")) return handsOff;
  return action === "retire" && localClaims ? "localVolume" : undefined;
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

// Machines that only look sick count too, or those that fell silent a moment apart would slip through one by one.
function repairBrake({ repair, maxUnhealthy }: Wanted, machines: ObservedMachine[]): string | undefined {
  if (!repair) return "health.repair is off";
  const count = machines.filter(
    ({ joined, lost, stopped, handsOff, busy, sick, ailing, ready }) =>
      joined && !lost && !stopped && !handsOff && busy !== "upgrade" && (sick || ailing || !ready),
  ).length;
  if (count <= maxUnhealthy) return undefined;
  return `${count} running machines are unhealthy or NotReady, and health.maxUnhealthy allows ${maxUnhealthy}`;
}
