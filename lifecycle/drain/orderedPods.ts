import type { V1Pod } from "@kubernetes/client-node";
import { createdAt, keyOf, nameOf } from "../../kube/kinds.js";
import { comesBefore, ordinalOf, revisionOf, workloadOf } from "./controllers.js";
import { isOpen } from "./moves.js";
import { controllerOf, hasClaim, isOwnedBy, isPodReady, isTerminating } from "./podRules.js";
import { cannotStart, hasRestarted, strictTopologyKeys } from "./podStatus.js";
import type { DrainScope } from "./scope.js";
import { isOfKruise, isParallel, isScaledAway, nextRevisionOf, type StatefulSetAnswer } from "./statefulSets.js";

type OrderScope = Pick<DrainScope, "workloads" | "disruptions" | "removesAllCapacity" | "isNodeUnreachable"> &
  Partial<Pick<DrainScope, "isUrgent">>;

/** A StatefulSet's pod, with its siblings and the names of those that Muster is moving. */
interface Replica {
  pod: V1Pod;
  workload: string;
  siblings: V1Pod[];
  moving: Set<string | undefined>;
}

function doubtOf(pod: V1Pod, set: StatefulSetAnswer, assumed = "OrderedReady"): string {
  const resource = isOfKruise(pod) ? "statefulsets.apps.kruise.io" : "statefulsets";
  return set === "forbidden" ? ` (Muster lacks the permission to get ${resource}, so it assumes ${assumed})` : "";
}

/** Tells whether a StatefulSet would bring an evicted pod back. */
export class OrderedPods {
  /** By workload, the pod that last showed its update to be stuck. */
  private readonly lastStuck = new Map<string, V1Pod>();

  constructor(private readonly scope: OrderScope) {}

  /** Why this pod, which is Ready or only just was, would stay down if it were evicted now. */
  async whyNotRecreated(pod: V1Pod): Promise<string | undefined> {
    const { workloads, disruptions, removesAllCapacity } = this.scope;
    const workload = workloadOf(pod);
    if (!workload || !disruptions || removesAllCapacity) return undefined;
    if (!isOwnedBy(pod, "StatefulSet") && !isOfKruise(pod)) return undefined;
    if (!isPodReady(pod) && !workloads.hasJustTurnedUnready(pod)) return undefined;
    // A volume holds its pod in one zone, where the spread may refuse it until a later ordinal is back in another.
    const hasZonalSpread = hasClaim(pod) && strictTopologyKeys(pod).length > 0;
    const set = hasZonalSpread ? await workloads.statefulSets.read(pod, Infinity) : undefined;
    if (hasZonalSpread && !isParallel(set))
      disruptions.oneAtATime.set(workload, `it is OrderedReady and has a strict topology spread${doubtOf(pod, set)}`);
    const moves = disruptions.movesOf(workload).filter(isOpen);
    const moving = new Set(moves.map(({ eviction }) => eviction.name));
    const replica = { pod, workload, siblings: workloads.podsOf(workload), moving };
    const behind = await this.whyBehindDownPod(replica, hasZonalSpread);
    if (behind || this.scope.isUrgent || isOfKruise(pod)) return behind;
    return (await this.whyBehindMissingPod(replica)) ?? (await this.whyAtStuckRevision(replica));
  }

  /** An `OrderedReady` StatefulSet does not recreate a pod while one with a lower ordinal is down. */
  private async whyBehindDownPod({ pod, siblings, moving }: Replica, hasZonalSpread: boolean) {
    const isRestarting = (other: V1Pod) =>
      isTerminating(other) && !this.scope.isNodeUnreachable(other.spec?.nodeName ?? "");
    const holdsUp = (other: V1Pod) =>
      (comesBefore(other, pod) && !isPodReady(other)) || (hasZonalSpread && isRestarting(other));
    const down = siblings.find((other) => holdsUp(other) && !moving.has(nameOf(other)));
    const set = down && (await this.scope.workloads.statefulSets.read(pod, Infinity));
    if (!down || isParallel(set)) return undefined;
    return `its StatefulSet would not recreate it while ${keyOf(down)} is not Ready${doubtOf(pod, set)}`;
  }

  /** Nor while one cannot be created, as under a ResourceQuota. */
  private async whyBehindMissingPod({ pod, siblings, moving }: Replica) {
    const { statefulSets } = this.scope.workloads;
    const present = new Set([...siblings.map(nameOf), ...moving].map((name) => ordinalOf(name ?? "")));
    const firstMissing = () => {
      let ordinal = statefulSets.firstOrdinalOf(pod);
      while (present.has(ordinal)) ordinal++;
      return ordinal;
    };
    const hasGap = () => firstMissing() < ordinalOf(nameOf(pod));
    const set = hasGap() ? await statefulSets.read(pod) : undefined;
    if (!set || isParallel(set) || !hasGap() || (set !== "forbidden" && isScaledAway(set, pod))) return undefined;
    const missing = `${pod.metadata?.namespace}/${controllerOf(pod)?.name}-${firstMissing()}`;
    return `its StatefulSet would not recreate it while ${missing} is missing${doubtOf(pod, set, "OrderedReady from ordinal 0")}; see its events`;
  }

  /** When an update is stuck, the pods that still serve would come back at the revision that does not start. */
  private async whyAtStuckRevision({ pod, workload, siblings, moving }: Replica) {
    const { workloads } = this.scope;
    const running = new Set([pod, ...siblings.filter((other) => workloads.isRunning(other))].map(revisionOf));
    // A pod that was down is missing for a moment when it is recreated.
    const last = this.lastStuck.get(workload);
    const missing = last && !workloads.pods.get(keyOf(last)) ? [last] : [];
    const tellsOfRevision = (other: V1Pod) => !moving.has(nameOf(other)) || hasRestarted(other) || cannotStart(other);
    const suspects = [...siblings, ...missing].filter(
      (other) => !running.has(revisionOf(other)) && tellsOfRevision(other),
    );
    const set = suspects.length > 0 ? await workloads.statefulSets.read(pod) : undefined;
    if (!set || (set !== "forbidden" && isScaledAway(set, pod))) return undefined;
    const isOfNextRevision = (other: V1Pod) =>
      set === "forbidden" ? createdAt(other) >= createdAt(pod) : revisionOf(other) === nextRevisionOf(set, pod);
    const stuck = suspects.find(isOfNextRevision);
    if (!stuck) return undefined;
    this.lastStuck.set(workload, stuck);
    return (
      `its StatefulSet would recreate it at revision ${revisionOf(stuck)}${doubtOf(pod, set, "that")}, at which ` +
      `${keyOf(stuck)} is not Ready; fix that pod, or roll the update back`
    );
  }
}
