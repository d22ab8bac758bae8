import type { V1Node } from "@kubernetes/client-node";
import { comparableVersion } from "../support/versions.js";
import { timeOf } from "./kinds.js";

export function conditionOf(node: V1Node | undefined, type: string) {
  return node?.status?.conditions?.find((condition) => condition.type === type);
}

export function isReady(node: V1Node | undefined): boolean {
  return conditionOf(node, "Ready")?.status === "True";
}

/** Its kubelet has stopped posting status, so it will not confirm that a pod has terminated. */
export function isUnreachable(node: V1Node | undefined): boolean {
  return conditionOf(node, "Ready")?.status === "Unknown";
}

/** Kubernetes turns `Ready` to Unknown within a minute of a kubelet's last heartbeat. */
export function isReporting(node: V1Node | undefined): boolean {
  return ["True", "False"].includes(conditionOf(node, "Ready")?.status ?? "");
}

/** When its `Ready` condition last changed. */
export function readinessChangedAt(node: V1Node | undefined): number | undefined {
  return timeOf(conditionOf(node, "Ready")?.lastTransitionTime);
}

export function describeReadiness(node: V1Node | undefined): string {
  const ready = conditionOf(node, "Ready");
  return `Ready is ${ready?.status ?? "not reported"}${ready?.message ? ` (${ready.message})` : ""}`;
}

export function hasTaint(node: V1Node | undefined, key: string): boolean {
  return node?.spec?.taints?.some((taint) => taint.key === key) ?? false;
}

/** To compare it with a version, pass that as `wanted`. */
export function versionOf(node: V1Node | undefined, wanted?: string): string | undefined {
  const reported = node?.status?.nodeInfo?.kubeletVersion;
  return reported ? comparableVersion(reported, wanted) : undefined;
}
