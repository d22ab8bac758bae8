// A pod that is stuck on one old Node holds up the drain of another, and the limits may let only that other one go now.
import type { V1Pod } from "@kubernetes/client-node";
import { keyOf, nameOf, uidOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { disruptionsAllowed } from "../drain/budgets.js";
import { comesBefore, revisionOf, workloadOf } from "../drain/controllers.js";
import { evictIfDown } from "../drain/downPods.js";
import type { OrderedPods } from "../drain/orderedPods.js";
import { hasClaim, isPodReady, judgePod } from "../drain/podRules.js";
import { strictTopologyKeys } from "../drain/podStatus.js";
import type { SuccessorScope } from "../drain/scope.js";
import { isStuckAndSpare } from "../drain/stuckPods.js";
import { drainFacts } from "../drain/verdicts.js";
import type { TrackedMachine } from "../model/machine.js";
import type { Cause } from "../plan/types.js";
import { factsOf, learnLocalVolumes } from "../state/poolState.js";
import { passChecks } from "./soak.js";
import { isBound, isDeferredNow } from "./drainScope.js";
import type { Run } from "./rolloutState.js";

/** Evicts the stuck pods that this Node's pods wait for, ahead of their own Nodes' drains. Resolves to whether any went. */
export async function evictStuckSiblings(
  run: Run,
  machine: TrackedMachine,
  cause: Cause,
  scope: SuccessorScope,
  ordered: OrderedPods,
): Promise<boolean> {
  const { config, services, state } = run;
  // No pod may leave a Node before the hook has run for it.
  if (config.hooks.beforeDrain) return false;
  const awaited = await stuckSiblingsOf(run, machine, scope, ordered);
  if (awaited.length === 0) return false;
  const hosts = awaited.flatMap((pod) => state.machines.onNodeNamed(pod.spec?.nodeName) ?? []);
  await learnLocalVolumes(state, hosts);
  await passChecks(run, machine, { cause });
  if (isDeferredNow(run, machine, { cause })) return false;
  let hasEvicted = false;
  // The checks may have taken long.
  const still = new Set((await stuckSiblingsOf(run, machine, scope, ordered)).map(uidOf));
  for (const pod of awaited.filter((each) => still.has(uidOf(each)))) {
    if (!(await evictIfDown(services.api, scope, pod))) continue;
    services.log.info(`evicted ${keyOf(pod)}, which is stuck on ${pod.spec?.nodeName} and holds up ${machine.name}`);
    hasEvicted = true;
  }
  return hasEvicted;
}

async function stuckSiblingsOf(
  run: Run,
  { observed: { node } }: TrackedMachine,
  { workloads, spec, clock }: SuccessorScope,
  ordered: OrderedPods,
): Promise<V1Pod[]> {
  const isDueToGo = (pod: V1Pod) => {
    const host = run.state.machines.onNodeNamed(pod.spec?.nodeName);
    if (!host?.activity.marks.avoided || host.activity.action || !isReady(host.observed.node)) return false;
    // It could not come back, and its zone may have no other Node.
    if (host.observed.node?.spec?.unschedulable && (hasClaim(pod) || strictTopologyKeys(pod).length > 0)) return false;
    const { outdated, handsOff } = factsOf(run, host);
    if (!outdated || outdated.cause === "patch" || handsOff || isBound(run, host, pod)) return false;
    return judgePod(pod, drainFacts(host.observed.node, spec, workloads, clock.now())).action === "evict";
  };
  const stuck = workloads
    .unreadyPods()
    .filter((pod) => isStuckAndSpare(workloads, pod, clock.now(), spec.timeout) && isDueToGo(pod));
  if (!node || stuck.length === 0) return [];
  const awaitedBy = async (pod: V1Pod): Promise<V1Pod[]> => {
    const mayHoldUp = (other: V1Pod) => comesBefore(other, pod) || revisionOf(other) !== revisionOf(pod);
    const siblings = stuck.filter((other) => workloadOf(other) === workloadOf(pod) && mayHoldUp(other));
    const spent = workloads.budgetsOf(pod).filter((budget) => disruptionsAllowed(budget) === 0);
    return [
      ...stuck.filter((other) => workloads.budgetsSelecting(other).some((budget) => spent.includes(budget))),
      ...(siblings.length > 0 && (await ordered.whyNotRecreated(pod)) ? siblings : []),
    ];
  };
  const facts = drainFacts(node, spec, workloads, clock.now());
  const leaving = workloads
    .podsOn(nameOf(node))
    .filter((pod) => isPodReady(pod) && judgePod(pod, facts).action === "evict");
  return [...new Set((await Promise.all(leaving.map(awaitedBy))).flat())];
}
