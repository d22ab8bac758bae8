import { desiredSteps } from "./desiredSteps.js";
import { countZones, inLeavingOrder, isAbandoned, isAvailable } from "./order.js";
import { type Action, isProgramCause, type ObservedMachine, type Plan, type Wanted } from "./types.js";

/** Maps what is wanted and what is there to the steps that may start now. It only decides. */
export function planPool(wanted: Wanted, machines: ObservedMachine[]): Plan {
  const present = machines.filter((machine) => machine.busy !== "delete");
  const { intents, heldBack, blocked, repairPause } = desiredSteps(wanted, present);
  const actionOf = (machine: ObservedMachine) => intents.get(machine)?.action;
  const idle = (action: Action) => present.filter((machine) => !machine.busy && actionOf(machine) === action);
  const staying = present.filter((machine) => actionOf(machine) !== "delete");
  const starting = staying.filter((machine) => !machine.joined).length;
  const missing = Math.max(0, wanted.size - staying.length);

  // A machine that never took pods costs nothing to remove.
  const isDebris = (machine: ObservedMachine) => machine.lost !== undefined || (!machine.joined && !machine.ready);
  const leaving = idle("delete").filter((machine) => !isDebris(machine));
  const needsCanary = !wanted.canaryPassed && missing + starting > 0 && leaving.some((machine) => machine.outdated);
  const most = wanted.size + wanted.surge;
  const floor = wanted.size - wanted.unavailable;

  const chosen = [
    ...idle("provision"),
    ...idle("delete").filter(isDebris),
    ...restarts(wanted, idle("restart"), present),
  ];
  let spare = staying.filter((machine) => machine.joined && isAvailable(machine)).length - floor;
  // Staying machines that are not available hold back even the removal of dead ones, which halts a bad template.
  // One that is being restarted does not, since its drain may wait for pods that are stuck on a dead one.
  let removable = spare + leaving.length + staying.filter((machine) => machine.busy === "restart").length;
  const serving = staying.length - starting + leaving.length;
  if (needsCanary) removable = Math.min(removable, serving - (most - 1));
  // With no template to halt, a pool that is too large may always shed what is not available.
  if (!leaving.some((machine) => machine.outdated)) removable = Math.max(removable, serving - wanted.size);
  // No machine can be made until the surplus is gone, so to take more than that would only cost the pods their room.
  if (machines.length > most) removable = Math.min(removable, present.length - wanted.size);
  spare += leaving.filter(isAvailable).length;

  for (const machine of removable > 0 ? inLeavingOrder(leaving, machines, wanted.budgetsOn) : []) {
    if (isAvailable(machine) && spare <= 0) {
      if (isAbandoned(machine)) continue;
      break;
    }
    if (isAvailable(machine)) spare--;
    chosen.push(machine);
    if (--removable === 0) break;
  }

  const upgrading = present.filter((machine) => machine.busy === "upgrade").length;
  // The surplus goes first, or its pods could take the room that those of an upgraded Node need to come back to.
  const isShrinking =
    machines.length > wanted.size &&
    (present.length < machines.length || chosen.some((it) => actionOf(it) === "delete"));
  let upgrades = isShrinking ? 0 : Math.min(spare, wanted.canaryPassed ? Infinity : 1 - upgrading);
  const upgradable = upgrades > 0 ? idle("upgrade").filter(isAvailable) : [];
  for (const machine of inLeavingOrder(upgradable, upgrades > 0 ? machines : [], wanted.budgetsOn)) {
    chosen.push(machine);
    if (--upgrades === 0) break;
  }

  // A taint brings no replacement, so it waits for everything that does.
  const isOtherwiseDone = missing === 0 && [...intents.values()].every(({ action }) => action === "taint");
  const tainting = machines.filter((machine) => machine.busy === "taint").length;
  if (isOtherwiseDone && machines.every(({ busy }) => !busy || busy === "taint")) {
    const atOnce = Math.max(1, wanted.unavailable);
    let takeable = spare + atOnce - wanted.unavailable;
    const due = idle("taint").filter((machine) => !isAvailable(machine) || takeable-- > 0);
    chosen.push(...due.slice(0, Math.max(0, atOnce - tainting)));
  }

  const goesAlone = needsCanary || (!wanted.canaryPassed && blocked.some(({ cause }) => isProgramCause(cause)));
  const room = Math.min(most - machines.length, wanted.freeNames, goesAlone ? 1 - starting : Infinity);
  return {
    create: Math.max(0, Math.min(missing, room)),
    steps: chosen.flatMap((machine) => intents.get(machine) ?? []),
    intents: [...intents.values()],
    missing,
    zones: countZones(staying),
    heldBack: heldBack.map((machine) => machine.name),
    blocked,
    repairPause,
  };
}

// Starting a stopped machine disturbs nothing. A running one may still carry pods, so those take turns.
function restarts(wanted: Wanted, candidates: ObservedMachine[], present: ObservedMachine[]): ObservedMachine[] {
  let room = Math.max(1, wanted.unavailable) - present.filter((machine) => machine.busy === "restart").length;
  const deadFirst = candidates.toSorted((a, b) => Number(a.ready) - Number(b.ready));
  return deadFirst.filter((machine) => machine.stopped || room-- > 0);
}
