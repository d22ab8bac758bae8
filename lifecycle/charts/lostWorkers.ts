// A `beforeNodes` chart waits for nothing on NotReady Nodes, since their repair waits for it. That must not excuse the
// Nodes that it broke itself, so a revision notes that it began with Ready workers, and a retry inherits the note.
import type { V1Node } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import type { KubeApi } from "../../kube/api.js";
import { Informer } from "../../kube/informer.js";
import { createdAt, nameOf, Nodes, timeOf } from "../../kube/kinds.js";
import { withDeadline } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { fingerprintOf, type History, labelHistory, readHistory, READY_LABEL } from "./history.js";
import { labelOf, type ReleaseSettings, type Session, type WantedRelease } from "./release.js";
import { isWorker, listNodes, readinessOf, takesPods } from "./workers.js";

/** `SECONDS.FINGERPRINT`, until the change succeeds. 0 seconds stand for the revision's own creation. */
export const ATTEMPT_LABEL = "muster/attempt";

/** A change that began while the cluster had workers. */
export interface Attempt {
  /** By the API server's clock. */
  began: number;
  /** The fingerprint that a revert has. Its revision drops out of the history after a few retries. */
  revert: string;
}

export function attemptIn(history: History): Attempt | undefined {
  // The oldest, since a rollback copies the label of its target, and its 0 would stand for a later time.
  const revision = history.findLast(({ labels }) => labels[ATTEMPT_LABEL]);
  if (!revision) return undefined;
  const [seconds, revert = ""] = (revision.labels[ATTEMPT_LABEL] ?? "").split(".");
  return { began: Number(seconds) * 1000 || createdAt(revision.secret), revert };
}

/** The label for the next revision, if it has to leave the workers Ready. `history` is as the run found it. */
export async function attemptLabelFor(
  { api, log }: Session,
  wanted: WantedRelease,
  history: History,
): Promise<string | undefined> {
  const { spec } = wanted;
  if (!spec.beforeNodes || !spec.wait) return undefined;
  const nodes = await listNodes(api);
  const earlier = attemptIn(history);
  const lost = earlier ? lostAmong(nodes, earlier) : [];
  if (!earlier || lost.length === 0) {
    const good = history.find(({ labels }) => labels[READY_LABEL] !== "false");
    return nodes.some(isWorker) ? `0.${earlier?.revert ?? fingerprintOf(good, history) ?? "none"}` : undefined;
  }
  if (earlier.revert !== (await wanted.fingerprint())) return `${earlier.began / 1000}.${earlier.revert}`;
  // If they died of something else, this is how the run gets as far as their pool's repair.
  log.warn(`${labelOf(spec)} is reverted, and does not wait for these NotReady Nodes: ${abridged(lost.map(nameOf))}`);
  return undefined;
}

function lostAmong(nodes: V1Node[], { began }: Attempt): V1Node[] {
  return nodes.filter((node) => {
    const ready = readinessOf(node);
    const hasTurned = ready?.status !== "True" && (timeOf(ready?.lastTransitionTime) ?? 0) >= began;
    return hasTurned && takesPods(node) && createdAt(node) <= began;
  });
}

/** The workers that have turned NotReady since the attempt in the history began. */
export async function findLostWorkers(api: KubeApi, history: History): Promise<string[]> {
  const attempt = attemptIn(history);
  return attempt ? lostAmong(await listNodes(api), attempt).map(nameOf) : [];
}

/** The same after an undo. If there are none the attempt is over, so that it is not blamed for a later outage. */
export async function settleAttempt(api: KubeApi, release: ReleaseSettings): Promise<string[]> {
  const history = await readHistory(api, release);
  const lost = await findLostWorkers(api, history);
  if (lost.length === 0) await labelHistory(api, history, { [ATTEMPT_LABEL]: null });
  return lost;
}

/** An unreachable Node among workers that live with the chart is taken for a dead machine. */
function awaitedAmong(nodes: V1Node[], attempt: Attempt): string[] {
  const lost = lostAmong(nodes, attempt);
  return (nodes.some(isWorker) ? lost.filter((node) => readinessOf(node)?.status === "False") : lost).map(nameOf);
}

export async function untilWorkersReturn(
  { api, log }: Session,
  release: ReleaseSettings,
  attempt: Attempt,
): Promise<void> {
  const awaited = awaitedAmong(await listNodes(api), attempt);
  if (awaited.length === 0) return;
  log.progress(`${labelOf(release)}: waiting for Nodes to be Ready again: ${abridged(awaited)}`);
  const late = () => new Error(`Nodes were not Ready again after ${formatDuration(release.timeout)}`);
  const done = new AbortController();
  await withDeadline(api.options, release.timeout, late, async (deadline) => {
    const signal = AbortSignal.any([deadline, done.signal]);
    const nodes = await new Informer(api.with({ signal }), Nodes).start();
    await nodes.until(() => awaitedAmong(nodes.all(), attempt).length === 0, signal);
  }).finally(() => done.abort());
}

export function explainLostWorkers(names: string[]): string[] {
  if (names.length === 0) return [];
  return [
    `These Nodes have turned NotReady since this change was first tried: ${abridged(names)}. If the chart is not the ` +
      "cause, revert the change or set wait: false for one run, so that their pool can repair them, or delete the Nodes.",
  ];
}
