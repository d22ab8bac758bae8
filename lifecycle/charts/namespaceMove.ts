import type { KubeApi } from "../../kube/api.js";
import { abridged } from "../../support/log.js";
import { type Claim, HOLDER_LABEL, isOfSequence, namesakeError } from "./claim.js";
import { withOwnedClaims } from "./dependents.js";
import { HelmError } from "./helm.js";
import { readHistory, type ReleaseName } from "./history.js";
import { describeLosses, findLosses } from "./losses.js";
import {
  findLive,
  holdsData,
  type Live,
  locate,
  type Located,
  readLive,
  resourcePolicyOf,
  titleOf,
} from "./manifest.js";
import { listOtherReleases, livesIn } from "./otherReleases.js";
import { labelOf, type ReleaseSettings, SEQUENCE_LABEL, type Session } from "./release.js";
import { uninstall } from "./removal.js";
import { isTakenOver } from "./takenOver.js";

/** The new release would start empty, and the old one's uninstall would then delete the only copy of its data. */
export async function refuseLossInMove(
  api: KubeApi,
  old: ReleaseName,
  holder: string,
  namespace: string,
): Promise<void> {
  const history = await readHistory(api, old);
  const held = history.find(({ labels }) => labels[HOLDER_LABEL]);
  if (held?.labels[HOLDER_LABEL] !== holder) return;
  const listed = history[0]?.objects.filter((object) => !resourcePolicyOf(object)) ?? [];
  const losses = await findLosses(api, old, await findLive(api, listed, old.namespace));
  // An uninstall leaves the Namespace or CRD of another release's objects.
  const others = losses.length > 0 ? await listOtherReleases(api, old) : [];
  const lost = losses.filter(({ live }) => !others.some((other) => livesIn(other, live)));
  if (lost.length === 0) return;
  throw new Error(
    `${labelOf(old)} cannot move to namespace ${namespace}, since its uninstall would delete ${describeLosses(lost)}. ` +
      `To hand a cluster-wide object to the new release, annotate it meta.helm.sh/release-namespace=${namespace}. To ` +
      "leave an object where it is, annotate it helm.sh/resource-policy=keep. If it is to go, run kubectl delete " +
      "--wait=false on it. Then run again.",
  );
}

/** Why the old release cannot go first: the install may still fail, and what Helm keeps would be in its way as before. */
export async function obstaclesToMove(api: KubeApi, objects: Located[], old: ReleaseName): Promise<string[]> {
  const own = (await readLive(api, objects)).filter(({ live }) => !isTakenOver(live, old));
  const isKept = ({ object, live }: Live) => resourcePolicyOf(object) || resourcePolicyOf(live) === "keep";
  const orphaned = own.filter((entry) => isKept(entry) && entry.ref.namespace !== old.namespace);
  const doomed = own.filter((entry) => !isKept(entry) && !entry.live.metadata?.deletionTimestamp);
  const lost = (await withOwnedClaims(api, doomed)).filter(
    (object) => holdsData(object) && !object.metadata?.deletionTimestamp,
  );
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
        `meta.helm.sh/release-namespace=${release.namespace}, and run again. Helm keeps only what the chart itself ` +
        "annotates helm.sh/resource-policy=keep.",
    );
  }
  session.log.info(
    `${labelOf(release)} needs objects that it had in namespace ${namespace}, so that release goes first.`,
  );
  await uninstall(session, old, { stays: () => true });
  return true;
}
