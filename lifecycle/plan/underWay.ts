// Decisions about steps that have already started. Other machines may have failed since the plan allowed them.
import type { NoRoomPolicy } from "../model/spec.js";
import { desiredSteps } from "./desiredSteps.js";
import { minAvailable } from "./limits.js";
import { isAbandoned, isAvailable } from "./order.js";
import type { MachineFacts, Plan, Wanted } from "./types.js";
import { countIn, countZones } from "./zones.js";

/** Whether `rollout.maxUnavailable` is still kept. A cancelled drain is about to bring its machine back. */
export function hasEnoughAvailable(wanted: Wanted, machines: MachineFacts[]): boolean {
  const available = machines.filter(isAvailable);
  const returning = machines.filter(({ drain }) => drain === "cancelled");
  return available.length + returning.length >= minAvailable(wanted);
}

/** Whether the machine would be available if no step were working on it. */
export const isInService = (machine: MachineFacts): boolean => isAvailable({ ...machine, busy: undefined });

/** Whether the machines that already serve make up the pool's size, so that a new one makes an old one surplus. */
export function isFullWithoutNew(size: number, machines: MachineFacts[]): boolean {
  return machines.filter((machine) => machine.joined && !machine.deleting && isAvailable(machine)).length >= size;
}

/** Whether a machine whose pods have no room elsewhere is better replaced with surge than restarted. */
export const prefersReplacement = ({ surge }: Wanted, { drain, busy }: MachineFacts): boolean =>
  drain === "evicting" && busy === "restart" && surge > 0;

/** With surge no room has to be given up, so once pods lack it, `rollout.maxUnavailable` is no longer used. */
export const needsAllRoom = ({ surge, inPlace }: Wanted, { drain, busy }: MachineFacts): boolean =>
  drain === "evicting" && surge > 0 && !inPlace && busy !== "patch";

export interface NoRoomFacts {
  wanted: Wanted;
  /** The machine whose step is asking, if any is. */
  machine?: MachineFacts;
  others: MachineFacts[];
  halted: boolean;
  canSpare: () => boolean;
  runsPods: (name: string) => boolean;
}

/** What to do about evicted pods that the scheduler cannot place. */
export function whenNoRoom({ wanted, machine, others, halted, canSpare, runsPods }: NoRoomFacts): NoRoomPolicy {
  if (!halted && others.some(bringsRoom)) return "waitForMachine";
  if (machine?.drain !== "evicting" || machine.busy === "taint") return "wait";
  // One that never joined gives way only where its place is needed for another.
  if (!machine.joined && (halted || wanted.surge > 0)) return "wait";
  if (machine.busy === "takeOver" || !canSpare()) return "wait";
  // Another machine can be made in the place of this one only if the pool is then short of its size.
  // One whose delete is recorded never takes pods again, so the surge machine for another's replacement may have its place.
  const due = machine.deleting && wanted.surge > 0 ? desiredSteps(wanted, [machine, ...others]).steps : undefined;
  const counts = (other: MachineFacts) =>
    machine.busy === "delete" ? !(other.outdated && due?.get(other)?.action === "delete") : other.drain !== "evicting";
  if (others.filter(counts).length >= wanted.size) return "wait";
  if (machine.busy !== "delete" || wanted.surge === 0) return "proceed";
  // A place has just become free, and the next plan fills it.
  if (!halted && wanted.freeNames > 0 && others.length + 1 < wanted.size + wanted.surge) return "wait";
  // More machines of a template that takes no pod would not help, so no old one is given up for them.
  const built = [machine, ...others].filter(({ joined, staged, outdated }) => joined && staged && !outdated);
  return built.length > 0 && !built.some(({ name }) => runsPods(name)) ? "wait" : "proceed";
}

/** An empty old machine that has no room for the pods of an abandoned one. Only its place is of use, to a new machine. */
export function uselessMachine({ machine, others, halted, runsPods }: NoRoomFacts): MachineFacts | undefined {
  if (halted || machine?.drain !== "evicting" || machine.busy !== "delete" || !isAbandoned(machine)) return undefined;
  return others.find((other) => other.outdated && !other.busy && !other.isUseless && !runsPods(other.name));
}

/** A zone with a machine to spare, where this one's has none. Once that machine has gone, the next is made here. */
export function zoneAhead({ wanted, machine, others, halted }: NoRoomFacts): string | undefined {
  if (halted || !machine?.outdated || machine.busy !== "delete" || !needsAllRoom(wanted, machine)) return undefined;
  const zones = countZones([machine, ...others]);
  const hasSpare = (zone: string | undefined) => countIn(zones, zone) > countIn(wanted.spread?.shares ?? zones, zone);
  if (hasSpare(machine.zone) || machine.deleting || !isInService(machine) || isAbandoned(machine)) return undefined;
  return others.find(
    ({ outdated, zone, localClaims, handsOff }) => outdated && !localClaims && !handsOff && hasSpare(zone),
  )?.zone;
}

function bringsRoom({ busy, drain, deleting }: MachineFacts): boolean {
  return busy === "provision" || (!!busy && (drain === "done" || (!!deleting && drain !== "evicting")));
}

/** A template whose machines come up and then fail would otherwise cost one old machine each time. */
export function failedNewMachine(plan: Plan, machines: MachineFacts[]): MachineFacts | undefined {
  return plan.rolling ? machines.find(({ isNew, unhealthy, busy }) => isNew && unhealthy && !busy) : undefined;
}

/** With work left and no step under way: whether to give up. A machine that is down gets `verdictMs` to be judged. */
export function isStuck(machines: MachineFacts[], idleMs: number, verdictMs: number): boolean {
  const awaitsVerdict = machines.some((machine) => !isAvailable(machine) && !machine.unhealthy && !machine.handsOff);
  return !awaitsVerdict || idleMs >= verdictMs;
}
