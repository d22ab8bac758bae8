import { InputError } from "../../inputs/parse.js";
import type { MachineProvider, ProviderTraits } from "../../providers/contract.js";
import type { Clock } from "../../support/clock.js";
import { hashedInputs, type JoinSettings } from "./joinSettings.js";
import { messageOf } from "../../support/log.js";
import { callProvider, READ_TIMEOUT_MS } from "./providerCall.js";
import { revisionOf } from "./revision.js";
import type { MachineSettings } from "../state/providerConfigs.js";
import type { PoolSpec } from "./spec.js";

/** What new machines are made from. */
export interface Template {
  revision: string;
  traits: ProviderTraits;
  /** Absent where the platform joins its machines. */
  join?: JoinSettings;
}

export function providerKeyOf(settings: MachineSettings): string {
  return Object.keys(settings).find((key) => settings[key] !== undefined) ?? "";
}

export async function describeProvider(
  scope: { clock: Clock; signal: AbortSignal },
  { provider, settings }: { provider: MachineProvider; settings: MachineSettings },
): Promise<ProviderTraits> {
  try {
    return (await callProvider(scope, READ_TIMEOUT_MS, async (signal) => provider.describe?.(signal))) ?? {};
  } catch (error) {
    if (error instanceof InputError || scope.signal.aborted) throw error;
    throw new InputError([{ property: `machine.${providerKeyOf(settings)}`, reason: messageOf(error) }]);
  }
}

export function templateOf(spec: PoolSpec, settings: MachineSettings, traits: ProviderTraits): Template {
  const provider = providerKeyOf(settings);
  // Where a custom module lies is no part of a machine.
  const all = provider === "custom" ? (settings.custom as { config?: unknown }).config : settings[provider];
  const { join, rollout } = spec;
  const method = traits.defaultJoin ?? "kubelet";
  return {
    revision: revisionOf({
      provider,
      template: traits.template ?? all,
      ...hashedInputs(spec),
      trigger: rollout.trigger,
    }),
    traits,
    join: method === "managed" ? undefined : (join ?? { [method]: {} }),
  };
}

/** Refuses a spec that this provider cannot serve, whatever machines there are. */
export function checkTemplate({ size, join }: PoolSpec, { traits }: Template): void {
  if (traits.names && size > traits.names.length) {
    throw new InputError([
      { property: "size", reason: `is ${size}, but the provider has only ${traits.names.length} hosts` },
    ]);
  }
  if (traits.defaultJoin === "managed" && join) {
    throw new InputError([{ property: "join", reason: "this provider's platform joins its machines; leave it out" }]);
  }
}
