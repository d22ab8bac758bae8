import type * as k8s from "@kubernetes/client-node";

/** Timestamps arrive as text although the client's types say `Date`, so read them with `timeOf`. */
export interface KubeObject {
  apiVersion?: string;
  kind?: string;
  metadata?: k8s.V1ObjectMeta;
}

export interface Kind<T extends KubeObject = KubeObject> {
  apiVersion: string;
  kind: string;
  plural: string;
  /** Never set: it carries the object's type. */
  objectType?: T;
}

export interface Ref {
  name: string;
  namespace?: string;
}

export function defineKind<T extends KubeObject>(apiVersion: string, kind: string): Kind<T> {
  return { apiVersion, kind, plural: `${kind.toLowerCase().replace(/([^aeiou])y$/, "$1ie")}s` };
}

export const SYSTEM_NAMESPACE = "kube-system";

export const Nodes = defineKind<k8s.V1Node>("v1", "Node");
export const Pods = defineKind<k8s.V1Pod>("v1", "Pod");
export const Namespaces = defineKind<k8s.V1Namespace>("v1", "Namespace");
export const Services = defineKind<k8s.V1Service>("v1", "Service");
export const Secrets = defineKind<k8s.V1Secret>("v1", "Secret");
export const ConfigMaps = defineKind<k8s.V1ConfigMap>("v1", "ConfigMap");
export const Events = defineKind<k8s.CoreV1Event>("v1", "Event");
export const VolumeClaims = defineKind<k8s.V1PersistentVolumeClaim>("v1", "PersistentVolumeClaim");
export const Volumes = defineKind<k8s.V1PersistentVolume>("v1", "PersistentVolume");
export const Budgets = defineKind<k8s.V1PodDisruptionBudget>("policy/v1", "PodDisruptionBudget");
export const DaemonSets = defineKind<k8s.V1DaemonSet>("apps/v1", "DaemonSet");
export const Deployments = defineKind<k8s.V1Deployment>("apps/v1", "Deployment");
export const StatefulSets = defineKind<k8s.V1StatefulSet>("apps/v1", "StatefulSet");
export const Jobs = defineKind<k8s.V1Job>("batch/v1", "Job");
export const ReplicaSets = defineKind<k8s.V1ReplicaSet>("apps/v1", "ReplicaSet");
export const NetworkPolicies = defineKind<k8s.V1NetworkPolicy>("networking.k8s.io/v1", "NetworkPolicy");
export const Leases = defineKind<k8s.V1Lease>("coordination.k8s.io/v1", "Lease");
export const VolumeAttachments = defineKind<k8s.V1VolumeAttachment>("storage.k8s.io/v1", "VolumeAttachment");
export const ClusterRoleBindings = defineKind<k8s.V1ClusterRoleBinding>(
  "rbac.authorization.k8s.io/v1",
  "ClusterRoleBinding",
);

export const nameOf = (object: KubeObject): string => object.metadata?.name ?? "";
export const uidOf = (object: KubeObject): string => object.metadata?.uid ?? "";
export const refOf = (object: KubeObject): Ref => ({ name: nameOf(object), namespace: object.metadata?.namespace });

/** `namespace/name`, or the name alone for an object outside namespaces. */
export function keyOf(object: KubeObject): string {
  return object.metadata?.namespace ? `${object.metadata.namespace}/${nameOf(object)}` : nameOf(object);
}

export function timeOf(timestamp: Date | string | undefined): number | undefined {
  return timestamp ? new Date(timestamp).getTime() : undefined;
}

export const createdAt = ({ metadata }: KubeObject): number => timeOf(metadata?.creationTimestamp) ?? 0;
