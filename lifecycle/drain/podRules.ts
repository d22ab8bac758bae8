import type { V1OwnerReference, V1Pod } from "@kubernetes/client-node";
import { timeOf } from "../../kube/kinds.js";
import { HOSTNAME_LABEL, requiredAffinity, tolerates } from "../../kube/scheduling.js";
import { CORDON_TAINT } from "../model/taints.js";

export const DRAIN_RULE = "muster/drain";
export const DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt";
export const TEMPLATE_HASH = "pod-template-hash";
export const MIRROR = "kubernetes.io/config.mirror";
/** On a pod that was taken from its ReplicaSet so that its successor starts first. The value is the pool's owner. */
export const DISPLACED = "muster/displaced";

/** What a drain does about a pod. */
export type Verdict =
  { action: "skip" } | { action: "evict"; warning?: string } | { action: "wait" | "refuse"; reason: string };

export interface DrainFacts {
  evictUnmanaged: boolean;
  /** A pod whose deletion is overdue since before this time is not waited for. */
  overdueBefore: number;
  /** The same for a pod whose containers have stopped. */
  finishedOverdueBefore: number;
  daemonSetExists(pod: V1Pod): boolean;
}

export function controllerOf(object: Pick<V1Pod, "metadata">): V1OwnerReference | undefined {
  return object.metadata?.ownerReferences?.find((reference) => reference.controller);
}

export function isOwnedBy(object: Pick<V1Pod, "metadata">, kind: string): boolean {
  const controller = controllerOf(object);
  return controller?.kind === kind && controller.apiVersion === "apps/v1";
}

export const isFinished = (pod: V1Pod): boolean => ["Succeeded", "Failed"].includes(pod.status?.phase ?? "");
export const runsToCompletion = (pod: V1Pod): boolean => (pod.spec?.restartPolicy ?? "Always") !== "Always";
/** A pod that should run for ever is `Succeeded` too, if its kubelet stops it and it exits with 0. */
export const hasFailed = (pod: V1Pod): boolean =>
  isFinished(pod) && (pod.status?.phase === "Failed" || !runsToCompletion(pod));
export const isTerminating = (pod: V1Pod): boolean => !!pod.metadata?.deletionTimestamp;
export const isActive = (pod: V1Pod): boolean => !isTerminating(pod) && !isFinished(pod);
export const isDisplaced = (pod: V1Pod): boolean => !!pod.metadata?.labels?.[DISPLACED];
export const isMirror = (pod: V1Pod): boolean => pod.metadata?.annotations?.[MIRROR] !== undefined;
/** Operators such as OpenKruise and Datadog's have DaemonSets of their own. */
export const isDaemon = (pod: V1Pod): boolean => controllerOf(pod)?.kind.includes("DaemonSet") ?? false;
/** It belongs to its Node, so no drain moves it. */
export const isPerNode = (pod: V1Pod): boolean => isDaemon(pod) || isMirror(pod);

export const hasClaim = (pod: V1Pod): boolean => !!pod.spec?.volumes?.some((volume) => volume.persistentVolumeClaim);

/** The kinds of volume whose data stays behind when the pod leaves its machine. */
export function scratchVolumes(pod: V1Pod): string[] {
  return (["emptyDir", "hostPath"] as const).filter((kind) => pod.spec?.volumes?.some((volume) => volume[kind]));
}

export function isPodReady(pod: V1Pod): boolean {
  return pod.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
}

export const isUp = (pod: V1Pod): boolean => isActive(pod) && isPodReady(pod);

export function toleratesCordon(pod: V1Pod): boolean {
  return pod.spec?.tolerations?.some((toleration) => tolerates(toleration, CORDON_TAINT)) ?? false;
}

/** Whether its own node selector or affinity lets it run on one named Node only. */
export function isPinned({ spec }: V1Pod): boolean {
  const naming = [HOSTNAME_LABEL, "muster/machine", "metadata.name"];
  const names = requiredAffinity(spec)?.nodeSelectorTerms.map(
    ({ matchExpressions = [], matchFields = [] }) =>
      [...matchExpressions, ...matchFields].find(({ key, operator }) => operator === "In" && naming.includes(key))
        ?.values,
  );
  const byAffinity = !!names && names.every(Boolean) && new Set(names.flat()).size === 1;
  return byAffinity || naming.some((key) => spec?.nodeSelector?.[key] !== undefined);
}

/** A displaced pod that has just been handed back. */
export function awaitsAdoption(pod: V1Pod): boolean {
  const { labels, ownerReferences = [] } = pod.metadata ?? {};
  return !controllerOf(pod) && !!labels?.[TEMPLATE_HASH] && ownerReferences.some(({ kind }) => kind === "ReplicaSet");
}

export const ruleOf = ({ metadata }: V1Pod): string | undefined =>
  metadata?.annotations?.[DRAIN_RULE] ?? metadata?.labels?.[DRAIN_RULE];

/** How long a terminating pod is still waited for. */
export function overdueIn(pod: V1Pod, facts: DrainFacts): number {
  const limit = isFinished(pod) ? facts.finishedOverdueBefore : facts.overdueBefore;
  return (timeOf(pod.metadata?.deletionTimestamp) ?? Infinity) - limit;
}

/** The first rule that applies decides. */
export function judgePod(pod: V1Pod, facts: DrainFacts): Verdict {
  const rule = ruleOf(pod);
  const doNotDisrupt = pod.metadata?.annotations?.[DO_NOT_DISRUPT] ?? "false";
  if (overdueIn(pod, facts) < 0) return { action: "skip" };
  if ((isDaemon(pod) && facts.daemonSetExists(pod)) || isMirror(pod) || rule === "skip") return { action: "skip" };
  if (isTerminating(pod)) return { action: "wait", reason: "it is still terminating" };
  if (isFinished(pod)) return { action: "evict" };
  if (rule === "wait") return { action: "wait", reason: `it has ${DRAIN_RULE}=wait and has not finished` };
  if (!rule && doNotDisrupt !== "false")
    return { action: "wait", reason: `it has ${DO_NOT_DISRUPT} and has not finished` };
  if (isDaemon(pod)) return { action: "evict", warning: "its DaemonSet no longer exists" };
  if (awaitsAdoption(pod)) return { action: "wait", reason: "its ReplicaSet has not adopted it yet" };
  if (!controllerOf(pod) && !isDisplaced(pod)) {
    if (facts.evictUnmanaged) return { action: "evict", warning: "no controller will start it again" };
    const wayOut = `delete it, annotate it with ${DRAIN_RULE}=skip, or set drain.evictUnmanaged`;
    return { action: "refuse", reason: `it is unmanaged, so no controller would start it again; ${wayOut}` };
  }
  const lost = scratchVolumes(pod).join(" and ");
  return { action: "evict", warning: lost ? `its ${lost} data is lost` : undefined };
}
