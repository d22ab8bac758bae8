import type { V1Deployment, V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Events, type KubeObject, nameOf, timeOf, uidOf } from "../../kube/kinds.js";
import { messageOf } from "../../support/log.js";
import { titleOf } from "./manifest.js";
import type { ReleaseSettings, Session } from "./release.js";
import { findUnready, isSettled, locateWorkloads, podsOf, type Unready } from "./workloads.js";

const MOST_EXPLAINED = 8;

/** A line for each of the objects that is not ready. A rollback destroys this evidence, so ask first. */
export async function explainUnready(
  session: Session,
  release: ReleaseSettings,
  objects: KubeObject[],
): Promise<string[]> {
  const api = session.api.with({ retryTimeoutMs: 5000 });
  const explain = async ({ object, state }: Unready) => {
    const cause = await causeOf(api, object);
    return `${titleOf(object)}: ${state}${cause ? `; ${session.redactor.withoutValues(cause)}` : ""}`;
  };
  try {
    const unready = await findUnready(api, await locateWorkloads(api, objects, release.namespace));
    const lines = await Promise.all(unready.slice(0, MOST_EXPLAINED).map(explain));
    if (unready.length > lines.length) lines.push(`and ${unready.length - lines.length} more`);
    return lines.map((line) => `  ${line}`);
  } catch (error) {
    api.options.signal.throwIfAborted();
    return [`  Its workloads could not be read: ${messageOf(error)}`];
  }
}

/** What a workload's newest troubled pod or its events give as the cause. */
async function causeOf(api: KubeApi, object: KubeObject): Promise<string | undefined> {
  const pod = (await podsOf(api, object))
    .filter((entry) => !isSettled(entry) && !entry.metadata?.deletionTimestamp)
    .sort((a, b) => (timeOf(b.metadata?.creationTimestamp) ?? 0) - (timeOf(a.metadata?.creationTimestamp) ?? 0))[0];
  if (pod) {
    return `pod ${nameOf(pod)}: ${troubleOf(pod) ?? (await lastWarning(api, pod)) ?? `${pod.status?.phase}, not ready`}`;
  }
  const failure = (object as V1Deployment).status?.conditions?.find(({ type }) => type === "ReplicaFailure");
  return failure?.message ?? lastWarning(api, object);
}

// A container's own last words are left out, since they may hold anything.
function troubleOf({ status }: V1Pod): string | undefined {
  for (const { name, state, lastState } of [
    ...(status?.initContainerStatuses ?? []),
    ...(status?.containerStatuses ?? []),
  ]) {
    const ended = state?.terminated ?? (state?.running ? undefined : lastState?.terminated);
    if (ended?.exitCode)
      return `container ${name} exited with status ${ended.exitCode} (${state?.waiting?.reason ?? ended.reason})`;
    if (state?.waiting?.message) return `container ${name}: ${state.waiting.reason}: ${state.waiting.message}`;
  }
  const unscheduled = status?.conditions?.find((entry) => entry.type === "PodScheduled" && entry.status === "False");
  return unscheduled && `${unscheduled.reason}: ${unscheduled.message}`;
}

async function lastWarning(api: KubeApi, object: KubeObject): Promise<string | undefined> {
  const fieldSelector = `involvedObject.uid=${uidOf(object)}`;
  const { items } = await api.list(Events, { namespace: object.metadata?.namespace, fieldSelector });
  // A claim that nothing can bind is reported as a normal event.
  const event = items.findLast(({ type }) => type === "Warning" || object.kind === "PersistentVolumeClaim");
  return event && `${event.reason}: ${event.message}`;
}
