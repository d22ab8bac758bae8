import type { V1Pod } from "@kubernetes/client-node";
import { keyOf, nameOf, StatefulSets } from "../../kube/kinds.js";
import { hasStatus } from "../../kube/transport.js";
import { comesBefore, workloadOf } from "./controllers.js";
import { isOpen } from "./moves.js";
import { controllerOf, hasClaim, isOwnedBy, isPodReady, isTerminating } from "./podRules.js";
import { strictTopologyKeys } from "./podStatus.js";
import type { DrainScope } from "./scope.js";

type OrderScope = Pick<DrainScope, "api" | "workloads" | "disruptions" | "removesAllCapacity" | "isNodeUnreachable">;

const doubtOf = (policy: string) =>
  policy === "forbidden" ? " (Muster lacks the permission to get statefulsets, so it assumes OrderedReady)" : "";

/** An `OrderedReady` StatefulSet does not recreate a pod while one with a lower ordinal is down. */
export class OrderedPods {
  private readonly policies = new Map<string, Promise<string>>();
  private readonly lastDown = new Map<string, V1Pod>();

  constructor(private readonly scope: OrderScope) {}

  /** Why this pod, which is Ready or only just was, would stay down if it were evicted now. */
  async whyNotRecreated(pod: V1Pod): Promise<string | undefined> {
    const { workloads, disruptions, removesAllCapacity } = this.scope;
    const workload = workloadOf(pod);
    if (!workload || !disruptions || removesAllCapacity || !isOwnedBy(pod, "StatefulSet")) return undefined;
    if (!isPodReady(pod) && !workloads.hasJustTurnedUnready(pod)) return undefined;
    // A volume holds its pod in one zone, where the spread may refuse it until a later ordinal is back in another.
    const mayDeadlock = hasClaim(pod) && strictTopologyKeys(pod).length > 0;
    const order = mayDeadlock ? await this.policyOf(workload, pod) : "Parallel";
    if (order !== "Parallel")
      disruptions.oneAtATime.set(workload, `it is OrderedReady and has a strict topology spread${doubtOf(order)}`);
    const moving = new Set(
      disruptions
        .movesOf(workload)
        .filter(isOpen)
        .map(({ eviction }) => eviction.name),
    );
    // A pod that was down is missing for a moment when it is recreated.
    const last = this.lastDown.get(workload);
    const missing = last && !workloads.pods.get(keyOf(last)) ? [last] : [];
    const isRestarting = (other: V1Pod) =>
      isTerminating(other) && other !== missing[0] && !this.scope.isNodeUnreachable(other.spec?.nodeName ?? "");
    const holdsUp = (other: V1Pod) =>
      (comesBefore(other, pod) && !isPodReady(other)) || (mayDeadlock && isRestarting(other));
    const down = [...workloads.podsOf(workload), ...missing].find(
      (other) => holdsUp(other) && !moving.has(nameOf(other)),
    );
    if (!down) return undefined;
    this.lastDown.set(workload, down);
    const policy = await this.policyOf(workload, pod);
    if (policy === "Parallel") return undefined;
    return `its StatefulSet would not recreate it while ${keyOf(down)} is not Ready${doubtOf(policy)}`;
  }

  private policyOf(workload: string, pod: V1Pod): Promise<string> {
    const policy = this.policies.get(workload) ?? this.readPolicy(pod);
    this.policies.set(workload, policy);
    return policy;
  }

  private async readPolicy(pod: V1Pod): Promise<string> {
    try {
      const ref = { namespace: pod.metadata?.namespace, name: controllerOf(pod)?.name ?? "" };
      return (await this.scope.api.get(StatefulSets, ref))?.spec?.podManagementPolicy ?? "OrderedReady";
    } catch (error) {
      if (hasStatus(error, 403)) return "forbidden";
      throw error;
    }
  }
}
