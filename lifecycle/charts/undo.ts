// Helm's own atomic mode deletes whatever the failed revision lists, whoever made it, and does so before the cause of
// the failure can be read. So Helm is told to undo a revision only after what must stay is struck from its list.
import { abridged, messageOf } from "../../support/log.js";
import { HelmError } from "./helm.js";
import { amend, labelHistory, markFailed, readHistory, READY_LABEL, type Revision } from "./history.js";
import { editManifest, findLive, identityOf, objectsMissingFrom, titleOf } from "./manifest.js";
import { changeAndWait, NotReadyError } from "./readiness.js";
import { labelOf, type ReleaseSettings, type Session } from "./release.js";
import { uninstall } from "./removal.js";
import { findSpared } from "./spared.js";
import { forgetUnservedKinds } from "./unservedKinds.js";
import { podsCanRun } from "./workers.js";

/** Removes what a failed first install made. Resolves with a sentence on what stays, if anything does. */
export async function undoInstall(
  session: Session,
  release: ReleaseSettings,
  { keepHistory = false } = {},
): Promise<string> {
  const spared = await prepareUndo(session, release);
  // Delete hooks clean up after a product, and cannot tell what was there before.
  await uninstall(session, release, { hooks: false, keepHistory });
  return spared;
}

/** Goes back to a revision. Resolves with why that failed, if it did, and with a sentence on what stays. */
export async function rollBack(
  session: Session,
  release: ReleaseSettings,
  target: Revision,
): Promise<{ failure?: string; spared: string }> {
  session.log.progress(`${labelOf(release)}: rolling back to revision ${target.number}`);
  const spared = await prepareUndo(session, release, target.number);
  const hooks = await podsCanRun(session, release);
  try {
    const what = { verb: "rollback", operand: `${target.number}`, hooks, wait: hooks && release.wait } as const;
    await changeAndWait(session, release, target.objects, what);
    const made = (await readHistory(session.api, release)).slice(0, 1);
    if (what.wait) await labelHistory(session.api, made, { [READY_LABEL]: "true" });
    return { spared };
  } catch (error) {
    if (!(error instanceof HelmError || error instanceof NotReadyError)) throw error;
    // Helm leaves the release pending when a rollback's hook fails.
    const [latest] = await readHistory(session.api, release);
    if (latest?.status === "pending-rollback") await markFailed(session.api, latest);
    return { failure: messageOf(error), spared };
  }
}

async function prepareUndo(session: Session, release: ReleaseSettings, targetNumber?: number): Promise<string> {
  const { api } = session;
  const { namespace } = release;
  const readBoth = async () => {
    const history = await readHistory(api, release);
    return [history[0], history.find(({ number }) => number === targetNumber)];
  };
  for (const revision of new Set(await readBoth())) if (revision) await forgetUnservedKinds(session, release, revision);
  const [failed, target] = await readBoth();
  if (!failed) return "";

  const added = await findLive(api, objectsMissingFrom(target?.objects ?? [], failed.objects, namespace), namespace);
  const spared = await findSpared(api, added, failed);
  const identities = new Set(spared.map((object) => identityOf(object, namespace)));
  const rest = editManifest(failed.record.manifest ?? "", (object) =>
    identities.has(identityOf(object, namespace)) ? undefined : object,
  );
  // An upgrade that ended early has not deleted the objects that it dropped, and Helm 3 refuses to roll back over an
  // object that the failed revision does not list.
  const listed = new Set(failed.objects.map((object) => identityOf(object, namespace)));
  const dropped = editManifest(target?.record.manifest ?? "", (object) =>
    listed.has(identityOf(object, namespace)) ? undefined : object,
  );
  await amend(api, failed, { manifest: `${rest}\n---\n${dropped}` });
  if (spared.length === 0) return "";
  return ` These stay, since they were there before or may hold data: ${abridged(spared.map(titleOf), 10)}.`;
}
