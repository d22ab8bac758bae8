import { InputError } from "../../inputs/parse.js";
import { abridged } from "../../support/log.js";
import type { PoolSpec } from "../model/spec.js";
import { TAKING_OVER } from "../model/takeOver.js";
import type { Template } from "../model/template.js";
import { type BlockedStep, isProgramCause, type MachineFacts, type Plan, type Wanted } from "./types.js";

/** Throws, in preview and again before anything is made, if the inputs forbid what the plan needs. */
export function enforceGuards(
  spec: PoolSpec,
  { traits }: Template,
  { wanted, machines, plan }: { wanted: Wanted; machines: MachineFacts[]; plan: Plan },
): void {
  const joined = new Set(machines.filter((machine) => machine.joined).map(({ name }) => name));
  const due = [...plan.intents, ...deferredSteps(plan)];
  const replaces =
    plan.missing > 0 ||
    due.some(({ action }) => action === "adopt" || action === "provision") ||
    (plan.deferral !== undefined && machines.length - deferredDeletes(plan) < wanted.size);
  const replaced = due.filter(
    ({ action, name, cause }) => action === "delete" && joined.has(name) && isProgramCause(cause),
  );
  const refuse = (property: string, reason: string, steps = replaced) => {
    const examples = steps.map((step) => `${step.name} (${step.reason})`);
    throw new InputError([{ property, reason: `${reason}: ${abridged(examples, 3)}` }]);
  };

  const adopted = plan.blocked.filter(({ by, cause }) => by === "adopted" && isProgramCause(cause));
  if (adopted.length > 0 && adopted.every(({ cause }) => cause === "version")) {
    refuse("rollout.strategy", 'an adopted host is never reset, so only "inPlace" can change its version', adopted);
  } else if (adopted.length > 0) {
    const reason =
      "this change needs new machines, and an adopted host is never reset; revert it, raise rollout.holdBack, or " +
      "take these off the list, which leaves them running";
    refuse("machine", reason, adopted);
  }
  if (!spec.rollout.allowReplace && replaced.length > 0 && replaces) {
    refuse("rollout.allowReplace", "is false, but this change would replace machines");
  }
  if (wanted.inPlace) {
    // Taking a host off the list asks for that very host to go.
    const kept = replaced.filter(({ name }) => traits.names?.includes(name) ?? true);
    const retemplated = kept.filter(({ cause }) => cause === "template" || replaces);
    if (retemplated.length > 0) {
      const reason = 'inPlace changes only the version; use "replace" for a change that needs new machines';
      refuse("rollout.strategy", reason, retemplated);
    }
    const upgrades = due.filter(({ action }) => action === "upgrade");
    if (upgrades.length > 0 && spec.version.split(".").length < 3) {
      refuse("version", "an upgrade in place needs the patch number, as in 1.34.3", upgrades);
    }
  }
  if (wanted.surge === 0 && wanted.unavailable === 0 && replaced.length > 0 && plan.missing > plan.create) {
    refuse("rollout.maxUnavailable", "is 0 and the provider has no spare machine, so these cannot be replaced");
  }
}

export const deferredSteps = ({ blocked }: Plan): BlockedStep[] => blocked.filter(({ by }) => by === "deferral");
const deferredDeletes = (plan: Plan) => deferredSteps(plan).filter(({ action }) => action === "delete").length;

/** What is left, and until when. */
export function describeDeferred(plan: Plan): string | undefined {
  const steps = deferredSteps(plan).map(({ name, reason }) => `${name} (${reason})`);
  return plan.deferral && `Deferred, since ${plan.deferral.reason}. Still to do: ${abridged(steps)}.`;
}

export const describeRepairPause = (reason: string): string => `Repair is paused, since ${reason}.`;

/** Whether the run has not done what the program asks for as long as this step is blocked. */
export function failsTheRun({ by, cause }: BlockedStep): boolean {
  return (
    by === "localVolume" && (isProgramCause(cause) || cause === "surplus" || cause === "lost" || cause === "takeOver")
  );
}

export function describeBlocked({ name, action, by, reason, localClaims = [] }: BlockedStep): string {
  if (by === "maintenance") return `${name} is left alone, since it has muster/maintenance=true (${reason}).`;
  if (by === "deferral" || by === "checks")
    return `${name} waits for ${by === "checks" ? "rollout.checks" : "its window or for muster resume"} (${reason}).`;
  if (by === "backOff") return `${name} has failed lately, and is tried again later (${reason}).`;
  if (by === "adopted")
    return `${name} is not replaced (${reason}), since an adopted host is never reset. Fix it, or take it off the list of hosts.`;
  if (by === "emptyPool") return `${name} is not drained, since the pool has no machine to take its pods.`;
  if (by === "otherPool")
    return `${name} is left to another pool, which has begun to take it over. If that pool is gone, remove the Node's annotation ${TAKING_OVER}.`;
  if (by === "cordoned")
    return `${name} is not repaired, since someone has cordoned it (${reason}). Uncordon it to allow that.`;
  return (
    `${name} is not ${action === "takeOver" ? "drained" : "deleted"} (${reason}), since it holds the local volume of PersistentVolumeClaim ${abridged(localClaims)}. ` +
    `Cordon its Node, move the data and delete the claim, or set drain.deleteLocalData to lose it.`
  );
}

/** Refuses a spec that this provider cannot serve, whatever machines there are. */
export function checkTemplate({ size: first, autoscaling, join }: PoolSpec, { traits }: Template): void {
  const size = autoscaling?.max ?? first;
  if (traits.names && size > traits.names.length) {
    throw new InputError([
      {
        property: autoscaling ? "autoscaling.max" : "size",
        reason: `is ${size}, but the provider has only ${traits.names.length} hosts`,
      },
    ]);
  }
  if (traits.defaultJoin === "managed" && join) {
    throw new InputError([{ property: "join", reason: "this provider's platform joins its machines; leave it out" }]);
  }
}

/** Refuses `inPlace` and `patch` where the image owns the kubelet. */
export function checkInPlace(spec: PoolSpec, template: Template): void {
  if (template.traits.inPlace !== false && template.join && !template.join.eks) return;
  if (spec.patch) {
    const reason = "cannot be used, since these machines run a managed image; change the image instead";
    throw new InputError([{ property: "patch", reason }]);
  }
  if (spec.rollout.strategy === "inPlace") {
    const reason = 'inPlace cannot be used, since these machines get their kubelet from a managed image; use "replace"';
    throw new InputError([{ property: "rollout.strategy", reason }]);
  }
}
