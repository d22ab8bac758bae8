// A pool's target is the template last applied, and its stable template the last one that reached every machine.
import type { TrackedMachine } from "../model/machine.js";
import type { Pool, PoolRequest } from "../pool/load.js";
import type { StoredTemplate } from "./providerConfigs.js";
import { isAtVersion, versionOf } from "../../support/versions.js";

export function targetOf({ spec, template, current }: Pool): StoredTemplate {
  const { version, join, kubelet, rollout } = spec;
  return { version, join, kubelet, trigger: rollout.trigger, revision: template.revision, source: current.id };
}

export const templateName = ({ revision, version }: StoredTemplate): string => `${revision}@${version}`;

export function isBuiltFrom({ entry, node }: TrackedMachine, { revision, version }: StoredTemplate): boolean {
  const reported = versionOf(node);
  return entry.revision === revision && (reported === undefined || isAtVersion(reported, version));
}

const servingMembers = ({ roster }: Pool) => roster.all().filter(({ entry }) => entry.phase === "serving");

/** A state written before stable templates were stored has one only if every machine is at its target. */
export function stableOf(pool: Pool): StoredTemplate | undefined {
  const { vault, previous } = pool;
  if (vault.stable || !previous) return vault.stable;
  const serving = servingMembers(pool);
  return serving.length > 0 && serving.every((member) => isBuiltFrom(member, previous)) ? previous : undefined;
}

/** Otherwise it was in mid-rollout or under `holdBack`, and the machines that are not at its target are the stable ones. */
export function noteStagedMachines(pool: Pool): void {
  const { previous, record } = pool;
  if (!previous || record.data.rollingOut || stableOf(pool)) return;
  for (const member of servingMembers(pool)) if (isBuiltFrom(member, previous)) member.entry.staged = true;
}

export function hasCanaryPassed(pool: Pool): boolean {
  const target = targetOf(pool);
  if (pool.record.data.failedCanary === templateName(target)) return false;
  return servingMembers(pool).some((member) => isBuiltFrom(member, target) && !!member.node && !member.entry.unproven);
}

/** Whether the only template that can be built is one that may have failed its canary. */
export function lacksProvenTemplate(pool: Pool): boolean {
  const target = targetOf(pool);
  return (
    !hasCanaryPassed(pool) && !stableOf(pool) && servingMembers(pool).some((member) => !isBuiltFrom(member, target))
  );
}

/** The repair that builds from the stable template, while the target has not passed its canary. */
export function stableRequest(request: PoolRequest, pool: Pool): PoolRequest | undefined {
  const stable = stableOf(pool);
  const settings = stable && pool.vault.settings[stable.source];
  const target = targetOf(pool);
  if (!stable || !settings || hasCanaryPassed(pool)) return undefined;
  if (templateName(stable) === templateName(target) && stable.source === target.source) return undefined;
  const { version, join, kubelet, trigger } = stable;
  const spec = { ...request.spec, version, join, kubelet, rollout: { ...request.spec.rollout, trigger } };
  return { ...request, purpose: "repair", buildsStable: true, spec, settings };
}

export function noteRolledOut({ record, roster }: Pool): void {
  Object.assign(record.data, { rollingOut: undefined, failedCanary: undefined });
  for (const { entry } of roster.all()) Object.assign(entry, { staged: undefined, unproven: undefined });
}
