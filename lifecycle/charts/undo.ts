// Helm's own atomic mode deletes whatever the failed revision lists, whoever made it, and does so before the cause of
// the failure can be read. So Helm is told to undo a revision only after what must stay is struck from its list.
import type { V1Deployment, V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { type KubeObject, nameOf, timeOf } from "../kube/kinds.js";
import { abridged, messageOf } from "../log.js";
import { HelmError } from "./helm.js";
import { amend, markFailed, readHistory, type Revision } from "./history.js";
import { editManifest, findLive, holdsData, identityOf, type Live, objectsMissingFrom, titleOf } from "./manifest.js";
import { changeAndWait, NotReadyError } from "./readiness.js";
import { labelOf, type ReleaseSettings, type Session } from "./release.js";
import { uninstall } from "./removal.js";
import { forgetUnservedKinds } from "./unservedKinds.js";
import { podsCanRun } from "./workers.js";

/** Removes what a failed first install made. Resolves with a sentence on what stays, if anything does. */
export async function undoInstall(session: Session, release: ReleaseSettings): Promise<string> {
  const spared = await prepareUndo(session, release, undefined);
  // Delete hooks clean up after a product, and cannot tell what was there before.
  await uninstall(session, release, { hooks: false });
  return spared;
}

/** Goes back to a revision. Resolves with why that failed, if it did, and with a sentence on what stays. */
export async function rollBack(
  session: Session,
  release: ReleaseSettings,
  target: Revision,
): Promise<{ failure?: string; spared: string }> {
  session.log.progress(`${labelOf(release)}: rolling back to revision ${target.number}`);
  const spared = await prepareUndo(session, release, target);
  const hooks = await podsCanRun(session, release);
  try {
    const what = { verb: "rollback", operand: `${target.number}`, hooks, wait: hooks && release.wait } as const;
    await changeAndWait(session, release, target.objects, what);
    return { spared };
  } catch (error) {
    if (!(error instanceof HelmError || error instanceof NotReadyError)) throw error;
    // Helm leaves the release pending when a rollback's hook fails.
    const [latest] = await readHistory(session.api, release);
    if (latest?.status === "pending-rollback") await markFailed(session.api, latest);
    return { failure: messageOf(error), spared };
  }
}

async function prepareUndo(session: Session, release: ReleaseSettings, target: Revision | undefined): Promise<string> {
  const { api } = session;
  const { namespace } = release;
  const [stale] = await readHistory(api, release);
  if (stale) await forgetUnservedKinds(session, release, stale);
  const [failed] = await readHistory(api, release);
  if (!failed) return "";

  const added = await findLive(api, objectsMissingFrom(target?.objects ?? [], failed.objects, namespace), namespace);
  const spared = toSpare(added, failed);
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

function toSpare(added: Live[], failed: Revision): KubeObject[] {
  // Both times are the API server's, and Helm stores a revision before it touches an object.
  const began = timeOf(failed.secret.metadata?.creationTimestamp) ?? Infinity;
  const older = added.filter(({ live }) => (timeOf(live.metadata?.creationTimestamp) ?? 0) < began);
  // A workload that was taken over may now mount what the failed revision brought.
  const podSpecs = JSON.stringify(older.map(({ live }) => (live as V1Deployment).spec?.template?.spec));
  const isInUse = (object: KubeObject) =>
    ["ConfigMap", "Secret", "ServiceAccount"].includes(object.kind ?? "") &&
    podSpecs.includes(JSON.stringify(nameOf(object)));
  // A claim without a volume holds nothing, and its spec, which cannot be changed, may be the very fault.
  const isEmpty = (live: KubeObject) =>
    live.kind?.startsWith("PersistentVolume") &&
    ["Pending", "Available"].includes((live as V1PersistentVolumeClaim).status?.phase ?? "");
  return added
    .filter((entry) => older.includes(entry) || isInUse(entry.live) || (holdsData(entry.live) && !isEmpty(entry.live)))
    .map(({ object }) => object);
}
