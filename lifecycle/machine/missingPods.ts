// Holds a Node that was changed in place against the pods that it ran before.
import type { V1Pod } from "@kubernetes/client-node";
import { createdAt, keyOf, nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { workloadOf } from "../drain/controllers.js";
import { isActive, isDaemon, isMirror } from "../drain/podRules.js";
import { isServing } from "../drain/podStatus.js";
import type { Workloads } from "../drain/workloads.js";
import type { Baseline, TrackedMachine } from "../model/machine.js";
import { isUnsettled } from "./reconnect.js";
import type { Run } from "./rolloutState.js";

const STATIC = "static pod ";

/** What a pod counts under in a baseline. */
export const entryOf = (pod: V1Pod): string | undefined => (isMirror(pod) ? STATIC + keyOf(pod) : workloadOf(pod));

export const staticPodsOf = ({ ready }: Baseline): Baseline => ({
  ready: Object.fromEntries(Object.entries(ready).filter(([entry]) => entry.startsWith(STATIC))),
});

/** The unready pods of the workloads that have fewer Ready on this Node than they had. */
export function missingPods(
  run: Run,
  workloads: Workloads,
  { observed: { node } }: TrackedMachine,
  baseline: Baseline,
): V1Pod[] {
  // A Node that stays down is left to repair.
  if (!node || !(isReady(node) || isUnsettled(run, node))) return [];
  const isDown = (pod: V1Pod) => !isServing(pod, run.services.clock.now());
  const live = Map.groupBy(workloads.podsOn(nameOf(node)).filter(isActive), entryOf);
  const { after = Infinity, until = Infinity } = baseline.replacements ?? {};
  // A kubelet ends the pods that it no longer admits, and all of them in a graceful shutdown.
  const isReplacement = (pod: V1Pod) =>
    isActive(pod) &&
    !isDaemon(pod) &&
    pod.spec?.nodeName !== nameOf(node) &&
    createdAt(pod) > after &&
    createdAt(pod) <= until;
  return Object.entries(baseline.ready).flatMap(([entry, count]) => {
    const here = live.get(entry) ?? [];
    if (here.length === 0 && entry.startsWith(STATIC))
      return baseline.isOfPatch ? [] : absentMirror(entry, nameOf(node));
    const pods = here.length < count ? [...here, ...workloads.podsOf(entry).filter(isReplacement)] : here;
    const down = pods.filter(isDown);
    // A replica that is down by itself may have arrived since.
    return pods.length - down.length < count ? down : [];
  });
}

/** A kubelet removes the mirror of a static pod whose manifest it refuses. */
function absentMirror(entry: string, nodeName: string): V1Pod {
  const [namespace, name] = entry.slice(STATIC.length).split("/");
  const status = { message: "the kubelet no longer runs this static pod; see its log" };
  return { metadata: { namespace, name }, spec: { nodeName, containers: [] }, status };
}
