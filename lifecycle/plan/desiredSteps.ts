import type { Action } from "../model/machine.js";
import { keepsAdopted } from "./adoption.js";
import { isChecked, isDeferred } from "./deferral.js";
import { inLeavingOrder, isAvailable } from "./order.js";
import { type BlockedStep, type Cause, isProgramCause, type MachineFacts, type Step, type Wanted } from "./types.js";

export interface DesiredSteps {
  /** What is to become of each machine that does not simply stay. */
  steps: Map<MachineFacts, Step>;
  heldBack: MachineFacts[];
  blocked: BlockedStep[];
  repairPause?: string;
}

/** Decides what should happen to each machine that is not already being deleted, whatever the limits allow right now. */
export function desiredSteps(wanted: Wanted, all: MachineFacts[]): DesiredSteps {
  const machines = all.filter(({ busy }) => busy !== "delete");
  const steps = new Map<MachineFacts, Step>();
  const blocked = new Map<MachineFacts, BlockedStep>();
  /** Work in place that waits for its turn, on a machine whose replacement is blocked. */
  const waiting: BlockedStep[] = [];
  const spareHosts = machines.length + wanted.freeNames + (wanted.adoptable?.length ?? 0) - wanted.size;
  let releasedForHealth = 0;
  /** False if something keeps the step off this machine. */
  const intend = (machine: MachineFacts, action: Action, cause: Cause, reason: string, repair?: boolean) => {
    const step = { ...stepFor(machine, action, cause, reason), repair };
    const isKept = action === "delete" && keepsAdopted(machine, cause, spareHosts - releasedForHealth);
    const by = isKept ? "adopted" : whatBlocks(wanted, machine, step);
    if (!by && machine.adopted && cause === "unhealthy" && action === "delete") releasedForHealth++;
    if (!by) steps.set(machine, step);
    else if (!blocked.has(machine)) blocked.set(machine, { ...step, by, localClaims: machine.localClaims });
    else if (action !== "delete" && (by === "checks" || by === "deferral")) waiting.push({ ...step, by });
    return !by;
  };
  const heldBack = chooseHeldBack(wanted, machines);
  const held = new Set(heldBack);
  const brake = repairBrake(wanted, all);
  let repairsLeft = wanted.repairsLeft;
  let repairPause: string | undefined;

  for (const machine of machines) {
    const outdated = held.has(machine) ? undefined : machine.outdated;
    const upgradable = wanted.inPlace && outdated?.cause === "version" && machine.joined;
    // One that cannot be deleted, as for a local volume, is still upgraded and patched.
    const inPlace = upgradable || outdated?.cause === "patch" ? outdated : outdated && machine.dueInPlace;
    const patch = inPlace?.cause === "patch" ? inPlace : undefined;
    if (machine.lost) intend(machine, "delete", "lost", machine.lost);
    else if (machine.interrupted && !machine.busy && intend(machine, "delete", "interruption", machine.interrupted))
      continue;
    else if (machine.interrupted && needsEvacuation(machine))
      intend(machine, "evacuate", "interruption", machine.interrupted);
    else if (machine.scaledDown && intend(machine, "delete", "scaleDown", "the autoscaler asked for it")) continue;
    else if (machine.adopted && !machine.joined && !machine.isOffList) {
      if (!machine.busy) intend(machine, "adopt", "adoption", "its adoption was interrupted");
    } else if (outdated && outdated !== inPlace && intend(machine, "delete", outdated.cause, outdated.reason)) continue;
    // A half-joined one that goes once the checks have passed is not resumed, since a failed join would delete it.
    else if (machine.busy || (!machine.joined && blocked.get(machine)?.by === "checks")) continue;
    else if (!machine.joined) intend(machine, "provision", "starting", "it is still starting");
    // It may be down for the patch's own reboot, which a repair would repeat.
    else if (machine.patching && !machine.stopped)
      intend(machine, "patch", patch?.cause ?? "unfinishedPatch", "its patch was interrupted");
    else if (!machine.unhealthy) {
      // Drains wait for no pod at size 0, so a machine that has to stay is not disrupted.
      if (wanted.size === 0 && !wanted.autoscaled) continue;
      if (inPlace?.cause === "version") intend(machine, "upgrade", "version", inPlace.reason);
      else if (patch) intend(machine, "patch", "patch", patch.reason);
      else if (machine.missingTaints)
        intend(machine, "taint", "taint", `new taint ${machine.missingTaints.join(", ")}`);
    } else if (brake && !machine.handsOff) repairPause = brake;
    else if (machine.restartable) intend(machine, "restart", "unhealthy", machine.unhealthy);
    else if (machine.recovering && !machine.handsOff)
      intend(machine, "restart", "unfinishedRestart", "it may yet recover from an earlier run's restart");
    else if (repairsLeft <= 0) repairPause = "too many machines were replaced for their health within the last hour";
    else if (intend(machine, "delete", "unhealthy", machine.unhealthy, true)) repairsLeft--;
  }

  // One that is lost in maintenance must not cost a working machine its place.
  const isSetAside = ({ handsOff, lost }: MachineFacts) =>
    handsOff === "maintenance" ? !!lost && wanted.size > 0 : wanted.keepsCordoned && handsOff === "cordoned";
  const staying = machines.filter((machine) => isStaying(machine, steps.get(machine)) && !isSetAside(machine));
  // No other machine goes in the place of one that the autoscaler has named, or of one whose turn is yet to come.
  const isWaiting = [...blocked.values()].some(({ by }) => by === "checks" || by === "backOff");
  let surplus =
    wanted.scaleDown && !isWaiting ? staying.filter(({ scaledDown }) => !scaledDown).length - wanted.size : 0;
  const reason = `the pool is larger than its size of ${wanted.size}`;
  const dispensable = staying.filter((machine) => !held.has(machine) || !isAvailable(machine));
  const isRemovable = ({ localClaims, handsOff }: MachineFacts) => !localClaims && handsOff !== "maintenance";
  for (const machine of surplus > 0 ? inSurplusOrder(wanted, dispensable.filter(isRemovable), staying) : []) {
    // An unhealthy one counts as repaired, or a pool whose replacements are all unhealthy would never stop making them.
    if (intend(machine, "delete", "surplus", reason, !!machine.unhealthy)) blocked.delete(machine);
    if (--surplus === 0) break;
  }
  for (const machine of surplus > 0 ? staying.filter((machine) => !isRemovable(machine)) : []) {
    blocked.delete(machine);
    intend(machine, "delete", "surplus", reason);
  }
  const stillHeld = heldBack.filter((machine) => steps.get(machine)?.action !== "delete");
  return { steps, heldBack: stillHeld, blocked: [...blocked.values(), ...waiting], repairPause };
}

