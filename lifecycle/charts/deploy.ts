import { randomBytes } from "node:crypto";
import { sleep } from "../clock.js";
import { Namespaces, Secrets } from "../kube/kinds.js";
import { ignoring } from "../kube/transport.js";
import { messageOf } from "../log.js";
import { change, podsCanRun } from "./commands.js";
import { hooksRunPods, startHooks } from "./deferredHooks.js";
import { explainFailure } from "./diagnosis.js";
import { HelmError } from "./helm.js";
import {
  descriptionFor,
  type History,
  labelHistory,
  lastGood,
  markFailed,
  readHistory,
  type Revision,
} from "./history.js";
import { objectsOf } from "./manifest.js";
import { rollBack, settledHistory } from "./recovery.js";
import {
  checkClaim,
  type Claim,
  HOLDER_LABEL,
  labelOf,
  type ReleaseSpec,
  SEQUENCE_LABEL,
  type Session,
  type WantedRelease,
} from "./release.js";
import { uninstall } from "./removal.js";
import { findUnready, locateWorkloads } from "./workloads.js";

/** Tells the revision that this run's Helm made from one that another made at the same time. */
const RUN_LABEL = "muster/run";

/** Brings a release to what is wanted, from whatever state it is in, and resolves with its deployed revision. */
export async function deployRelease(session: Session, wanted: WantedRelease, claim: Claim): Promise<Revision> {
  const { api } = session;
  const { spec } = wanted;
  checkClaim(spec, await readHistory(api, spec), claim);
  const labels = { [SEQUENCE_LABEL]: claim.sequence, [HOLDER_LABEL]: claim.holder };

  let history = await recover(session, spec, claim);
  if (!(await wanted.isDeployedIn(history))) {
    await applyAtomically(session, wanted, history, labels);
    history = await readHistory(api, spec);
  }
  if (!history[0]) throw new Error(`${labelOf(spec)} was uninstalled while it was being installed. Run again.`);
  await labelHistory(api, history, labels);
  return history[0];
}

/** Clears up after an operation that never finished. */
async function recover(session: Session, spec: ReleaseSpec, claim: Claim): Promise<History> {
  const history = await settledHistory(session, spec);
  const [latest] = history;
  if (!latest || latest.status === "deployed") return history;
  const good = lastGood(history);
  if (latest.status === "uninstalling" || latest.status === "uninstalled") await discard(session, spec);
  else if (good) {
    const failure = await rollBack(session, spec, good);
    // The upgrade that follows may be the very fix.
    if (failure) session.log.warn(`${labelOf(spec)}: going back to revision ${good.number} failed: ${failure}`);
    else session.log.info(`${labelOf(spec)}: revision ${latest.number} had failed, so it went back to ${good.number}.`);
  } else if (latest.number === 1 && latest.labels[SEQUENCE_LABEL] === claim.sequence) {
    // Only our own first attempt: someone else's release may be in use although Helm never called it deployed.
    await discard(session, spec);
  }
  return readHistory(session.api, spec);
}

/** Uninstalls what never worked, and whose hooks may not work either. */
async function discard(session: Session, spec: ReleaseSpec): Promise<void> {
  await uninstall(session, spec).catch((error: unknown) => {
    if (!(error instanceof HelmError)) throw error;
    return uninstall(session, spec, { hooks: false });
  });
}

/** Helm's own atomic mode would undo a failure before its cause could be read, and cannot be had without waiting. */
async function applyAtomically(
  session: Session,
  wanted: WantedRelease,
  before: History,
  labels: Record<string, string>,
): Promise<void> {
  const { api } = session;
  const { spec } = wanted;
  const run = randomBytes(8).toString("hex");
  const verb = before.length > 0 ? "upgrade" : "install";
  try {
    await apply(session, wanted, verb, { ...labels, [RUN_LABEL]: run });
  } catch (error) {
    api.options.signal.throwIfAborted();
    const [latest] = await readHistory(api, spec);
    const lines = [`The ${verb} of ${labelOf(spec)} failed: ${messageOf(error)}`];
    if (latest?.labels[RUN_LABEL] === run) {
      lines.push(...(await explainFailure(session, spec, latest)), await undo(session, spec, latest, before));
    } else if (verb === "install" && (await clearedOldNamespace(session, spec, labels, error))) {
      return applyAtomically(session, wanted, before, labels);
    } else lines.push("The release is as it was.");
    throw new Error(lines.join("\n"), { cause: error });
  }
}

