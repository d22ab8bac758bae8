import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../kube/api.js";
import { Deployments, Jobs, ReplicaSets, StatefulSets } from "../kube/kinds.js";
import { hasStatus } from "../kube/transport.js";
import { controllerOf, DISPLACED, isMirror } from "./podRules.js";

/** The controller that replaces a pod. For a ReplicaSet's pod it is the Deployment, since that may be in mid-rollout. */
export interface Controller {
  apiVersion: string;
  kind: string;
  namespace?: string;
  name: string;
}

const REPLICA_SET_OWNERS = [
  { hashLabel: "pod-template-hash", apiVersion: "apps/v1", kind: "Deployment" },
  { hashLabel: "rollouts-pod-template-hash", apiVersion: "argoproj.io/v1alpha1", kind: "Rollout" },
];

export function topControllerOf(pod: V1Pod): Controller | undefined {
  const owner = controllerOf(pod);
  const { namespace, labels = {} } = pod.metadata ?? {};
  if (!owner || isMirror(pod) || labels[DISPLACED]) return undefined;
  for (const { hashLabel, apiVersion, kind } of owner.kind === "ReplicaSet" ? REPLICA_SET_OWNERS : []) {
    const suffix = `-${labels[hashLabel]}`;
    if (owner.name.endsWith(suffix)) return { apiVersion, kind, namespace, name: owner.name.slice(0, -suffix.length) };
  }
  return { apiVersion: owner.apiVersion, kind: owner.kind, namespace, name: owner.name };
}

/** A workload's name in messages and in maps, such as `Deployment shop/web`. */
export const workloadName = ({ kind, namespace, name }: Controller): string => `${kind} ${namespace}/${name}`;

export function workloadOf(pod: V1Pod): string | undefined {
  const controller = topControllerOf(pod);
  return controller && workloadName(controller);
}

/** How many pods a controller wants now. `unknown` is for a kind that Muster cannot interpret. */
export type Replicas = number | "forbidden" | "unknown";

export async function readReplicas(api: KubeApi, { apiVersion, kind, namespace, name }: Controller): Promise<Replicas> {
  const isOurs = (known: { apiVersion: string; kind: string }) =>
    known.apiVersion === apiVersion && known.kind === kind;
  try {
    if (isOurs(Jobs)) {
      const job = await api.get(Jobs, { namespace, name });
      const hasEnded = job?.status?.conditions?.some(({ status }) => status === "True");
      if (!job || hasEnded || job.spec?.suspend) return 0;
      return Math.min(job.spec?.parallelism ?? 1, (job.spec?.completions ?? Infinity) - (job.status?.succeeded ?? 0));
    }
    const scalable = [Deployments, ReplicaSets, StatefulSets].find(isOurs);
    if (!scalable) return "unknown";
    const object = await api.get<{ metadata?: V1Pod["metadata"]; spec?: { replicas?: number } }>(scalable, {
      namespace,
      name,
    });
    return !object || object.metadata?.deletionTimestamp ? 0 : (object.spec?.replicas ?? 1);
  } catch (error) {
    if (hasStatus(error, 403)) return "forbidden";
    throw error;
  }
}
