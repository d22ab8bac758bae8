// Takes a pod from its ReplicaSet, which then starts another, and hands it back. The Deployment is never changed.
import type { V1OwnerReference, V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Pods, refOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { sleep } from "../../support/clock.js";
import type { DrainSpec } from "../model/spec.js";
import { isZero } from "../plan/limits.js";
import { awaitsAdoption, controllerOf, DISPLACED, isTerminating, TEMPLATE_HASH } from "./podRules.js";

const DISPLACED_HASH = "muster/pod-template-hash";
/** The name and the UID of the ReplicaSet that a displaced pod came from, with a slash between. */
const DISPLACED_FROM = "muster/replica-set";
const ADOPTION_TIMEOUT_MS = 10_000;
const ADOPTION_POLL_MS = 200;

export const displacesPods = (spec: DrainSpec): boolean => spec.startReplacementFirst || !isZero(spec.podSurge);

/**
 * Without its template hash a pod is no longer its ReplicaSet's, but it keeps its other labels and goes on serving.
 * With the Deployment as its controller it is still garbage collected, and a PodDisruptionBudget expects as many pods
 * as before. Resolves to false if the pod has changed since it was read.
 */
export function displace(api: KubeApi, owner: string, pod: V1Pod, deployment: V1OwnerReference): Promise<boolean> {
  const { name, uid } = controllerOf(pod) ?? {};
  return patchUnchanged(api, pod, {
    labels: { [TEMPLATE_HASH]: null, [DISPLACED]: owner, [DISPLACED_HASH]: pod.metadata?.labels?.[TEMPLATE_HASH] },
    annotations: { [DISPLACED_FROM]: `${name}/${uid}` },
    // To set blockOwnerDeletion can take a permission on the owner.
    ownerReferences: [...otherOwners(pod), { ...deployment, blockOwnerDeletion: undefined }],
  });
}

/**
 * The ReplicaSet adopts the pod and removes whichever is one too many, an unready one first. If a rollout has deleted
 * that ReplicaSet meanwhile, the reference to it has the pod garbage collected.
 */
export function restore(api: KubeApi, pod: V1Pod): Promise<boolean> {
  const { labels, annotations } = pod.metadata ?? {};
  const [name, uid] = annotations?.[DISPLACED_FROM]?.split("/") ?? [];
  return patchUnchanged(api, pod, {
    labels: { [TEMPLATE_HASH]: labels?.[DISPLACED_HASH], [DISPLACED]: null, [DISPLACED_HASH]: null },
    annotations: { [DISPLACED_FROM]: null },
    ownerReferences: uid && [...otherOwners(pod), { apiVersion: "apps/v1", kind: "ReplicaSet", name, uid }],
  });
}

/** Hands a pool's displaced pods back to their ReplicaSets, and resolves to them. */
export async function restoreDisplaced(api: KubeApi, owner: string, nodeName?: string): Promise<V1Pod[]> {
  const selection = { labelSelector: `${DISPLACED}=${owner}`, fieldSelector: nodeName && `spec.nodeName=${nodeName}` };
  const found: V1Pod[] = [];
  for (let isDone = false; !isDone;) {
    const { items } = await api.list(Pods, selection);
    found.push(...items);
    isDone = (await Promise.all(items.map((pod) => restore(api, pod)))).every(Boolean);
  }
  return found;
}

/** Until then a ReplicaSet may take one of these for the replacement of a pod that is displaced next. */
export async function awaitAdoption(api: KubeApi, pods: V1Pod[]): Promise<void> {
  const { clock, signal } = api.options;
  const deadline = clock.now() + ADOPTION_TIMEOUT_MS;
  for (const nodeName of new Set(pods.map(({ spec }) => spec?.nodeName))) {
    while (clock.now() < deadline) {
      const { items } = await api.list(Pods, { fieldSelector: `spec.nodeName=${nodeName}` });
      if (!items.some((pod) => awaitsAdoption(pod) && !isTerminating(pod))) break;
      await sleep(clock, ADOPTION_POLL_MS, signal);
    }
  }
}

const otherOwners = (pod: V1Pod) => pod.metadata?.ownerReferences?.filter(({ controller }) => !controller) ?? [];

async function patchUnchanged(api: KubeApi, pod: V1Pod, changes: object): Promise<boolean> {
  const metadata = { ...changes, resourceVersion: pod.metadata?.resourceVersion };
  return !!(await api.patch(Pods, refOf(pod), { metadata }).catch(ignoring(404, 409)));
}
