import type * as k8s from "@kubernetes/client-node";
import type { KubeApi } from "../kube/api.js";
import { Events, type KubeObject, nameOf, Pods, timeOf, uidOf } from "../kube/kinds.js";
import { locate, type Located, readLive, titleOf } from "./manifest.js";

export interface Unready {
  object: KubeObject;
  /** How far it is, such as "1 of 3 pods ready". */
  state: string;
  /** Whether it wants pods, and not one of them is ready. */
  isDown: boolean;
}

type Verdict = Omit<Unready, "object"> | undefined;

/** `mayStayOld` is for kinds whose update strategy can keep old pods on purpose. */
function replicas(wanted = 1, ready = 0, updated = 0, all = 0, mayStayOld = true): Verdict {
  if (ready >= wanted && updated >= wanted && all <= wanted) return undefined;
  // Old pods that are still ready say nothing about the new ones.
  const newAndReady = Math.max(Math.min(ready - (all - updated), updated), 0);
  return {
    state: `${newAndReady} of ${wanted} pods are up to date and ready`,
    isDown: wanted > 0 && (mayStayOld ? ready : newAndReady) === 0,
  };
}

const waiting = (state: string) => ({ state, isDown: false });

const judges = {
  Deployment: ({ spec, status }: k8s.V1Deployment) =>
    spec?.paused
      ? undefined
      : replicas(spec?.replicas, status?.readyReplicas, status?.updatedReplicas, status?.replicas, false),
  StatefulSet: ({ spec, status }: k8s.V1StatefulSet) =>
    replicas(spec?.replicas, status?.readyReplicas, status?.updatedReplicas, status?.replicas),
  DaemonSet: ({ status }: k8s.V1DaemonSet) =>
    replicas(
      status?.desiredNumberScheduled,
      status?.numberReady,
      status?.updatedNumberScheduled,
      status?.currentNumberScheduled,
    ),
  Job({ status }: k8s.V1Job) {
    const holds = (type: string) => status?.conditions?.find((entry) => entry.type === type && entry.status === "True");
    const failure = holds("Failed") ?? holds("FailureTarget");
    return holds("Complete") ? undefined : waiting(failure ? `failed: ${failure.message}` : "has not finished");
  },
  Pod: (pod: k8s.V1Pod) => (isSettled(pod) ? undefined : waiting("is not ready")),
  PersistentVolumeClaim: ({ status }: k8s.V1PersistentVolumeClaim) =>
    status?.phase === "Bound" ? undefined : waiting("has no volume"),
  Service: ({ spec, status }: k8s.V1Service) =>
    spec?.type === "LoadBalancer" && !spec.externalIPs?.length && !status?.loadBalancer?.ingress?.length
      ? waiting("has no load balancer")
      : undefined,
};

const judgeOf = ({ kind, apiVersion = "" }: KubeObject) =>
  /^((apps|batch)\/)?v1$/.test(apiVersion)
    ? (judges as Record<string, (object: never) => Verdict>)[kind ?? ""]
    : undefined;

export function locateWorkloads(api: KubeApi, objects: KubeObject[], namespace: string): Promise<Located[]> {
  return locate(api, objects.filter(judgeOf), namespace);
}

export async function findUnready(api: KubeApi, workloads: Located[]): Promise<Unready[]> {
  return (await readLive(api, workloads)).flatMap(({ object }) => {
    const verdict = judgeOf(object)?.(object as never);
    return verdict ? [{ object, ...verdict }] : [];
  });
}

/** One line: the workload, how far it is, and what its newest troubled pod or its events give as the cause. */
export async function explainUnready(api: KubeApi, { object, state }: Unready): Promise<string> {
  const pod = (await podsOf(api, object))
    .filter((entry) => !isSettled(entry) && !entry.metadata?.deletionTimestamp)
    .sort((a, b) => (timeOf(b.metadata?.creationTimestamp) ?? 0) - (timeOf(a.metadata?.creationTimestamp) ?? 0))[0];
  const cause = pod
    ? `pod ${nameOf(pod)}: ${troubleOf(pod) ?? (await lastWarning(api, pod)) ?? `${pod.status?.phase}, not ready`}`
    : ((object as k8s.V1Deployment).status?.conditions?.find(({ type }) => type === "ReplicaFailure")?.message ??
      (await lastWarning(api, object)));
  return `${titleOf(object)}: ${state}${cause ? `; ${cause}` : ""}`;
}

function isSettled({ status }: k8s.V1Pod): boolean {
  const isReady = status?.conditions?.some((entry) => entry.type === "Ready" && entry.status === "True");
  return status?.phase === "Succeeded" || isReady === true;
}

async function podsOf(api: KubeApi, object: KubeObject): Promise<k8s.V1Pod[]> {
  if (object.kind === "Pod") return [object];
  const labels = Object.entries((object as k8s.V1Deployment).spec?.selector?.matchLabels ?? {});
  if (labels.length === 0) return [];
  const labelSelector = labels.map(([key, value]) => `${key}=${value}`).join(",");
  return (await api.list(Pods, { namespace: object.metadata?.namespace, labelSelector })).items;
}

// A container's own last words are left out, since they may hold anything.
function troubleOf({ status }: k8s.V1Pod): string | undefined {
  for (const { name, state, lastState } of [
    ...(status?.initContainerStatuses ?? []),
    ...(status?.containerStatuses ?? []),
  ]) {
    const ended = state?.terminated ?? (state?.running ? undefined : lastState?.terminated);
    if (ended?.exitCode)
      return `container ${name} exited with status ${ended.exitCode} (${state?.waiting?.reason ?? ended.reason})`;
    if (state?.waiting?.message) return `container ${name}: ${state.waiting.reason}: ${state.waiting.message}`;
  }
  const unscheduled = status?.conditions?.find((entry) => entry.type === "PodScheduled" && entry.status === "False");
  return unscheduled && `${unscheduled.reason}: ${unscheduled.message}`;
}

async function lastWarning(api: KubeApi, object: KubeObject): Promise<string | undefined> {
  const fieldSelector = `involvedObject.uid=${uidOf(object)}`;
  const { items } = await api.list(Events, { namespace: object.metadata?.namespace, fieldSelector });
  // A claim that nothing can bind is reported as a normal event.
  const event = items.findLast(({ type }) => type === "Warning" || object.kind === "PersistentVolumeClaim");
  return event && `${event.reason}: ${event.message}`;
}
