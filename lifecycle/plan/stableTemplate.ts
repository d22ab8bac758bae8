// A pool's target is the template last applied, and its stable template the last one that reached every machine.
import { versionOf } from "../../kube/nodes.js";
import { isAtVersion } from "../../support/versions.js";
import type { PoolConfig } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import { lacksPatch, patchId } from "../model/patch.js";
import type { ProviderConfig, StoredTemplate } from "../model/providerConfig.js";
import type { Template } from "../model/template.js";

interface Templates {
  config: PoolConfig;
  state: {
    template: Template;
    current: ProviderConfig;
    record: { data: { passedCanary?: string; failedCanary?: string; rolledOut?: string } };
    machines: { all(): TrackedMachine[]; serving(): TrackedMachine[] };
  };
}

export function targetOf({ config: { spec }, state: { template, current } }: Templates): StoredTemplate {
  const { version, join, kubelet, patch, rollout } = spec;
  return { version, join, kubelet, patch, trigger: rollout.trigger, revision: template.revision, source: current.id };
}

export const templateName = ({ revision, version, patch }: StoredTemplate): string =>
  `${revision}@${version}${patch ? `@${patchId(patch)}` : ""}`;

/** Whether the template of this name, if there is one, has this revision at any version. */
export const hasRevision = (name: string | undefined, revision: string): boolean => !!name?.startsWith(`${revision}@`);

/** A template's name with its settings, in which a change of size or zone shows. */
export const rolloutName = (template: StoredTemplate): string => `${templateName(template)}@${template.source}`;

export function isBuiltFrom(
  { stored, observed }: TrackedMachine,
  { revision, version, patch }: StoredTemplate,
): boolean {
  if (lacksPatch(observed.node, patch)) return false;
  const reported = versionOf(observed.node, version);
  return stored.revision === revision && (reported === undefined || isAtVersion(reported, version));
}

/** A state without a stored stable template has one only if every machine is at its target. */
export function stableOf({ config: { providerStore, previous }, state }: Templates): StoredTemplate | undefined {
  if (previous && state.record.data.rolledOut === rolloutName(previous)) return previous;
  if (providerStore.stable || !previous) return providerStore.stable;
  const serving = state.machines.serving();
  return serving.length > 0 && serving.every((machine) => isBuiltFrom(machine, previous)) ? previous : undefined;
}

function hasCanaryPassed(pool: Templates): boolean {
  const target = targetOf(pool);
  const { record, machines } = pool.state;
  if (record.data.failedCanary === templateName(target)) return false;
  const isRecorded = record.data.passedCanary === templateName(target);
  const built = machines.serving().filter((machine) => isBuiltFrom(machine, target));
  // A repair may have deleted the last machine that showed it, and then been interrupted.
  const isReplacement = ({ stored }: TrackedMachine) =>
    stored.phase === "starting" && stored.revision === target.revision && stored.version === target.version;
  if (built.length === 0) return isRecorded && machines.all().some(isReplacement);
  // Without its Node, a machine does not show its version.
  const isKnown = ({ observed }: TrackedMachine) => !!observed.node || isRecorded;
  const hasPassed = ({ stored }: TrackedMachine) => !stored.unproven && !stored.baseline;
  return built.some((machine) => isKnown(machine) && hasPassed(machine));
}

export const UNPROVEN = "the template last applied has not passed its canary; run pulumi up";

/** Whether the only template that can be built is one that may have failed its canary. */
export function lacksProvenTemplate(pool: Templates): boolean {
  const target = targetOf(pool);
  const hasOthers = pool.state.machines.serving().some((machine) => !isBuiltFrom(machine, target));
  return hasOthers && !hasCanaryPassed(pool) && !stableOf(pool);
}

export function isTargetStable(pool: Templates): boolean {
  const stable = stableOf(pool);
  return !!stable && rolloutName(stable) === rolloutName(targetOf(pool));
}

function withStableTemplate(pool: Templates): PoolConfig | undefined {
  const { config } = pool;
  const stable = stableOf(pool);
  const settings = stable && config.providerStore.settings[stable.source];
  if (!stable || !settings || isTargetStable(pool)) return undefined;
  const { version, join, kubelet, patch, trigger } = stable;
  const spec = { ...config.spec, version, join, kubelet, patch, rollout: { ...config.spec.rollout, trigger } };
  return { ...config, buildsStable: true, spec, settings };
}

/** The repair that builds from the stable template, while the target has not passed its canary. */
export function stableConfig(pool: Templates): PoolConfig | undefined {
  const config = hasCanaryPassed(pool) ? undefined : withStableTemplate(pool);
  return config && { ...config, purpose: "repair" };
}

/** The update that replaces the staged machines, and no others. */
export function rollbackConfig(pool: Templates): PoolConfig | undefined {
  const config = withStableTemplate(pool);
  if (!config) return undefined;
  const rollout = { ...config.spec.rollout, checks: undefined, soak: 0, holdBack: 0 };
  return { ...config, rollsBack: true, spec: { ...config.spec, rollout } };
}
