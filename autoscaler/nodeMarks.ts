// What the agent writes on Nodes for the autoscaler's sake.
import type { V1Node } from "@kubernetes/client-node";
import { hasTaint } from "../kube/nodes.js";
import { isMaintained } from "../lifecycle/model/machine.js";

const DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/** Says that `DISABLED` is ours: `maintenance`, or the time until which it lasts. */
const DISABLED_BY_US = "muster/scale-down-disabled";
const TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler";
const UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized";
const RETRY_REMOVAL_MS = 3_600_000;

type NodePatch = { metadata?: object; spec?: object };

/** Why the autoscaler may not have this Node. */
export function whyKept(node: V1Node | undefined): string | undefined {
  if (isMaintained(node)) return "it has muster/maintenance=true";
  const until = node?.metadata?.annotations?.[DISABLED_BY_US] ?? "";
  return Date.parse(until) ? `its last removal was withdrawn. It may be asked for again at ${until}` : undefined;
}

/** A provider id cannot be changed, so a cloud controller that is yet to set one comes first. */
export function providerIdPatch(node: V1Node, providerID: string): NodePatch | undefined {
  return node.spec?.providerID || hasTaint(node, UNINITIALIZED) ? undefined : { spec: { providerID } };
}

/** Keeps the autoscaler from draining a Node that it would then be refused. */
export function protectionPatch(node: V1Node, now: number): NodePatch | undefined {
  const { [DISABLED]: disabled, [DISABLED_BY_US]: ours } = node.metadata?.annotations ?? {};
  if (isMaintained(node)) return disabled === undefined ? { metadata: protection("maintenance") } : undefined;
  return ours === undefined || Date.parse(ours) > now ? undefined : { metadata: protection(null) };
}

/** Puts a Node back into service. The autoscaler takes its taint off only if the call to delete the Node fails. */
export function withdrawalPatch(node: V1Node, now: number): NodePatch | undefined {
  const isProtected = node.metadata?.annotations?.[DISABLED] !== undefined;
  if (isProtected && !hasTaint(node, TO_BE_DELETED)) return undefined;
  return {
    metadata: isProtected ? {} : protection(new Date(now + RETRY_REMOVAL_MS).toISOString()),
    spec: { taints: node.spec?.taints?.filter(({ key }) => key !== TO_BE_DELETED) },
  };
}

const protection = (until: string | null) => ({
  annotations: { [DISABLED]: until && "true", [DISABLED_BY_US]: until },
});
