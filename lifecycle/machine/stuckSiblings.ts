// A pod that is stuck on one old Node holds up the drain of another, and the limits may let only that other one go now.
import type { V1Pod } from "@kubernetes/client-node";
import { keyOf, nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { disruptionsAllowed } from "../drain/budgets.js";
import { ordinalOf, workloadOf } from "../drain/controllers.js";
import { evictIfDown } from "../drain/downPods.js";
import type { OrderedPods } from "../drain/orderedPods.js";
import { isPodReady, judgePod } from "../drain/podRules.js";
import type { SuccessorScope } from "../drain/scope.js";
import { isStuckAndSpare } from "../drain/stuckPods.js";
import { drainFacts } from "../drain/verdicts.js";
import { factsOf } from "../state/poolState.js";
import { isBound } from "./drainScope.js";
import type { Run } from "./rolloutState.js";

/** Evicts the stuck pods that this Node's pods wait for, ahead of their own Nodes' drains. Resolves to whether any went. */
export async function evictStuckSiblings(
  run: Run,
  scope: SuccessorScope,
  ordered: OrderedPods,
  nodeName: string,
): Promise<boolean> {
  const { workloads, spec, clock } = scope;
  const isDueToGo = (pod: V1Pod) => {
    const host = run.state.machines.onNodeNamed(pod.spec?.nodeName);
    if (!host?.activity.marks.avoided || host.activity.action || !isReady(host.observed.node)) return false;
    const { outdated, handsOff } = factsOf(run, host);
    if (!outdated || outdated.cause === "patch" || handsOff || isBound(run, host, pod)) return false;
    return judgePod(pod, drainFacts(host.observed.node, spec, workloads, clock.now())).action === "evict";
  };
  const stuck = workloads
    .unreadyPods()
    .filter((pod) => isStuckAndSpare(workloads, pod, clock.now() - spec.timeout) && isDueToGo(pod));
  if (stuck.length === 0) return false;
  const awaitedBy = async (pod: V1Pod): Promise<V1Pod[]> => {
    const earlier = stuck.filter(
      (other) => workloadOf(other) === workloadOf(pod) && ordinalOf(nameOf(other)) < ordinalOf(nameOf(pod)),
    );
    const spent = workloads.budgetsOf(pod).filter((budget) => disruptionsAllowed(budget) === 0);
    return [
      ...stuck.filter((other) => workloads.budgetsSelecting(other).some((budget) => spent.includes(budget))),
      ...(earlier.length > 0 && (await ordered.whyNotRecreated(pod)) ? earlier : []),
    ];
  };

  const facts = drainFacts(run.state.nodes.get(nodeName), spec, workloads, clock.now());
  const leaving = workloads
    .podsOn(nodeName)
    .filter((pod) => isPodReady(pod) && judgePod(pod, facts).action === "evict");
  const awaited = await Promise.all(leaving.map(awaitedBy));
  let hasEvicted = false;
  for (const pod of new Set(awaited.flat())) {
    if (!(await evictIfDown(run.services.api, scope, pod))) continue;
    run.services.log.info(`evicted ${keyOf(pod)}, which is stuck on ${pod.spec?.nodeName} and holds up ${nodeName}`);
    hasEvicted = true;
  }
  return hasEvicted;
}
