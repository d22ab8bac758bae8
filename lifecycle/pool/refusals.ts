import { InputError } from "../../inputs/parse.js";
import { abridged } from "../log.js";
import type { ObservedMachine, Plan, Wanted } from "./plan.js";
import type { Pool } from "./pool.js";

/** Throws, in preview and again before anything is made, if the inputs forbid what the plan needs. */
export function refuseForbidden(pool: Pool, wanted: Wanted, machines: ObservedMachine[], plan: Plan): void {
  const { spec, template } = pool;
  const outdated = new Map(machines.map((machine) => [machine.name, machine.joined ? machine.outdated : undefined]));
  const replaced = plan.intents.filter(({ action, name, reason }) => {
    const why = outdated.get(name);
    return action === "retire" && why?.reason === reason && why.kind !== "machine";
  });
  const refuse = (property: string, reason: string, steps = replaced) => {
    const examples = steps.map((step) => `${step.name} (${step.reason})`);
    throw new InputError([{ property, reason: `${reason}: ${abridged(examples, 3)}` }]);
  };

  if (!spec.rollout.allowReplace && replaced.length > 0 && plan.missing > 0) {
    refuse("rollout.allowReplace", "is false, but this change would replace machines");
  }
  if (wanted.inPlace) {
    const retemplated = replaced.filter(({ name }) => pool.roster.get(name)?.entry.revision !== template.revision);
    if (retemplated.length > 0) {
      const reason =
        'inPlace changes only the version; use "replace" for a change to machine, join, kubelet or trigger';
      refuse("rollout.strategy", reason, retemplated);
    }
    const upgrades = plan.intents.filter(({ action }) => action === "upgrade");
    if (upgrades.length > 0 && spec.version.split(".").length < 3) {
      refuse("version", "an upgrade in place needs the patch number, as in 1.34.3", upgrades);
    }
  }
  if (wanted.surge === 0 && wanted.unavailable === 0 && replaced.length > 0 && plan.missing > plan.create) {
    refuse("rollout.maxUnavailable", "is 0 and the provider has no spare machine, so these cannot be replaced");
  }
}

/** Refuses `inPlace` where the image owns the kubelet. */
export function checkInPlace({ spec, template }: Pick<Pool, "spec" | "template">): void {
  if (spec.rollout.strategy !== "inPlace") return;
  if (template.traits.inPlace === false || !template.join || template.join.eks) {
    const reason = 'inPlace cannot be used, since these machines get their kubelet from a managed image; use "replace"';
    throw new InputError([{ property: "rollout.strategy", reason }]);
  }
}
