import type { V1Pod, V1StatefulSet } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { nameOf, StatefulSets } from "../../kube/kinds.js";
import { hasStatus } from "../../kube/transport.js";
import { RecentReads } from "../../support/recentReads.js";
import { ordinalOf, workloadOf } from "./controllers.js";
import { controllerOf } from "./podRules.js";

const FRESH_MS = 5000;

/** Nothing for one that does not exist. */
export type StatefulSetAnswer = V1StatefulSet | "forbidden" | undefined;

/** Reads the StatefulSets of pods, for all the drains of a run. */
export class StatefulSetReader {
  private readonly reads: RecentReads<StatefulSetAnswer>;
  private readonly firstOrdinals = new Map<string, number>();

  constructor(private readonly api: KubeApi) {
    this.reads = new RecentReads(api.options.clock);
  }

  read(pod: V1Pod, maxAge = FRESH_MS): Promise<StatefulSetAnswer> {
    const workload = workloadOf(pod) ?? "";
    const { apiVersion = StatefulSets.apiVersion, name = "" } = controllerOf(pod) ?? {};
    return this.reads.get(workload, maxAge, async () => {
      try {
        const set = await this.api.get({ ...StatefulSets, apiVersion }, { namespace: pod.metadata?.namespace, name });
        this.firstOrdinals.set(workload, set?.spec?.ordinals?.start ?? 0);
        return set;
      } catch (error) {
        if (hasStatus(error, 403)) return "forbidden";
        throw error;
      }
    });
  }

  /** Its `ordinals.start`, or 0 until it has been read. */
  firstOrdinalOf(pod: V1Pod): number {
    return this.firstOrdinals.get(workloadOf(pod) ?? "") ?? 0;
  }
}

/** OpenKruise's StatefulSet keeps the same order, but may skip ordinals and has revisions of its own. */
export function isOfKruise(pod: V1Pod): boolean {
  const { apiVersion, kind } = controllerOf(pod) ?? {};
  return kind === "StatefulSet" && !!apiVersion?.startsWith("apps.kruise.io/");
}

export const isParallel = (set: StatefulSetAnswer): boolean =>
  typeof set === "object" && set.spec?.podManagementPolicy === "Parallel";

/** Whether the pod is left from a scale-down, and so is not made again in any case. */
export const isScaledAway = ({ spec }: V1StatefulSet, pod: V1Pod): boolean =>
  ordinalOf(nameOf(pod)) >= (spec?.ordinals?.start ?? 0) + (spec?.replicas ?? 1);

/** The revision at which the controller would make this pod again, whichever it has now. */
export function nextRevisionOf({ spec, status }: V1StatefulSet, pod: V1Pod): string | undefined {
  const { type, rollingUpdate } = spec?.updateStrategy ?? {};
  const kept = type === "RollingUpdate" && !rollingUpdate ? status?.currentReplicas : rollingUpdate?.partition;
  const place = ordinalOf(nameOf(pod)) - (spec?.ordinals?.start ?? 0);
  return place < (kept ?? 0) ? status?.currentRevision : status?.updateRevision;
}
