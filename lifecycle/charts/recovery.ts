import { type Claim, isOfSequence } from "./claim.js";
import { render } from "./commands.js";
import { amend, fingerprintOf, type History, lastGood, readHistory, READY_LABEL, type Revision } from "./history.js";
import { hasLeftovers } from "./leftovers.js";
import { locate, objectsOf } from "./manifest.js";
import { settledHistory } from "./pending.js";
import { labelOf, type Session, type WantedRelease } from "./release.js";
import { uninstall, untilGone } from "./removal.js";
import { rollBack, undoInstall } from "./undo.js";

/** Clears up after an operation that failed or never finished, as far as Helm cannot simply upgrade over it. */
export async function recover(session: Session, wanted: WantedRelease, claim: Claim): Promise<History> {
  const { api, log } = session;
  const { spec } = wanted;
  const history = await settledHistory(session, spec);
  const [latest] = history;
  if (!latest || latest.status === "deployed") return history;
  const good = lastGood(history);

  if (latest.status === "uninstalled") await uninstall(session, spec);
  else if (latest.status === "uninstalling") {
    // A pre-delete hook may have refused, with everything still in place. An upgrade brings back whatever is missing.
    await untilGone(session, spec, await locate(api, latest.objects, spec.namespace));
    const info = { ...latest.record.info, status: "deployed", description: "Abandoned while uninstalling" };
    await amend(api, latest, { info });
  } else if (good && (await needsRollback(session, wanted, history, good))) {
    const { failure, spared } = await rollBack(session, spec, good);
    if (failure) log.warn(`${labelOf(spec)}: rolling back to revision ${good.number} failed: ${failure}`);
    else
      log.info(`${labelOf(spec)}: revision ${latest.number} had failed, so it went back to ${good.number}.${spared}`);
  } else if (latest.number === 1 && isOfSequence(latest, claim)) {
    // An upgrade would skip the install hooks. Someone else's release may be in use although it was never deployed.
    await undoInstall(session, spec);
  }
  return readHistory(api, spec);
}

/** An upgrade starts from the good revision, and so can leave what the failed one added. */
async function needsRollback(session: Session, wanted: WantedRelease, history: History, good: Revision) {
  if (fingerprintOf(good, history) === (await wanted.fingerprint())) return true;
  const [failed] = history;
  // A revision that failed in someone else's hands may have been in use ever since.
  if (failed?.labels[READY_LABEL] !== "false" || good.status !== "deployed") return false;
  const rendered = await render(wanted, session, ["--is-upgrade"], session.api.options.signal).catch(() => undefined);
  if (rendered === undefined) return false;
  return hasLeftovers(good.objects, failed.objects, objectsOf(rendered), wanted.spec.namespace);
}
