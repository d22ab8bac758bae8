// A kubelet's clock may be wrong and a watch late, and a pod that has just restarted is treated unlike one that serves.
import type { V1ContainerStateRunning, V1ContainerStatus, V1Pod } from "@kubernetes/client-node";
import { timeOf, uidOf } from "../../kube/kinds.js";

const TOLERANCE_MS = 2000;

interface Running extends V1ContainerStateRunning {
  seenAt?: number;
}

/** The earliest that a container may have started: by its kubelet's word. */
export const earliestStart = ({ state }: V1ContainerStatus): number => timeOf(state?.running?.startedAt) ?? 0;

/** The latest: when this run first saw it running. */
export function latestStart(container: V1ContainerStatus): number {
  const running: Running | undefined = container.state?.running;
  return running?.seenAt ?? earliestStart(container);
}

/**
 * Notes when this run first saw each restart. In the `isFirstList` only the kubelet knows, unless its time is in the
 * future. Changes the pod, which `trimPod` has just made.
 */
export function dateRestarts(pod: V1Pod, cached: V1Pod | undefined, now: number, isFirstList: boolean): V1Pod {
  const earlier = cached && uidOf(cached) === uidOf(pod) ? cached.status?.containerStatuses : undefined;
  for (const container of pod.status?.containerStatuses ?? []) {
    const { name, restartCount, state } = container;
    if (!state?.running) continue;
    const known = earlier?.find((other) => other.name === name && other.restartCount === restartCount)?.state?.running;
    const seen: Running = { startedAt: new Date(Math.min(earliestStart(container), now)), seenAt: now };
    if (known) state.running = known;
    else if (!isFirstList) state.running = seen;
    else if (earliestStart(container) > now + TOLERANCE_MS) state.running = {};
  }
  return pod;
}
