import type { Placement, ProviderTraits } from "../../providers/contract.js";
import { digest } from "../../support/identifiers.js";
import { hashedInputs, type JoinSettings, k3sJoinOf } from "./joinSettings.js";
import { type MachineSettings, providerKeyOf } from "./providerConfig.js";
import type { PoolSpec } from "./spec.js";

/** What new machines are made from. */
export interface Template {
  revision: string;
  traits: ProviderTraits;
  /** Absent where the platform joins its machines. */
  join?: JoinSettings;
}

export function templateOf(spec: PoolSpec, settings: MachineSettings, traits: ProviderTraits): Template {
  const method = traits.defaultJoin ?? "kubelet";
  return {
    revision: revisionOf(spec, settings, traits),
    traits,
    join: method === "managed" ? undefined : (spec.join ?? { [method]: {} }),
  };
}

/** Hashes what needs a new machine. Any change here would replace every machine of every user. */
function revisionOf(spec: PoolSpec, settings: MachineSettings, traits: ProviderTraits): string {
  const provider = providerKeyOf(settings);
  // Moving a custom provider's module must not change the revision.
  const all = provider === "custom" ? (settings.custom as { config?: unknown }).config : settings[provider];
  // As the user wrote them: a provider's default join is left out.
  const { join = {}, kubelet } = hashedInputs(spec);
  const method = Object.entries(join).find(([, settings]) => settings !== undefined)?.[0];
  const trigger = spec.rollout.trigger || undefined;
  return digest({ provider, template: traits.template ?? all, method, join, kubelet, trigger }, 10);
}

export const usesToken = ({ join }: Template): boolean =>
  join !== undefined && !join.eks && !k3sJoinOf(join)?.settings.agentToken;

/** Whether kubelets ask the API server for their certificates. A k3s or RKE2 server issues them itself. */
export const usesTlsBootstrap = (template: Template): boolean => usesToken(template) && !k3sJoinOf(template.join);

export function describePlacement({ size, zone, spot }: Placement = {}): string {
  return [spot && "spot", size, zone && `in ${zone}`].filter(Boolean).join(" ") || "the default placement";
}

/** A field that either side leaves out matches anything. */
export function isOnPlacements(placement: Placement, wanted: Placement[]): boolean {
  return wanted.some((candidate) =>
    (["zone", "size", "spot"] as const).every(
      (field) =>
        candidate[field] === undefined || placement[field] === undefined || candidate[field] === placement[field],
    ),
  );
}