const needsEvacuation = ({ localClaims, running, busy, isEvacuated }: MachineFacts) =>
  !!localClaims && running && !busy && !isEvacuated;

/** An interrupted machine goes even if something keeps Muster from deleting it. */
export function isStaying({ interrupted }: MachineFacts, step: Step | undefined): boolean {
  return !interrupted && step?.action !== "delete";
}

/** An autoscaler that takes back a request means the machines that were made for it, and no Node that has pods. */
function* inSurplusOrder(
  { autoscaled, spread, drainObstacle }: Wanted,
  candidates: MachineFacts[],
  pool: MachineFacts[],
) {
  const isUnasked = ({ isNew, staged, joined }: MachineFacts) => !!autoscaled && !staged && (!!isNew || !joined);
  yield* inLeavingOrder(candidates.filter(isUnasked), pool, { spread });
  yield* inLeavingOrder(
    candidates.filter((machine) => !isUnasked(machine)),
    pool,
    { spread },
    drainObstacle,
  );
}

export function stepFor(machine: MachineFacts, action: Action, cause: Cause, reason: string): Step {
  const drains: Record<Action, Step["drain"]> = {
    provision: false,
    delete: !!machine.mayHavePods,
    // A restart would take running pods down past their PodDisruptionBudgets.
    restart: !!machine.running && cause === "unhealthy",
    upgrade: machine.changesMinor || "ifServiceAtRisk",
    taint: true,
    patch: cause === "patch",
    evacuate: true,
    takeOver: true,
    adopt: false,
    release: false,
  };
  return { action, name: machine.name, cause, reason, drain: drains[action] };
}

