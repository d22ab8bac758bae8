// A pool's target is the template last applied, and its stable template the last one that reached every machine.
import { versionOf } from "../../kube/nodes.js";
import { isAtVersion } from "../../support/versions.js";
import type { PoolConfig } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import type { ProviderConfig, StoredTemplate } from "../model/providerConfig.js";
import type { Template } from "../model/template.js";

interface Templates {
  config: PoolConfig;
  state: {
    template: Template;
    current: ProviderConfig;
    record: { data: { failedCanary?: string } };
    machines: { serving(): TrackedMachine[] };
  };
}

export function targetOf({ config: { spec }, state: { template, current } }: Templates): StoredTemplate {
  const { version, join, kubelet, rollout } = spec;
  return { version, join, kubelet, trigger: rollout.trigger, revision: template.revision, source: current.id };
}

export const templateName = ({ revision, version }: StoredTemplate): string => `${revision}@${version}`;

export function isBuiltFrom({ stored, observed }: TrackedMachine, { revision, version }: StoredTemplate): boolean {
  const reported = versionOf(observed.node, version);
  return stored.revision === revision && (reported === undefined || isAtVersion(reported, version));
}

/** A state without a stored stable template has one only if every machine is at its target. */
export function stableOf({ config: { providerStore, previous }, state }: Templates): StoredTemplate | undefined {
  if (providerStore.stable || !previous) return providerStore.stable;
  const serving = state.machines.serving();
  return serving.length > 0 && serving.every((machine) => isBuiltFrom(machine, previous)) ? previous : undefined;
}

function hasCanaryPassed(pool: Templates): boolean {
  const target = targetOf(pool);
  const { record, machines } = pool.state;
  if (record.data.failedCanary === templateName(target)) return false;
  return machines
    .serving()
    .some((machine) => isBuiltFrom(machine, target) && !!machine.observed.node && !machine.stored.unproven);
}

/** Whether the only template that can be built is one that may have failed its canary. */
export function lacksProvenTemplate(pool: Templates): boolean {
  const target = targetOf(pool);
  const hasOthers = pool.state.machines.serving().some((machine) => !isBuiltFrom(machine, target));
  return hasOthers && !hasCanaryPassed(pool) && !stableOf(pool);
}

/** The repair that builds from the stable template, while the target has not passed its canary. */
export function stableConfig(pool: Templates): PoolConfig | undefined {
  const { config } = pool;
  const stable = stableOf(pool);
  const settings = stable && config.providerStore.settings[stable.source];
  const target = targetOf(pool);
  if (!stable || !settings || hasCanaryPassed(pool)) return undefined;
  if (templateName(stable) === templateName(target) && stable.source === target.source) return undefined;
  const { version, join, kubelet, trigger } = stable;
  const spec = { ...config.spec, version, join, kubelet, rollout: { ...config.spec.rollout, trigger } };
  return { ...config, purpose: "repair", buildsStable: true, spec, settings };
}
