import type { V1Pod } from "@kubernetes/client-node";
import { workloadOf } from "../drain/controllers.js";
import { drainFacts } from "../drain/drain.js";
import { requestEviction } from "../drain/evictionApi.js";
import { isPodReady, judgePod } from "../drain/podRules.js";
import { isReady } from "../health/conditions.js";
import type { TrackedMachine } from "../model/machine.js";
import { observe } from "../plan/observe.js";
import { isAbandoned } from "../plan/order.js";
import type { Run } from "../pool/run.js";

/** The pod's machine, if that is left from a reverted rollout and this run may remove it. */
export function abandonedHostOf(run: Run, pod: V1Pod | undefined): TrackedMachine | undefined {
  const host = run.roster.ofNode(run.nodes.get(pod?.spec?.nodeName ?? ""));
  const machine = host && observe(run, host);
  return machine && isAbandoned(machine) && !machine.handsOff && !machine.localClaims ? host : undefined;
}

/**
 * Pods that crash on the machines of a reverted rollout use up their workload's budget, and the limits may not let
 * those machines go before this one. So the pods are evicted, to start again elsewhere.
 */
export async function evictCrashingSiblings(run: Run, member: TrackedMachine, nodeName: string): Promise<void> {
  const workloads = await run.workloads();
  const names = new Set(workloads.podsOn(nodeName).flatMap((pod) => workloadOf(pod) ?? []));
  for (const pod of [...names].flatMap((name) => workloads.podsOf(name))) {
    if (isPodReady(pod) || !pod.status?.containerStatuses?.some(({ restartCount }) => restartCount > 0)) continue;
    const host = abandonedHostOf(run, pod);
    if (!host || host === member || host.busy || !isReady(host.node)) continue;
    const { action } = judgePod(pod, drainFacts(host.node, run.spec.drain, workloads, run.clock.now()));
    if (action === "evict") await requestEviction(run.api, pod);
  }
}