export function whatBlocks(
  wanted: Wanted,
  machine: MachineFacts,
  { action, cause }: Step,
): BlockedStep["by"] | undefined {
  const { handsOff, localClaims } = machine;
  if (action === "provision" || action === "adopt") return undefined;
  if (handsOff === "maintenance" || (handsOff && cause === "unhealthy")) return handsOff;
  if ((action === "delete" || action === "takeOver") && localClaims) return "localVolume";
  if (wanted.backedOff?.has(machine.name) && cause !== "lost" && cause !== "interruption") return "backOff";
  if (isDeferred(wanted.deferral, machine, cause)) return "deferral";
  return wanted.awaitsChecks && isChecked(!!wanted.isTargetStable, machine, cause) ? "checks" : undefined;
}

// The choice depends on nothing that a rollout changes, so the same machines stay held back throughout.
function chooseHeldBack({ holdBack, size }: Wanted, machines: MachineFacts[]): MachineFacts[] {
  if (holdBack === 0) return [];
  const old = machines.filter(
    ({ outdated, dueInPlace, staged, drifted, joined, lost, busy, localClaims, handsOff }) =>
      isProgramCause((outdated?.cause === "age" ? dueInPlace : outdated)?.cause) &&
      !staged &&
      !drifted &&
      // One that cannot be deleted is going to join.
      (joined || localClaims || handsOff) &&
      !lost &&
      busy !== "upgrade" &&
      busy !== "patch",
  );
  const rank = (machine: MachineFacts) =>
    machine.localClaims || (machine.adopted && !machine.isOffList) || machine.handsOff === "maintenance"
      ? -1
      : isAvailable(machine)
        ? 0
        : 1;
  const turns = new Map<MachineFacts, number>();
  const byName = old.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  for (const zone of Map.groupBy(byName, (machine) => machine.zone).values()) {
    zone.forEach((machine, turn) => turns.set(machine, turn + rank(machine) * old.length));
  }
  return byName.sort((a, b) => (turns.get(a) ?? 0) - (turns.get(b) ?? 0)).slice(0, Math.min(holdBack, size));
}

// Machines that only look unhealthy count too, or those that became unreachable a moment apart would slip through one by one.
export function repairBrake(wanted: Wanted, machines: MachineFacts[]): string | undefined {
  const { repair, maxUnhealthy } = wanted;
  if (!repair) return "health.repair is off";
  // One whose delete still waits for its turn is as much a sign of a wider outage as any other.
  const isGoing = ({ busy, drain, deleting, mayHavePods }: MachineFacts) =>
    busy === "delete" && (!!drain || !!deleting || !mayHavePods);
  const count = machines
    .filter((machine) => !isGoing(machine))
    .filter(
      ({ joined, lost, stopped, handsOff, patching, unhealthy, hasBadCondition, ready }) =>
        joined && !lost && !stopped && !handsOff && !patching && (unhealthy || hasBadCondition || !ready),
    ).length;
  const allowed = `and health.maxUnhealthy allows ${maxUnhealthy}`;
  if (count > maxUnhealthy) return `${count} running machines are unhealthy or NotReady, ${allowed}`;
  const withOthers = count > 0 ? count + (wanted.countOutage?.() ?? 0) : 0;
  return withOthers > maxUnhealthy ? `all ${withOthers} workers of the cluster are unreachable, ${allowed}` : undefined;
}
