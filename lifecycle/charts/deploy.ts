import { randomBytes } from "node:crypto";
import { sleep } from "../../support/clock.js";
import { type KubeObject, Namespaces } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { messageOf } from "../../support/log.js";
import { BACKEND_LABEL, checkClaim, type Claim, HOLDER_LABEL } from "./claim.js";
import { learnValues, render } from "./commands.js";
import { establishCrds } from "./crds.js";
import { hooksRunPods, startHooks } from "./deferredHooks.js";
import { explainUnready } from "./diagnosis.js";
import { refusalToDrop } from "./dropped.js";
import { HelmError, helmMajorVersion } from "./helm.js";
import {
  descriptionFor,
  type History,
  labelHistory,
  lastGood,
  markFailed,
  readHistory,
  READY_LABEL,
  type Revision,
} from "./history.js";
import {
  ATTEMPT_LABEL,
  attemptIn,
  attemptLabelFor,
  explainLostWorkers,
  findLostWorkers,
  settleAttempt,
  untilWorkersReturn,
} from "./lostWorkers.js";
import { findLive, isHook, objectsMissingFrom, objectsOf } from "./manifest.js";
import { clearOldNamespace } from "./namespaceMove.js";
import { changeAndWait, NotReadyError, untilReady } from "./readiness.js";
import { recover } from "./recovery.js";
import { labelOf, type ReleaseSpec, SEQUENCE_LABEL, type Session, type WantedRelease } from "./release.js";
import { forgetTakenOver } from "./takenOver.js";
import { rollBack, undoInstall } from "./undo.js";
import { forgetUnservedKinds } from "./unservedKinds.js";
import { podsCanRun } from "./workers.js";

/** Tells the revision that this run's Helm made from one that another made at the same time. */
const RUN_LABEL = "muster/run";

type Verb = "install" | "upgrade";

/** Brings a release to what is wanted, from whatever state it is in, and resolves with its deployed revision. */
export async function deployRelease(session: Session, wanted: WantedRelease, claim: Claim): Promise<Revision> {
  const { api } = session;
  const { spec } = wanted;
  let history = await readHistory(api, spec);
  checkClaim(spec, history, claim);
  learnValues(session.redactor, history);

  const found = history;
  history = await recover(session, wanted, claim);
  const attempt = await attemptLabelFor(session, wanted, found);
  if (!(await wanted.isDeployedIn(history))) {
    // An attempt that is over would go on counting from its own start, and so miss the Nodes that have joined since.
    if (attempt && attemptIn(history)) history = await settleAttempt(api, spec).then(() => readHistory(api, spec));
    await applyAtomically(session, wanted, history, claim, attempt);
    history = await readHistory(api, spec);
  } else if (history[0]?.labels[READY_LABEL] === "false") {
    await finishWaiting(session, spec, history[0], attempt ? found : []);
  }
  if (!history[0]) throw new Error(`${labelOf(spec)} was uninstalled while it was being installed. Run again.`);
  const finished = { [BACKEND_LABEL]: claim.backend ?? null, [ATTEMPT_LABEL]: null, [READY_LABEL]: "true" };
  await labelHistory(api, history, { ...labelsOf(claim), ...finished });
  return history[0];
}

/** A stack that has moved names its new backend only once it has succeeded there, so until then the old copy works. */
function labelsOf({ sequence, holder, isKnown, backend }: Claim): Record<string, string> {
  return {
    [SEQUENCE_LABEL]: sequence,
    [HOLDER_LABEL]: holder,
    ...(!isKnown && backend && { [BACKEND_LABEL]: backend }),
  };
}

async function applyAtomically(
  session: Session,
  wanted: WantedRelease,
  before: History,
  claim: Claim,
  attempt: string | undefined,
): Promise<void> {
  const { api } = session;
  const { spec } = wanted;
  const run = randomBytes(8).toString("hex");
  const verb = before.length > 0 ? "upgrade" : "install";
  const unfinished = { [RUN_LABEL]: run, [READY_LABEL]: "false", ...(attempt && { [ATTEMPT_LABEL]: attempt }) };
  try {
    await apply(session, wanted, before, { ...labelsOf(claim), ...unfinished });
  } catch (error) {
    api.options.signal.throwIfAborted();
    const [latest] = await readHistory(api, spec);
    const lines = [`The ${verb} of ${labelOf(spec)} failed: ${messageOf(error)}`];
    if (latest?.labels[RUN_LABEL] === run) {
      lines.push(...(await explain(session, spec, latest, error)), await undo(session, spec, latest, before));
      lines.push(...explainLostWorkers(await settleAttempt(api, spec).catch(() => [])));
    } else if (verb === "install" && (await clearOldNamespace(session, spec, claim, error))) {
      return applyAtomically(session, wanted, before, claim, attempt);
    } else lines.push("The release is unchanged.");
    throw new Error(lines.join("\n"), { cause: error });
  }
}

