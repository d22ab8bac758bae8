import type { V1Job, V1JobCondition, V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { defineKind, Jobs, nameOf } from "../../kube/kinds.js";
import { hasStatus, ignoring } from "../../kube/transport.js";
import { controllerOf, isDisplaced, isMirror, TEMPLATE_HASH } from "./podRules.js";

/** The controller that replaces a pod. For a ReplicaSet's pod it is the Deployment or Argo Rollout, since that may be in mid-rollout. */
export interface Controller {
  apiVersion: string;
  kind: string;
  namespace?: string;
  name: string;
}

const DEPLOYMENT = { apiVersion: "apps/v1", kind: "Deployment" };
const ARGO_ROLLOUT = { apiVersion: "argoproj.io/v1alpha1", kind: "Rollout" };

export const templateHashOf = ({ metadata }: V1Pod): string | undefined =>
  metadata?.labels?.[TEMPLATE_HASH] ?? metadata?.labels?.["rollouts-pod-template-hash"];

export const revisionOf = (pod: V1Pod): string | undefined =>
  templateHashOf(pod) ?? pod.metadata?.labels?.["controller-revision-hash"];

/** Muster may not read one, so it asks its ReplicaSets. */
export const isArgoRollout = ({ apiVersion, kind }: Controller): boolean =>
  apiVersion === ARGO_ROLLOUT.apiVersion && kind === ARGO_ROLLOUT.kind;

/** KubeVirt's pod never restarts. A failed one is replaced only after a back-off, of up to five minutes. */
export const isVirtualMachine = (owner: Pick<Controller, "kind"> | undefined): boolean =>
  owner?.kind === "VirtualMachineInstance";

export const replicaSetOf = ({ namespace, name }: Controller, revision: string): Controller => ({
  apiVersion: "apps/v1",
  kind: "ReplicaSet",
  namespace,
  name: `${name}-${revision}`,
});

export function topControllerOf(pod: V1Pod): Controller | undefined {
  const owner = controllerOf(pod);
  const { namespace, labels = {} } = pod.metadata ?? {};
  if (!owner || isMirror(pod) || isDisplaced(pod)) return undefined;
  const suffix = `-${templateHashOf(pod)}`;
  if (owner.kind === "ReplicaSet" && owner.name.endsWith(suffix)) {
    const type = labels[TEMPLATE_HASH] ? DEPLOYMENT : ARGO_ROLLOUT;
    return { ...type, namespace, name: owner.name.slice(0, -suffix.length) };
  }
  return { apiVersion: owner.apiVersion, kind: owner.kind, namespace, name: owner.name };
}

export function hasCustomController(pod: V1Pod): boolean {
  return !["v1", "apps/v1", "batch/v1", undefined].includes(controllerOf(pod)?.apiVersion);
}

/** A workload's name in messages and in maps, such as `Deployment shop/web`. */
export const workloadName = ({ kind, namespace, name }: Controller): string => `${kind} ${namespace}/${name}`;

export function workloadOf(pod: V1Pod): string | undefined {
  const controller = topControllerOf(pod);
  return controller && workloadName(controller);
}

/** A displaced pod is none of its workload's replicas, but it waits for them. */
export function displacedFrom(pod: V1Pod): string | undefined {
  const owner = isDisplaced(pod) ? controllerOf(pod) : undefined;
  return owner && workloadName({ ...owner, namespace: pod.metadata?.namespace });
}

export const ordinalOf = (podName: string): number => Number(/\d+$/.exec(podName)?.[0]);

export const comesBefore = (pod: V1Pod, other: V1Pod): boolean => ordinalOf(nameOf(pod)) < ordinalOf(nameOf(other));

/** How many pods a controller wants now. `unknown` is for a kind that Muster cannot interpret. */
export type Replicas =
  | {
      count: number;
      /** A StatefulSet has no pod from this ordinal up. */
      endOrdinal?: number;
      /** Of a Job: whether it has failed, or is gone, as it may be a moment after that. */
      hasGivenUp?: boolean;
    }
  | "forbidden"
  | "unknown";

/** Where the built-in controllers, and most operators, say how many pods they want. */
type Scalable = Pick<V1Pod, "metadata"> & {
  spec?: {
    replicas?: unknown;
    instances?: unknown;
    pods?: unknown;
    minReadySeconds?: unknown;
    ordinals?: { start?: number };
  };
};

export async function readReplicas(api: KubeApi, { apiVersion, kind, namespace, name }: Controller): Promise<Replicas> {
  const isBuiltIn = apiVersion === "apps/v1";
  try {
    if (apiVersion === Jobs.apiVersion && kind === Jobs.kind) {
      const job = await api.get(Jobs, { namespace, name });
      const isFailure = ({ type, status }: V1JobCondition) => type.startsWith("Fail") && status === "True";
      return { count: podsWanted(job), hasGivenUp: !job || job.status?.conditions?.some(isFailure) };
    }
    const object = await api.get(defineKind<Scalable>(apiVersion, kind), { namespace, name });
    // The plural of another kind is a guess, so its absence proves nothing.
    if (!object) return isBuiltIn ? { count: 0 } : "unknown";
    const { spec } = object;
    // A StrimziPodSet lists its pods.
    const wanted = spec?.replicas ?? spec?.instances ?? (Array.isArray(spec?.pods) ? spec.pods.length : undefined);
    const replicas = object.metadata?.deletionTimestamp ? 0 : wanted;
    if (typeof replicas !== "number") return "unknown";
    const hasOrdinals = isBuiltIn && kind === "StatefulSet";
    return { count: replicas, endOrdinal: hasOrdinals ? (object.spec?.ordinals?.start ?? 0) + replicas : undefined };
  } catch (error) {
    if (hasStatus(error, 403)) return "forbidden";
    throw error;
  }
}

/** How long the controller itself wants a pod to stay Ready. */
export async function readMinReadyMs(api: KubeApi, { apiVersion, kind, namespace, name }: Controller): Promise<number> {
  if (apiVersion === Jobs.apiVersion) return 0;
  const object = await api.get(defineKind<Scalable>(apiVersion, kind), { namespace, name }).catch(ignoring(403));
  return (Number(object?.spec?.minReadySeconds) || 0) * 1000;
}

function podsWanted(job: V1Job | undefined): number {
  if (!job || job.spec?.suspend || job.status?.conditions?.some(({ status }) => status === "True")) return 0;
  const { parallelism = 1, completions } = job.spec ?? {};
  const succeeded = job.status?.succeeded ?? 0;
  // A work queue starts no pod once one has succeeded.
  if (completions === undefined) return succeeded > 0 ? 0 : parallelism;
  return Math.min(parallelism, completions - succeeded - countIndexes(job.status?.failedIndexes));
}

/** Of a list such as `1,3-5`. */
function countIndexes(list = ""): number {
  const lengths = [...list.matchAll(/(\d+)(?:-(\d+))?/g)].map(
    ([, first, last = first]) => Number(last) - Number(first) + 1,
  );
  return lengths.reduce((sum, length) => sum + length, 0);
}