async function apply(
  session: Session,
  wanted: WantedRelease,
  verb: "install" | "upgrade",
  labels: Record<string, string>,
): Promise<void> {
  const { api, log } = session;
  const { spec } = wanted;
  const canWait = await podsCanRun(session, spec);
  const wait = canWait && spec.wait;
  const hooks = canWait || !(await hooksRunPods(session, wanted, verb));
  const flags = [
    `--description=${descriptionFor(await wanted.fingerprint())}`,
    ...Object.entries(labels).map(([key, value]) => `--labels=${key}=${value}`),
  ];
  // Given no values at all, Helm would keep those of the last revision.
  if (verb === "upgrade") flags.push("--reset-values");
  // Someone who may not read namespaces may not make one either.
  else if (!(await api.get(Namespaces, { name: spec.namespace }).catch((error) => ignoring(403)(error) ?? true))) {
    flags.push("--create-namespace");
  }
  const doing = verb === "install" ? "installing" : "upgrading";
  log.progress(
    `${labelOf(spec)}: ${doing}${canWait ? "" : " without waiting for pods, since the cluster has no worker"}`,
  );
  await change(session, spec, { verb, flags, wait, hooks, operand: await wanted.chart.path(), values: wanted.values });

  const [{ record } = { record: undefined }] = await readHistory(api, spec);
  if (!hooks) await startHooks(session, spec, record?.hooks ?? [], verb);
  if (wait) await untilServing(session, spec, record?.manifest);
}

/** Helm allows a workload its `maxUnavailable`, so it calls one with a single pod ready even when that pod is not. */
async function untilServing({ api }: Session, spec: ReleaseSpec, manifest: string | undefined): Promise<void> {
  const { clock, signal } = api.options;
  const deadline = clock.now() + spec.timeout;
  const workloads = await locateWorkloads(api, objectsOf(manifest), spec.namespace);
  while ((await findUnready(api, workloads)).some(({ isDown }) => isDown)) {
    if (clock.now() >= deadline) throw new Error("a workload had no ready pod when the time was up");
    await sleep(clock, 500, signal);
  }
}

/** Resolves with a sentence on what became of the release. */
async function undo(session: Session, spec: ReleaseSpec, failed: Revision, before: History): Promise<string> {
  const good = lastGood(before);
  try {
    // Our Helm has ended, so nobody is at work on this revision. One that stayed deployed would pass for done.
    if (failed.status !== "failed") await markFailed(session.api, failed);
    if (before.length === 0) return await discard(session, spec).then(() => "It was uninstalled again.");
    if (!good) return "It has no good revision to go back to, so it stays as it is.";
    const failure = await rollBack(session, spec, good);
    if (!failure) return `It was rolled back to revision ${good.number}.`;
    return `Rolling back to revision ${good.number} failed too, and the next run tries again: ${failure}`;
  } catch (error) {
    return `Undoing it failed too, and the next run tries again: ${messageOf(error)}`;
  }
}

/** When a release moves to another namespace, the old one normally goes last. If both want one object, it goes now. */
async function clearedOldNamespace(
  session: Session,
  spec: ReleaseSpec,
  labels: Record<string, string>,
  failure: unknown,
): Promise<boolean> {
  const conflict = /release-namespace" must equal "[^"]*": current value is "([a-z0-9-]+)"/;
  const namespace = failure instanceof HelmError && failure.find(conflict)?.[1];
  if (!namespace) return false;
  const labelSelector = `owner=helm,name=${spec.name},${SEQUENCE_LABEL}=${labels[SEQUENCE_LABEL]}`;
  if ((await session.api.list(Secrets, { namespace, labelSelector })).items.length === 0) return false;
  session.log.info(`${labelOf(spec)} needs objects that it had in namespace ${namespace}, so that release goes first.`);
  await uninstall(session, { ...spec, namespace });
  return true;
}
