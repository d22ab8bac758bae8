import type { KubeApi } from "../../kube/api.js";
import { abridged } from "../../support/log.js";
import { type Claim, isOfSequence, namesakeError } from "./claim.js";
import { withOwnedClaims } from "./dependents.js";
import { HelmError } from "./helm.js";
import { readHistory, type ReleaseName } from "./history.js";
import { holdsData, locate, type Located, readLive, resourcePolicyOf, titleOf } from "./manifest.js";
import { labelOf, type ReleaseSettings, SEQUENCE_LABEL, type Session } from "./release.js";
import { uninstall } from "./removal.js";
import { isTakenOver } from "./takenOver.js";

/** Why the old release cannot go first: the install may still fail, and what Helm keeps would be in its way as before. */
export async function obstaclesToMove(api: KubeApi, objects: Located[], old: ReleaseName): Promise<string[]> {
  const own = (await readLive(api, objects)).filter(({ live }) => !isTakenOver(live, old));
  const orphaned = own.filter(({ object, ref }) => resourcePolicyOf(object) && ref.namespace !== old.namespace);
  const doomed = own.filter(({ object }) => !resourcePolicyOf(object));
  const lost = (await withOwnedClaims(api, doomed)).filter(holdsData);
  return [...lost, ...orphaned.map(({ object }) => object)].map(titleOf);
}

/**
 * When a release moves to another namespace, the old one normally goes last. If the install failed because both want
 * one object, the old one goes now, and this resolves with true.
 */
export async function clearOldNamespace(
  session: Session,
  release: ReleaseSettings,
  claim: Claim,
  failure: unknown,
): Promise<boolean> {
  const conflict = /release-namespace" must equal "[^"]*": current value is "([a-z0-9-]+)"/;
  const namespace = failure instanceof HelmError && failure.find(conflict)?.[1];
  if (!namespace) return false;
  const old = { ...release, namespace };
  const [latest] = await readHistory(session.api, old);
  if (latest?.labels[SEQUENCE_LABEL] !== claim.sequence) return false;
  if (!isOfSequence(latest, claim)) throw namesakeError(old);

  const obstacles = await obstaclesToMove(session.api, await locate(session.api, latest.objects, namespace), old);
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
