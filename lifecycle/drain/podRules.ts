import type { V1OwnerReference, V1Pod } from "@kubernetes/client-node";
import { timeOf } from "../kube/kinds.js";

export const DRAIN_RULE = "muster/drain";
/** On a pod that was taken from its ReplicaSet so that its successor starts first. The value is the pool's owner. */
export const DISPLACED = "muster/displaced";

/** What a drain does about a pod. */
export type Verdict =
  { action: "skip" } | { action: "evict"; warning?: string } | { action: "wait" | "refuse"; reason: string };

export interface DrainFacts {
  evictUnmanaged: boolean;
  /** A pod whose deletion is overdue since before this time is not waited for. */
  overdueBefore: number;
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
export const isTerminating = (pod: V1Pod): boolean => !!pod.metadata?.deletionTimestamp;
const isMirror = (pod: V1Pod) => pod.metadata?.annotations?.["kubernetes.io/config.mirror"] !== undefined;
const hasEmptyDir = (pod: V1Pod) => pod.spec?.volumes?.some((volume) => volume.emptyDir);

export function isPodReady(pod: V1Pod): boolean {
  return pod.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
}

export function toleratesCordon(pod: V1Pod): boolean {
  return (pod.spec?.tolerations ?? []).some(
    ({ key, effect }) => (!key || key === "node.kubernetes.io/unschedulable") && (!effect || effect === "NoSchedule"),
  );
}

/** The first rule that applies decides. */
export function judgePod(pod: V1Pod, facts: DrainFacts): Verdict {
  const rule = pod.metadata?.annotations?.[DRAIN_RULE] ?? pod.metadata?.labels?.[DRAIN_RULE];
  const isDaemon = isOwnedBy(pod, "DaemonSet");
  if ((timeOf(pod.metadata?.deletionTimestamp) ?? Infinity) < facts.overdueBefore) return { action: "skip" };
  if ((isDaemon && facts.daemonSetExists(pod)) || isMirror(pod) || rule === "skip") return { action: "skip" };
  if (isTerminating(pod)) return { action: "wait", reason: "it is still terminating" };
  if (isFinished(pod)) return { action: "evict" };
  if (rule === "wait") return { action: "wait", reason: `it has ${DRAIN_RULE}=wait and has not finished` };
  if (isDaemon) return { action: "evict", warning: "its DaemonSet no longer exists" };
  if (!controllerOf(pod) && !pod.metadata?.labels?.[DISPLACED]) {
    if (facts.evictUnmanaged) return { action: "evict", warning: "no controller will start it again" };
    const wayOut = `delete it, annotate it with ${DRAIN_RULE}=skip, or set drain.evictUnmanaged`;
    return { action: "refuse", reason: `it is unmanaged, so no controller would start it again; ${wayOut}` };
  }
  return { action: "evict", warning: hasEmptyDir(pod) ? "its emptyDir data is lost" : undefined };
}

/** Only the fields that a drain reads, since a large cluster's pods would not fit in memory whole. */
export function trimPod({ metadata = {}, spec, status }: V1Pod): V1Pod {
  const { name, namespace, uid, resourceVersion, labels, deletionTimestamp } = metadata;
  const annotations = Object.entries(metadata.annotations ?? {}).filter(
    ([key]) => key.startsWith("muster/") || key === "kubernetes.io/config.mirror",
  );
  const controller = controllerOf({ metadata });
  return {
    metadata: {
      ...{ name, namespace, uid, resourceVersion, labels, deletionTimestamp },
      annotations: annotations.length > 0 ? Object.fromEntries(annotations) : undefined,
      ownerReferences: controller && [controller],
    },
    spec: {
      containers: [],
      nodeName: spec?.nodeName,
      terminationGracePeriodSeconds: spec?.terminationGracePeriodSeconds,
      tolerations: toleratesCordon({ spec }) ? spec?.tolerations : undefined,
      volumes: spec?.volumes?.filter((volume) => volume.emptyDir || volume.persistentVolumeClaim || volume.ephemeral),
    },
    status: {
      phase: status?.phase,
      conditions: isPodReady({ status }) ? [{ type: "Ready", status: "True" }] : undefined,
    },
  };
}
