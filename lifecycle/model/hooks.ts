import type { V1Node } from "@kubernetes/client-node";
import type { Health, HealthCheck, MachineInfo } from "../../providers/contract.js";

export interface HookEvent {
  machine: MachineInfo;
  node: V1Node;
  signal: AbortSignal;
}

/** A hook that rejects halts the rollout. A run that was interrupted may call it again for the same machine. */
export type MachineHook = (event: HookEvent) => Promise<void>;

/** `next` is the provider's check, which in turn wraps the default one. */
export type HealthHook = (check: HealthCheck, next: () => Promise<Health>) => Promise<Health>;

export interface Hooks {
  onHealthCheck?: HealthHook;
  afterJoin?: MachineHook;
  beforeDrain?: MachineHook;
  afterDrain?: MachineHook;
}

const TIMESTAMP_KEYS = /^(creationTimestamp|deletionTimestamp|lastHeartbeatTime|lastTransitionTime|timeAdded)$/;

/** A copy for hooks and providers, with the `Date`s that the type promises. */
export function nodeForHook(node: V1Node): V1Node {
  // Only some of them are kept, and a hook that wrote those back would erase the rest.
  const metadata = { ...node.metadata, managedFields: undefined };
  return JSON.parse(JSON.stringify({ ...node, metadata }), (key, value: unknown) =>
    typeof value === "string" && TIMESTAMP_KEYS.test(key) ? new Date(value) : value,
  ) as V1Node;
}
