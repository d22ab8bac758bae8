// What a drain asks of its pool while it runs.
import { nameOf } from "../../kube/kinds.js";
import { isDaemon, isPodReady } from "../drain/podRules.js";
import type { NoRoomPolicy } from "../drain/scope.js";
import type { TrackedMachine } from "../model/machine.js";
import type { Pool } from "../pool/load.js";
import type { Run } from "../pool/run.js";
import { observe, observeAll, wantedOf } from "./observe.js";
import { isAvailable } from "./order.js";

const MACHINES_PER_MS = 10;

/** `size: 0`, a destroy and the delete of the last pool ask for the loss of the pool's room. */
export function givesUpRoom({ purpose, spec, isLastPool }: Pool): boolean {
  return purpose === "delete" ? !!isLastPool : spec.size === 0;
}

/** Whether the machine would be available if no step were working on it. */
export function isInService(pool: Pool, member: TrackedMachine): boolean {
  return isAvailable({ ...observe(pool, member), busy: undefined });
}

/** Whether an old Node is to be drained for a new machine. That is also so when the one that was sick has recovered. */
export function replacesOldNode(run: Run): boolean {
  if (run.rolling) return true;
  const members = run.roster.all();
  const serves = (member: TrackedMachine) =>
    member.entry.phase === "serving" && !member.busy && isInService(run, member);
  return members.length > run.spec.size && members.filter(serves).length >= run.spec.size;
}

/** Whether enough other machines are still available for this one to be out of service. */
export function canSpare(run: Run, member: TrackedMachine): boolean {
  const now = run.clock.now();
  if (now < run.enoughAvailableUntil || !isInService(run, member)) return true;
  const { size, unavailable } = wantedOf(run, run.canaryPassed);
  const members = run.roster.all();
  const available = observeAll(run).filter(isAvailable).length;
  const returning = members.filter(({ drain }) => drain === "calledOff").length;
  if (available + returning < size - unavailable) return false;
  // Counting a large pool for every event of every drain would take longer than the drains.
  run.enoughAvailableUntil = now + Math.floor(members.length / MACHINES_PER_MS);
  return true;
}

export function noRoomPolicy(run: Run, member: TrackedMachine | undefined): NoRoomPolicy {
  const others = run.roster.all().filter((other) => other !== member);
  const { size, surge, inPlace } = wantedOf(run, run.canaryPassed);
  const isDraining = member?.drain === "evicting";
  if (isDraining && member.busy === "restart" && surge > 0) throw new Error("its pods have no room on other Nodes");
  // With surge no room has to be given up, so the drains that `rollout.maxUnavailable` allowed are called off.
  if (isDraining && surge > 0 && !inPlace) run.needsAllRoom = true;
  if (!run.halted.aborted && others.some(bringsRoom)) return "waitForMachine";
  if (!isDraining || member.busy === "taint" || member.entry.phase !== "serving") return "wait";
  if (!canSpare(run, member)) return "wait";
  // Another machine can be made in the place of this one only if the pool is then short of its size.
  if (others.filter(({ drain }) => member.busy === "delete" || drain !== "evicting").length >= size) return "wait";
  return member.busy === "delete" && surge > 0 && newMachinesTakeNoPod(run) ? "wait" : "proceed";
}

function bringsRoom({ busy, drain, entry }: TrackedMachine): boolean {
  return busy === "provision" || (!!busy && (drain === "done" || entry.phase === "deleting"));
}

// More machines of a template that takes no pod would not help, so no old one is given up for them.
function newMachinesTakeNoPod(run: Run): boolean {
  const machines = observeAll(run).filter(({ joined, outdated, staged }) => joined && staged && !outdated);
  const runsPods = ({ name }: { name: string }) => {
    const node = run.roster.get(name)?.node;
    return !!node && !!run.watchedPods?.podsOn(nameOf(node)).some((pod) => isPodReady(pod) && !isDaemon(pod));
  };
  return machines.length > 0 && !machines.some(runsPods);
}
