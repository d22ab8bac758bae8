// A kubelet's clock may be wrong, and a pod that has just restarted is treated unlike one that serves.
import type { V1Pod } from "@kubernetes/client-node";
import { timeOf, uidOf } from "../../kube/kinds.js";

const TOLERANCE_MS = 2000;

/**
 * Dates each restart by when this run first saw it. In the `isFirstList` only the kubelet knows, unless its time is in
 * the future. Changes the pod, which `trimPod` has just made.
 */
export function dateRestarts(pod: V1Pod, cached: V1Pod | undefined, now: number, isFirstList: boolean): V1Pod {
  const earlier = cached && uidOf(cached) === uidOf(pod) ? cached.status?.containerStatuses : undefined;
  for (const { name, restartCount, state } of pod.status?.containerStatuses ?? []) {
    if (!state?.running) continue;
    const known = earlier?.find((other) => other.name === name && other.restartCount === restartCount)?.state?.running;
    if (known) state.running = known;
    else if (!isFirstList) state.running = { startedAt: new Date(now) };
    else if ((timeOf(state.running.startedAt) ?? 0) > now + TOLERANCE_MS) state.running = {};
  }
  return pod;
}
