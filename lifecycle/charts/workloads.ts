// When an object is ready: Helm 3's verdict, and at least one Ready pod.
import type * as k8s from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { type KubeObject, Pods } from "../../kube/kinds.js";
import { locate, type Located, readLive } from "./manifest.js";

export interface Unready {
  object: KubeObject;
  /** How far it is, such as "1 of 3 pods are up to date and ready". */
  state: string;
  /** Whether it wants pods, and not one of them is ready. */
  isDown?: boolean;
  /** Whether waiting longer is of no use. */
  hasFailed?: boolean;
}

type Verdict = Omit<Unready, "object"> | undefined;

/** A count, or a percentage of `total`. */
export function scaled(limit: number | string | undefined, total: number, round: (share: number) => number): number {
  return typeof limit === "string" ? round((parseInt(limit) * total) / 100) : (limit ?? 0);
}

function pods(wanted: number, ready: number, isEnough: boolean, isDown = wanted > 0 && ready === 0): Verdict {
  return isEnough && !isDown ? undefined : { state: `${ready} of ${wanted} pods are up to date and ready`, isDown };
}

/** Old pods that are still ready say nothing about the new ones. */
const newAndReady = (ready = 0, updated = 0, all = 0) => Math.max(Math.min(ready - (all - updated), updated), 0);

function replicaSet({ spec, status }: k8s.V1ReplicaSet): Verdict {
  const ready = status?.readyReplicas ?? 0;
  return pods(spec?.replicas ?? 1, ready, ready >= (status?.replicas ?? 0));
}

const judges = {
  Deployment({ spec, status }: k8s.V1Deployment): Verdict {
    if (spec?.paused) return undefined;
    const wanted = spec?.replicas ?? 1;
    const ready = newAndReady(status?.readyReplicas, status?.updatedReplicas, status?.replicas);
    return pods(
      wanted,
      ready,
      ready >= wanted - scaled(spec?.strategy?.rollingUpdate?.maxUnavailable, wanted, Math.floor),
    );
  },
  StatefulSet({ spec, status }: k8s.V1StatefulSet): Verdict {
    if (spec?.updateStrategy?.type === "OnDelete") return undefined;
    const wanted = spec?.replicas ?? 1;
    const { readyReplicas = 0, updatedReplicas = 0, replicas } = status ?? {};
    const partition = spec?.updateStrategy?.rollingUpdate?.partition ?? 0;
    const isEnough = readyReplicas === wanted && updatedReplicas >= wanted - partition;
    return pods(wanted, newAndReady(readyReplicas, updatedReplicas, replicas), isEnough, wanted > 0 && !readyReplicas);
  },
  DaemonSet({ spec, status }: k8s.V1DaemonSet): Verdict {
    if (spec?.updateStrategy?.type === "OnDelete") return undefined;
    const { desiredNumberScheduled: wanted = 0, updatedNumberScheduled: updated = 0, numberReady = 0 } = status ?? {};
    const spare = scaled(spec?.updateStrategy?.rollingUpdate?.maxUnavailable, wanted, Math.ceil);
    const ready = newAndReady(numberReady, updated, status?.currentNumberScheduled);
    return pods(wanted, ready, updated === wanted && numberReady >= wanted - spare);
  },
  ReplicaSet: replicaSet,
  ReplicationController: replicaSet,
  Job({ spec, status }: k8s.V1Job): Verdict {
    const holds = (type: string) => status?.conditions?.find((entry) => entry.type === type && entry.status === "True");
    const failure = holds("Failed") ?? holds("FailureTarget");
    if (failure) return { state: `failed: ${failure.reason}`, hasFailed: true };
    return holds("Complete") || spec?.suspend || !spec?.completions ? undefined : { state: "has not finished" };
  },
  Pod: (pod: k8s.V1Pod): Verdict => (isSettled(pod) ? undefined : { state: "is not ready" }),
  PersistentVolumeClaim: ({ status }: k8s.V1PersistentVolumeClaim): Verdict =>
    status?.phase === "Bound" ? undefined : { state: "has no volume" },
  Service: ({ spec, status }: k8s.V1Service): Verdict =>
    spec?.type === "LoadBalancer" && !spec.externalIPs?.length && !status?.loadBalancer?.ingress?.length
      ? { state: "has no load balancer" }
      : undefined,
};

const judgeOf = ({ kind, apiVersion = "" }: KubeObject) =>
  /^((apps|batch)\/)?v1$/.test(apiVersion)
    ? (judges as Record<string, (object: never) => Verdict>)[kind ?? ""]
    : undefined;

/** Until its controller has seen a change, a workload's status tells of the revision before. */
export function isObserved({ apiVersion, kind, metadata, status }: KubeObject & { status?: object }): boolean {
  if (apiVersion !== "apps/v1" && kind !== "ReplicationController") return true;
  return status !== undefined && "observedGeneration" in status && status.observedGeneration === metadata?.generation;
}

export function locateWorkloads(api: KubeApi, objects: KubeObject[], namespace: string): Promise<Located[]> {
  return locate(api, objects.filter(judgeOf), namespace);
}

export async function findUnready(api: KubeApi, workloads: Located[]): Promise<Unready[]> {
  return (await readLive(api, workloads)).flatMap(({ live: object }) => {
    const verdict = isObserved(object) ? judgeOf(object)?.(object as never) : { state: "waits for its controller" };
    return verdict ? [{ object, ...verdict }] : [];
  });
}

export function isSettled({ status }: k8s.V1Pod): boolean {
  const isReady = status?.conditions?.some((entry) => entry.type === "Ready" && entry.status === "True");
  return status?.phase === "Succeeded" || isReady === true;
}

export async function podsOf(api: KubeApi, object: KubeObject): Promise<k8s.V1Pod[]> {
  if (object.kind === "Pod") return [object];
  const selector = (object as k8s.V1Deployment).spec?.selector;
  const terms = [
    ...Object.entries(selector?.matchLabels ?? {}).map(([key, value]) => `${key}=${value}`),
    ...(selector?.matchExpressions ?? []).map(({ key, operator, values }) =>
      values?.length
        ? `${key} ${operator.toLowerCase()} (${values.join(",")})`
        : operator === "Exists"
          ? key
          : `!${key}`,
    ),
  ];
  if (terms.length === 0) return [];
  return (await api.list(Pods, { namespace: object.metadata?.namespace, labelSelector: terms.join(",") })).items;
}
