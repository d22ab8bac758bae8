// Running pods that hide a fault: nothing like them could be made again, and only another object shows that.
import type { V1Pod } from "@kubernetes/client-node";
import { ReplicaSets, VolumeClaims } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { RecentReads } from "../../support/recentReads.js";
import { workloadOf } from "./controllers.js";
import { isOverQuota, replicaFailureOf } from "./deployments.js";
import { controllerOf, isFinished, isOwnedBy, isPodReady, isUp } from "./podRules.js";
import type { DrainScope } from "./scope.js";

const FAULT_FRESH_MS = 3000;
const SOUND_FRESH_MS = 30_000;

export class IrreplaceablePods {
  private readonly faults: RecentReads<string | undefined>;

  constructor(private readonly scope: DrainScope) {
    this.faults = new RecentReads(scope.clock);
  }

  async whyKept(pod: V1Pod): Promise<string | undefined> {
    if (this.scope.removesAllCapacity || this.scope.isUrgent || isFinished(pod)) return undefined;
    return (await this.whyHoldsClaim(pod)) ?? (await this.whyLastOfItsKind(pod));
  }

  /** A claim that someone has deleted lasts for as long as a pod uses it, and its data with it. */
  private async whyHoldsClaim({ metadata, spec }: V1Pod): Promise<string | undefined> {
    for (const name of spec?.volumes?.flatMap((volume) => volume.persistentVolumeClaim?.claimName ?? []) ?? []) {
      const key = `PersistentVolumeClaim ${metadata?.namespace}/${name}`;
      const fault = await this.faultOf(key, async () => {
        const claim = await this.scope.api
          .get(VolumeClaims, { namespace: metadata?.namespace, name })
          .catch(ignoring(403));
        return (
          claim?.metadata?.deletionTimestamp &&
          `${key} is being deleted, and goes with it; save its data, then delete the pod`
        );
      });
      if (fault) return fault;
    }
    return undefined;
  }

  /** Under a ResourceQuota the eviction itself makes room, and a PodDisruptionBudget counts the missing replicas. */
  private async whyLastOfItsKind(pod: V1Pod): Promise<string | undefined> {
    const { api, workloads, disruptions } = this.scope;
    if (!disruptions || !isOwnedBy(pod, "ReplicaSet") || !isPodReady(pod) || workloads.budgetsOf(pod).length > 0)
      return undefined;
    const serving = workloads.podsOf(workloadOf(pod) ?? "").filter(isUp);
    if (serving.length > 1) return undefined;
    const ref = { namespace: pod.metadata?.namespace, name: controllerOf(pod)?.name ?? "" };
    return this.faultOf(`ReplicaSet ${ref.namespace}/${ref.name}`, async () => {
      const failure = replicaFailureOf(await api.get(ReplicaSets, ref).catch(ignoring(403)));
      if (!failure || isOverQuota(failure)) return undefined;
      return `it is its workload's last Ready pod, and its ReplicaSet cannot create another: ${failure}`;
    });
  }

  private async faultOf(key: string, read: () => Promise<string | undefined>): Promise<string | undefined> {
    return (await this.faults.get(key, SOUND_FRESH_MS, read)) && this.faults.get(key, FAULT_FRESH_MS, read);
  }
}