async function apply(
  session: Session,
  wanted: WantedRelease,
  before: History,
  labels: Record<string, string>,
): Promise<void> {
  const { api, log } = session;
  const { spec, values } = wanted;
  const verb: Verb = before.length > 0 ? "upgrade" : "install";
  const canWait = await podsCanRun(session, spec);
  const doing = verb === "install" ? "installing" : "upgrading";
  log.progress(
    `${labelOf(spec)}: ${doing}${canWait ? "" : " without waiting for pods, since the cluster has no worker"}`,
  );
  const rendered = await prepare(session, wanted, before);
  const hooks = canWait || !hooksRunPods(rendered, verb);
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
  const what = { verb, flags, wait: canWait && spec.wait, hooks, operand: await wanted.chart.path(), values };
  const objects = rendered.filter((object) => !isHook(object));
  await changeAndWait(session, spec, objects, what);
  if (!hooks) await startHooks(session, spec, (await readHistory(api, spec))[0]?.hooks ?? [], verb);
  const attempt = labels[ATTEMPT_LABEL] && attemptIn(await readHistory(api, spec));
  if (!attempt) return;
  await untilWorkersReturn(session, spec, attempt);
  if (!canWait) await untilReady(session, spec, objects);
}

/** Clears Helm's way, and resolves with the objects and hooks that it is about to apply. */
async function prepare(session: Session, wanted: WantedRelease, before: History): Promise<KubeObject[]> {
  const { api } = session;
  const { clock, signal } = api.options;
  const { spec } = wanted;
  const current = before.find(({ status }) => status === "deployed") ?? before[0];
  if (!current && (!spec.wait || spec.beforeNodes) && (await helmMajorVersion(signal)) > 3)
    await establishCrds(session, wanted);

  // If the chart is at fault, installing it says so.
  const manifest = await render(wanted, session, current ? ["--is-upgrade"] : [], signal).catch(() => undefined);
  const rendered = objectsOf(manifest ?? "");
  if (current) {
    const refusal = manifest !== undefined && (await refusalToDrop(api, wanted, before, current, rendered));
    if (refusal) throw new Error(refusal);
    const dropped = manifest === undefined ? [] : objectsMissingFrom(rendered, current.objects, spec.namespace);
    await forgetUnservedKinds(session, spec, await forgetTakenOver(session, spec, current, dropped));
  }
  const added = objectsMissingFrom(current?.objects ?? [], rendered, spec.namespace).filter((entry) => !isHook(entry));
  // An undo knows the objects that Helm takes over by their age, which Kubernetes records in whole seconds.
  if ((await findLive(api, added, spec.namespace).catch(() => added)).length > 0) await sleep(clock, 1000, signal);
  return rendered;
}

/** For a revision whose run was stopped while it was waiting. An attempt in `history` has to get its workers back. */
async function finishWaiting(session: Session, spec: ReleaseSpec, revision: Revision, history: History): Promise<void> {
  const attempt = attemptIn(history);
  try {
    if (attempt) await untilWorkersReturn(session, spec, attempt);
    if (spec.wait && (await podsCanRun(session, spec))) await untilReady(session, spec, revision.objects);
  } catch (error) {
    session.api.options.signal.throwIfAborted();
    const lines = [
      `Waiting for revision ${revision.number} of ${labelOf(spec)} failed: ${messageOf(error)}`,
      ...(await explain(session, spec, revision, error)),
      ...explainLostWorkers(await findLostWorkers(session.api, history).catch(() => [])),
    ];
    throw new Error(lines.join("\n"), { cause: error });
  }
}

async function explain(session: Session, spec: ReleaseSpec, failed: Revision, error: unknown): Promise<string[]> {
  if (error instanceof HelmError && error.find(/\b(pre|post)-(install|upgrade)\b/)) {
    return explainUnready(session, spec, failed.hooks);
  }
  const ranOutOfTime = error instanceof HelmError && error.find(/deadline|timed out|job is failed/);
  if (!ranOutOfTime && !(error instanceof NotReadyError)) return [];
  const remedy =
    "If it is only slow, raise timeout. If it cannot be ready at this point, set wait: false on the chart.";
  return [...(await explainUnready(session, spec, failed.objects)), remedy];
}

/** Resolves with what became of the release. */
async function undo(session: Session, spec: ReleaseSpec, failed: Revision, before: History): Promise<string> {
  const good = lastGood(before);
  try {
    // Our Helm has ended, so nobody is at work on this revision. One that stayed deployed would pass for done.
    if (failed.status !== "failed") await markFailed(session.api, failed);
    if (before.length === 0) {
      // Only the history can tell a retry that the cluster had workers.
      const keepHistory = (await findLostWorkers(session.api, [failed])).length > 0;
      return `It was uninstalled again.${await undoInstall(session, spec, { keepHistory })}`;
    }
    if (!good) return "It has no successful revision to roll back to, so it stays as it is.";
    const { failure, spared } = await rollBack(session, spec, good);
    if (!failure) return `It was rolled back to revision ${good.number}.${spared}`;
    return `Rolling back to revision ${good.number} failed too: ${failure}`;
  } catch (error) {
    return `Undoing it failed too, and the next run tries again: ${messageOf(error)}`;
  }
}
