import { inLeavingOrder, isAvailable } from "./order.js";
import type { ObservedMachine, Step, Wanted } from "./plan.js";

export interface Fates {
  /** What is to become of each machine that does not simply stay. */
  intents: Map<ObservedMachine, Step>;
  heldBack: ObservedMachine[];
  repairHold?: string;
}

/** Decides what should happen to each machine that is not already retiring, whatever the limits allow right now. */
export function decideFates(wanted: Wanted, machines: ObservedMachine[]): Fates {
  const intents = new Map<ObservedMachine, Step>();
  const intend = (machine: ObservedMachine, action: Step["action"], reason: string, repair?: boolean) =>
    intents.set(machine, { action, name: machine.name, reason, ...(repair && { repair }) });
  const heldBack = chooseHeldBack(wanted, machines);
  const held = new Set(heldBack);
  const brake = repairBrake(wanted, machines);
  let repairsLeft = wanted.repairsLeft;
  let repairHold: string | undefined;

  for (const machine of machines) {
    const outdated = held.has(machine) ? undefined : machine.outdated;
    const upgradable = wanted.inPlace && outdated?.kind === "version" && machine.joined;
    if (machine.lost) intend(machine, "retire", machine.lost);
    else if (outdated && !upgradable) intend(machine, "retire", outdated.reason);
    else if (machine.busy) continue;
    else if (!machine.joined) intend(machine, "resume", "it is still coming up");
    else if (!machine.sick) {
      if (outdated) intend(machine, "upgrade", outdated.reason);
    } else if (brake) repairHold = brake;
    else if (machine.restartable) intend(machine, "restart", machine.sick);
    else if (repairsLeft-- > 0) intend(machine, "retire", machine.sick, true);
    else repairHold = "too many machines were replaced for their health within the last hour";
  }

  const staying = machines.filter((machine) => intents.get(machine)?.action !== "retire");
  let surplus = wanted.scaleDown ? staying.length - wanted.size : 0;
  const dispensable = staying.filter((machine) => !held.has(machine) || !isAvailable(machine));
  for (const machine of surplus > 0 ? inLeavingOrder(dispensable, machines) : []) {
    if (surplus-- === 0) break;
    // A sick one counts as repaired, or a pool whose replacements are all sick would never stop making them.
    intend(machine, "retire", `the pool is larger than its size of ${wanted.size}`, !!machine.sick);
  }
  return { intents, heldBack: heldBack.filter((machine) => !intents.has(machine)), repairHold };
}

// The choice depends on nothing that a rollout changes, so the same machines stay held back throughout.
function chooseHeldBack({ holdBack, size }: Wanted, machines: ObservedMachine[]): ObservedMachine[] {
  if (holdBack === 0) return [];
  const old = machines.filter(
    ({ outdated, joined, lost, busy }) =>
      outdated && outdated.kind !== "machine" && joined && !lost && busy !== "upgrade",
  );
  const turns = new Map<ObservedMachine, number>();
  const byName = old.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  for (const zone of Map.groupBy(byName, (machine) => machine.zone).values()) {
    zone.forEach((machine, turn) => turns.set(machine, turn + (isAvailable(machine) ? 0 : old.length)));
  }
  return byName.sort((a, b) => (turns.get(a) ?? 0) - (turns.get(b) ?? 0)).slice(0, Math.min(holdBack, size));
}

// Machines that only look sick count too, or those that fell silent a moment apart would slip through one by one.
function repairBrake({ repair, maxUnhealthy }: Wanted, machines: ObservedMachine[]): string | undefined {
  if (!repair) return "health.repair is off";
  const count = machines.filter(
    ({ joined, lost, stopped, busy, sick, ailing, ready }) =>
      joined && !lost && !stopped && busy !== "upgrade" && (sick || ailing || !ready),
  ).length;
  if (count <= maxUnhealthy) return undefined;
  return `${count} running machines look sick together, and health.maxUnhealthy allows ${maxUnhealthy}`;
}
