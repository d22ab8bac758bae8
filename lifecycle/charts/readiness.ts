import type { V1DaemonSet, V1Job, V1Pod } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { sleep } from "../../support/clock.js";
import type { KubeApi } from "../../kube/api.js";
import { type KubeObject, Pods, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { nodeOfDaemon } from "../../kube/scheduling.js";
import { abridged } from "../../support/log.js";
import { type Change, change } from "./commands.js";
import { labelHistory, readHistory, READY_LABEL } from "./history.js";
import { titleOf } from "./manifest.js";
import { labelOf, type ReleaseSettings, type Session } from "./release.js";
import { notReadyNodes } from "./workers.js";
import { findUnready, isObserved, isSettled, locateWorkloads, podsOf, scaled, type Unready } from "./workloads.js";

const POLL_MS = 500;

export class NotReadyError extends Error {}

/** Changes a release to a revision with the given objects. Helm does the waiting where it can, and Muster the rest. */
export async function changeAndWait(
  session: Session,
  release: ReleaseSettings,
  objects: KubeObject[],
  what: Change,
): Promise<void> {
  if (!what.wait) return change(session, release, what);
  const deadNodes = await deadNodesFor(session, release, objects);
  const helmWaits = deadNodes.size === 0;
  const helmWaitsForJobs = helmWaits && !objects.some((object) => defeatsWaitForJobs(object, release));
  const flags = [...(what.flags ?? []), ...(helmWaitsForJobs ? ["--wait-for-jobs"] : [])];
  await change(session, release, { ...what, flags, wait: helmWaits });

  const [latest] = await readHistory(session.api, release);
  // A rollback has the labels of its target, which was ready in its day.
  if (latest) await labelHistory(session.api, [latest], { [READY_LABEL]: "false" });
  // Helm allows a workload its `maxUnavailable`, so it calls one with a single pod ready even when that pod is not.
  const isLeftToUs = ({ object, isDown }: Unready) => isDown || !(object.kind === "Job" ? helmWaitsForJobs : helmWaits);
  await untilReady(session, release, latest?.objects ?? [], { deadNodes, counts: isLeftToUs });
}

/** `--wait-for-jobs` times out on a Job that is suspended, and fails on one that was cleaned up after it finished. */
function defeatsWaitForJobs(object: KubeObject, { timeout }: ReleaseSettings): boolean {
  const spec = object.kind === "Job" ? (object as V1Job).spec : undefined;
  return spec?.suspend === true || (spec?.ttlSecondsAfterFinished ?? Infinity) * 1000 < timeout;
}

/**
 * The Nodes whose DaemonSet pods are not waited for, since their repair waits for this release. They are taken before
 * the change, so that a Node which the change itself breaks is not excused.
 */
async function deadNodesFor({ api }: Session, release: ReleaseSettings, objects: KubeObject[]): Promise<Set<string>> {
  return release.beforeNodes && objects.some(({ kind }) => kind === "DaemonSet") ? notReadyNodes(api) : new Set();
}

/** The objects are of several kinds and namespaces, so they are polled, not watched. */
export async function untilReady(
  session: Session,
  release: ReleaseSettings,
  objects: KubeObject[],
  options: { deadNodes?: Set<string>; counts?: (unready: Unready) => boolean } = {},
): Promise<void> {
  const { api, log } = session;
  const { clock, signal } = api.options;
  const deadline = clock.now() + release.timeout;
  const deadNodes = options.deadNodes ?? (await deadNodesFor(session, release, objects));
  const workloads = await locateWorkloads(api, objects, release.namespace);
  const tried = new Set<string>();
  for (;;) {
    const unready = (await findUnready(api, workloads)).filter(options.counts ?? (() => true));
    const failed = unready.find(({ hasFailed }) => hasFailed);
    if (failed) throw new NotReadyError(`${titleOf(failed.object)} failed`);
    const excuses = await Promise.all(unready.map(({ object }) => excuseOf(api, object, deadNodes, tried)));
    if (excuses.every((excuse) => excuse !== undefined)) {
      for (const excuse of excuses) log.warn(`${labelOf(release)}: ${excuse}`);
      return;
    }
    if (clock.now() >= deadline) throw new NotReadyError(`it was not ready after ${formatDuration(release.timeout)}`);
    await sleep(clock, POLL_MS, signal);
  }
}

/**
 * Says why, if this is a DaemonSet that is as far as it can get while the dead Nodes are there. If they keep its new pod
 * from every live Node, one old pod is deleted to try it, and the DaemonSet's UID is added to `tried`.
 */
async function excuseOf(
  api: KubeApi,
  object: KubeObject,
  deadNodes: Set<string>,
  tried: Set<string>,
): Promise<string | undefined> {
  if (deadNodes.size === 0 || object.kind !== "DaemonSet" || !isObserved(object)) return undefined;
  const { spec, status } = object as V1DaemonSet;
  const { desiredNumberScheduled: wanted = 0, updatedNumberScheduled = 0, numberMisscheduled = 0 } = status ?? {};
  const pods = (await podsOf(api, object)).filter((pod) => pod.metadata?.ownerReferences?.[0]?.uid === uidOf(object));
  const stuck = pods.filter((pod) => deadNodes.has(nodeOfDaemon(pod)) && !isServing(pod));
  const others = pods.filter((pod) => !stuck.includes(pod));
  const stuckNodes = [...new Set(stuck.map(nodeOfDaemon))];
  // A Node that it no longer wants, as when it does not tolerate the Node's taint, holds nothing up.
  const blocking = stuckNodes.length - numberMisscheduled;
  if (blocking <= 0 || others.length < wanted - blocking || !others.every(isServing)) return undefined;

  const subject = `${titleOf(object)} was not waited for on Nodes that are NotReady: ${abridged(stuckNodes)}`;
  const updatedButStuck = new Set(stuck.filter((pod) => !pod.metadata?.deletionTimestamp).map(nodeOfDaemon)).size;
  const updatedAndLive = updatedNumberScheduled - updatedButStuck;
  if (updatedAndLive >= others.length) return `${subject}.`;
  const { maxSurge, maxUnavailable } = spec?.updateStrategy?.rollingUpdate ?? {};
  const surge = scaled(maxSurge, wanted, Math.ceil);
  if (blocking < (surge || scaled(maxUnavailable, wanted, Math.ceil))) return undefined;
  const [canary] = others;
  if (canary && updatedAndLive <= 0 && !tried.has(uidOf(object))) {
    // With surge, no Node may be without a pod.
    if (surge > 0) return undefined;
    tried.add(uidOf(object));
    await api.delete(Pods, refOf(canary), { uid: uidOf(canary) }).catch(ignoring(409));
    return undefined;
  }
  return `${subject}. They block its rolling update, which Kubernetes resumes once they are repaired or deleted.`;
}

const isServing = (pod: V1Pod) => isSettled(pod) && !pod.metadata?.deletionTimestamp;
