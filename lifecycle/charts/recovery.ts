import { amend, fingerprintOf, type History, lastGood, readHistory } from "./history.js";
import { locate } from "./manifest.js";
import { settledHistory } from "./pending.js";
import { type Claim, labelOf, SEQUENCE_LABEL, type Session, type WantedRelease } from "./release.js";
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
  } else if (good && fingerprintOf(good, history) === (await wanted.fingerprint())) {
    // An upgrade would compare the good revision with itself, and leave what the failed one added.
    const { failure, spared } = await rollBack(session, spec, good);
    if (failure) log.warn(`${labelOf(spec)}: rolling back to revision ${good.number} failed: ${failure}`);
    else
      log.info(`${labelOf(spec)}: revision ${latest.number} had failed, so it went back to ${good.number}.${spared}`);
  } else if (latest.number === 1 && latest.labels[SEQUENCE_LABEL] === claim.sequence) {
    // An upgrade would skip the install hooks. Someone else's release may be in use although it was never deployed.
    await undoInstall(session, spec);
  }
  return readHistory(api, spec);
}
