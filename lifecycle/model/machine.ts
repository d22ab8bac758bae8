import type { V1Node } from "@kubernetes/client-node";
import type { Health, MachineInfo } from "../../providers/contract.js";
import { isReady, isReporting } from "../health/conditions.js";
import { isCordonedByOthers, type Marks, withHiddenLabels } from "./nodeState.js";
import type { Action } from "../plan/types.js";
import type { MachineRecord } from "../state/record.js";
import type { ProviderConfig } from "../state/providerConfigs.js";

/** How long after a create a provider's list may still leave the machine out. */
export const LIST_LAG_MS = 30_000;

/** One machine of a pool: what the record, the provider and the cluster each know of it. */
export interface TrackedMachine {
  name: string;
  entry: MachineRecord;
  /** The settings through which it is reached. */
  source: ProviderConfig;
  /** What the provider last said of it. */
  info?: MachineInfo;
  /** Further machines under the same name, which a fallback to another zone can leave. */
  duplicates?: MachineInfo[];
  /** Whether the latest list had it. */
  listed: boolean;
  /** Whether only older settings reach it, as after a move to another region. */
  moved?: boolean;
  node?: V1Node;
  /** Whether its Node was deleted while this run watched. */
  lostNode?: boolean;
  health: Health;
  /** What this run wants on its Node. */
  marks: Marks;
  /** The latest write to its Node. Each waits for the one before. */
  nodeWrite?: Promise<unknown>;
  busy?: Action;
  /** What is being done to it, for the progress line. */
  status?: string;
  /** Whether this run began it, or upgraded it in place. */
  fresh?: boolean;
  /** Where the drain of the step under way stands. */
  drain?: "evicting" | "done" | "calledOff";
  /** Whether the provider has confirmed its deletion. */
  terminated?: boolean;
}

export function trackMachine(name: string, entry: MachineRecord, source: ProviderConfig): TrackedMachine {
  return { name, entry, source, listed: false, health: { status: "unknown" }, marks: {} };
}

export function infoOf(owner: string, { name, entry, info }: TrackedMachine): MachineInfo {
  return (
    info ?? {
      name,
      owner,
      revision: entry.revision,
      placement: entry.placement,
      providerId: entry.providerId,
      state: "unknown",
    }
  );
}

/** Whether a list that leaves the machine out may just be late. */
export function mayBeUnlistedYet({ entry, listed }: TrackedMachine, now: number): boolean {
  return !listed && !entry.listed && now < entry.requestedAt + LIST_LAG_MS;
}

/** A kubelet that still reports, Ready or not, overrules a provider that says its machine is gone. */
export function isGone(member: TrackedMachine, now: number): boolean {
  if (isReporting(member.node)) return false;
  return member.listed ? member.info?.state === "deleting" : !mayBeUnlistedYet(member, now);
}

/** Its Node, or the name that the Node had. */
export function hostOf({ node, entry, name, listed, fresh, lostNode }: TrackedMachine): V1Node | string | undefined {
  if (node) return withHiddenLabels(node);
  const mayHaveHadOne = entry.phase === "starting" ? listed && (!fresh || lostNode) : entry.phase === "serving";
  return mayHaveHadOne ? (entry.nodeName ?? name) : undefined;
}

export function isUnlistedButReporting(member: TrackedMachine): boolean {
  return !member.listed && !member.busy && member.entry.phase !== "deleting" && isReporting(member.node);
}

export function hasAnnotation(node: V1Node | undefined, key: "muster/replace" | "muster/maintenance"): boolean {
  return node?.metadata?.annotations?.[key]?.toLowerCase() === "true";
}

/** Why a person's work on the machine keeps repair off it. `maintenance` keeps rollouts off it too. */
export function whyHandsOff({ node }: TrackedMachine): "maintenance" | "cordoned" | undefined {
  if (hasAnnotation(node, "muster/maintenance")) return "maintenance";
  return !isReady(node) && isCordonedByOthers(node) ? "cordoned" : undefined;
}
