import { abridged } from "../../support/log.js";
import { HelmError } from "./helm.js";
import { readHistory } from "./history.js";
import { holdsData, locate, type Located, resourcePolicyOf, titleOf } from "./manifest.js";
import { labelOf, type ReleaseSettings, SEQUENCE_LABEL, type Session } from "./release.js";
import { uninstall } from "./removal.js";

/** Why the old release cannot go first: the install may still fail, and what Helm keeps would be in its way as before. */
export function obstaclesToMove(objects: Located[], oldNamespace: string): string[] {
  return objects
    .filter(({ object, ref }) => (resourcePolicyOf(object) ? ref.namespace !== oldNamespace : holdsData(object)))
    .map(({ object }) => titleOf(object));
}

/**
 * When a release moves to another namespace, the old one normally goes last. If the install failed because both want
 * one object, the old one goes now, and this resolves with true.
 */
export async function clearOldNamespace(
  session: Session,
  release: ReleaseSettings,
  sequence: string | undefined,
  failure: unknown,
): Promise<boolean> {
  const conflict = /release-namespace" must equal "[^"]*": current value is "([a-z0-9-]+)"/;
  const namespace = failure instanceof HelmError && failure.find(conflict)?.[1];
  if (!namespace) return false;
  const old = { ...release, namespace };
  const [latest] = await readHistory(session.api, old);
  if (!latest || latest.labels[SEQUENCE_LABEL] !== sequence) return false;

  const obstacles = obstaclesToMove(await locate(session.api, latest.objects, namespace), namespace);
  if (obstacles.length > 0) {
    throw new Error(
      `${labelOf(old)} cannot move to namespace ${release.namespace}: both releases need the same objects, and ` +
        `uninstalling it first would delete or orphan ${abridged(obstacles)}. Nothing has changed. To move it anyway, ` +
        `run helm uninstall ${old.name} --namespace ${namespace}, annotate what it keeps with ` +
        `meta.helm.sh/release-namespace=${release.namespace}, and run again.`,
    );
  }
  session.log.info(
    `${labelOf(release)} needs objects that it had in namespace ${namespace}, so that release goes first.`,
  );
  await uninstall(session, old);
  return true;
}
