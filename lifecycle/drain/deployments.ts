import type { V1Deployment, V1OwnerReference, V1Pod, V1ReplicaSet, V1Volume } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Deployments, ReplicaSets, uidOf, VolumeClaims } from "../../kube/kinds.js";
import { RecentReads } from "../../support/recentReads.js";
import type { DrainSpec } from "../model/spec.js";
import { isZero } from "../plan/limits.js";
import { controllerOf, isOwnedBy, TEMPLATE_HASH } from "./podRules.js";
import { revisionSelectors } from "./revisionSelectors.js";

const FRESH_MS = 3000;
// For a Deployment that has more pods than it last wanted, and so may have been scaled up.
const FRESH_IN_DOUBT_MS = 100;
const INLINE_DISKS = [
  "awsElasticBlockStore",
  "azureDisk",
  "cinder",
  "fc",
  "gcePersistentDisk",
  "iscsi",
  "rbd",
] as const;

/** What starting a pod's replacement first depends on. */
export interface DeploymentFacts {
  reference: V1OwnerReference;
  replicas: number;
  /** Whether `drain.startReplacementFirst` covers it, which waits for a replacement that has no room. */
  isSingle: boolean;
  /** Why two copies of the pod must not run, or why it would stop serving once displaced. */
  whyUnsafe?: string;
  /** Why its ReplicaSet cannot create pods, as under a ResourceQuota. */
  replicaFailure?: string;
}

interface ReplicaSetFacts {
  reference: V1OwnerReference;
  whyUnsafe?: string;
}

/** Reads the Deployments of pods, for all the drains of a run. Only the Deployment itself is read more than once. */
export class DeploymentReader {
  private readonly replicaSets = new Map<string, Promise<ReplicaSetFacts | undefined>>();
  private readonly selectorOf: ReturnType<typeof revisionSelectors>;
  private readonly deployments: RecentReads<V1Deployment | undefined>;

  constructor(private readonly api: KubeApi) {
    this.deployments = new RecentReads(api.options.clock);
    this.selectorOf = revisionSelectors(api);
  }

  /** Nothing for a pod that has no Deployment, or that neither `podSurge` nor `startReplacementFirst` covers. */
  async factsOf(
    pod: V1Pod,
    spec: DrainSpec,
    { podCount = 0, isDisplaced = false } = {},
  ): Promise<DeploymentFacts | undefined> {
    if (!isOwnedBy(pod, "ReplicaSet") || !pod.metadata?.labels?.[TEMPLATE_HASH]) return undefined;
    const { uid = "" } = controllerOf(pod) ?? {};
    if (!this.replicaSets.has(uid)) this.replicaSets.set(uid, this.readReplicaSet(pod));
    const replicaSet = await this.replicaSets.get(uid);
    if (!replicaSet) return undefined;
    const ref = { namespace: pod.metadata?.namespace, name: replicaSet.reference.name };
    const read = (maxAge: number) =>
      this.deployments.get(replicaSet.reference.uid, maxAge, () => this.api.get(Deployments, ref));
    const known = await read(FRESH_MS);
    const deployment = podCount > (known?.spec?.replicas ?? Infinity) ? await read(FRESH_IN_DOUBT_MS) : known;
    if (!deployment || uidOf(deployment) !== replicaSet.reference.uid) return undefined;

    const { replicas = 1, strategy } = deployment.spec ?? {};
    const isSingle = spec.startReplacementFirst && replicas === 1;
    // A single replica that is displaced already may be the only Ready one, however many are wanted by now.
    const isCovered = isSingle || isDisplaced || !isZero(spec.podSurge);
    if (deployment.metadata?.deletionTimestamp || !isCovered) return undefined;
    const forbidsSurge = !isSingle && parseInt(`${strategy?.rollingUpdate?.maxSurge}`) === 0;
    const byStrategy =
      strategy?.type === "Recreate" ? "its strategy is Recreate" : forbidsSurge ? "its maxSurge is 0" : undefined;
    const whyUnsafe = byStrategy ?? replicaSet.whyUnsafe;
    return {
      reference: replicaSet.reference,
      replicas,
      isSingle,
      whyUnsafe,
      replicaFailure: replicaFailureOf(deployment),
    };
  }

  private async readReplicaSet(pod: V1Pod): Promise<ReplicaSetFacts | undefined> {
    const ref = { namespace: pod.metadata?.namespace, name: controllerOf(pod)?.name ?? "" };
    const [replicaSet, byClaim, dependent] = await Promise.all([
      this.api.get(ReplicaSets, ref),
      this.singleWriterClaim(pod),
      this.selectorOf(pod),
    ]);
    const reference = replicaSet && isOwnedBy(replicaSet, "Deployment") ? controllerOf(replicaSet) : undefined;
    const disk = replicaSet?.spec?.template?.spec?.volumes?.find(isWritableDisk);
    const byDisk = disk && `its volume ${disk.name} is a disk that one Node at a time can write`;
    const bySelector = dependent && `${dependent} selects on ${TEMPLATE_HASH}`;
    return reference && { reference, whyUnsafe: byClaim ?? byDisk ?? bySelector };
  }

  private async singleWriterClaim(pod: V1Pod): Promise<string | undefined> {
    for (const { persistentVolumeClaim } of pod.spec?.volumes ?? []) {
      if (!persistentVolumeClaim) continue;
      const name = persistentVolumeClaim.claimName;
      const claim = await this.api.get(VolumeClaims, { namespace: pod.metadata?.namespace, name });
      const modes = claim?.spec?.accessModes ?? ["ReadWriteOnce"];
      const exclusive = modes.find((mode) => mode.startsWith("ReadWriteOnce"));
      const isShared =
        modes.includes("ReadWriteMany") || (modes.includes("ReadOnlyMany") && persistentVolumeClaim.readOnly);
      if (exclusive && !isShared) return `its volume ${name} is ${exclusive}`;
    }
    return undefined;
  }
}

export const replicaFailureOf = (object: V1Deployment | V1ReplicaSet | undefined): string | undefined =>
  object?.status?.conditions?.find(({ type, status }) => type === "ReplicaFailure" && status === "True")?.message;

export const isOverQuota = (replicaFailure: string): boolean => replicaFailure.includes("exceeded quota");

const isWritableDisk = (volume: V1Volume) => INLINE_DISKS.some((kind) => volume[kind] && !volume[kind].readOnly);
