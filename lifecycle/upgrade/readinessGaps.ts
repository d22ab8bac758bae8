import { isPodReady } from "../drain/podRules.js";
import type { Workloads } from "../drain/workloads.js";
import { keyOf } from "../kube/kinds.js";
import { minorsAhead } from "../pool/versions.js";

/** An older kubelet forgets its probes' results when it restarts, and reports those pods as not Ready for a moment. */
export const forgetsReadiness = (version: string): boolean => minorsAhead(version, "1.35") < 0;

/** Each budget whose Ready pods are all on one of these Nodes, as `namespace/budget on node`. */
export function budgetsConfinedTo(workloads: Workloads, nodeNames: string[]): string[] {
  const homes = new Map<string, Set<string>>();
  for (const pod of workloads.pods.all().filter(isPodReady)) {
    for (const budget of workloads.budgetsOf(pod).map(keyOf)) {
      homes.set(budget, (homes.get(budget) ?? new Set()).add(pod.spec?.nodeName ?? ""));
    }
  }
  const restarted = new Set(nodeNames);
  return [...homes].flatMap(([budget, [home = "", ...others]]) =>
    others.length === 0 && restarted.has(home) ? [`${budget} on ${home}`] : [],
  );
}
