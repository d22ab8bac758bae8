// Helm deletes whatever a release lists and drops, even if another release has taken it over or still needs it.
import type { KubeApi } from "../../kube/api.js";
import type { KubeObject } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { abridged } from "../../support/log.js";
import { amend, type ReleaseName, type Revision } from "./history.js";
import { editManifest, findReadable, holdsData, identityOf, type Live, resourcePolicyOf, titleOf } from "./manifest.js";
import { listOtherReleases, lists, livesIn } from "./otherReleases.js";
import { labelOf, type Session } from "./release.js";

export function isTakenOver({ metadata }: KubeObject, release: ReleaseName): boolean {
  return (["name", "namespace"] as const).some((key) => {
    const owner = metadata?.annotations?.[`meta.helm.sh/release-${key}`];
    return owner !== undefined && owner !== release[key];
  });
}

/**
 * Strikes those of `doomed` that another release has taken over or lists, and resolves with the resulting revision.
 * With `stays`, which tells the releases that outlast this one, it also strikes what is still needed.
 */
export async function forgetTakenOver(
  session: Session,
  release: ReleaseName,
  revision: Revision,
  doomed: KubeObject[],
  stays?: (other: Revision) => boolean,
): Promise<Revision> {
  const { api, log } = session;
  const found = await findReadable(api, doomed, release.namespace);
  const own = found.filter(({ live }) => !isTakenOver(live, release));
  const needed = stays ? await stillNeeded(session, release, own, stays) : [];
  const returned = await handBack(
    session,
    release,
    own.filter((entry) => !needed.includes(entry)),
  );
  const taken = found.filter((entry) => !own.includes(entry) || returned.includes(entry));
  if (taken.length > 0)
    log.info(`${labelOf(release)}: these stay, since another release has taken them over: ${titlesOf(taken)}`);
  const staying = [...needed, ...taken];
  return strike(
    api,
    release,
    revision,
    staying.map(({ object }) => object),
  );
}

/**
 * When a move is reverted halfway, the release that the object came from still lists it. That one is unchanged, so
 * nothing would make the object again. Resolves with the objects that go back.
 */
async function handBack({ api, log }: Session, release: ReleaseName, own: Live[]): Promise<Live[]> {
  const returned: Live[] = [];
  for (const other of own.length > 0 ? await listOtherReleases(api, release) : []) {
    const listed = own.filter((entry) => !returned.includes(entry) && lists(other, entry));
    if (listed.length === 0) continue;
    // Without its fingerprint it is upgraded, which undoes what this release has changed in them.
    const info = { ...other.latest.record.info, description: "Objects handed back by another release" };
    await amend(api, other.latest, { info }).catch(ignoring(403, 404, 409));
    const annotations = { "meta.helm.sh/release-name": other.name, "meta.helm.sh/release-namespace": other.namespace };
    for (const { kind, ref } of listed) await api.patch(kind, ref, { metadata: { annotations } }).catch(ignoring(404));
    log.warn(
      `${labelOf(other)} still lists ${titlesOf(listed)}, which it gets back. Its next update applies them again.`,
    );
    returned.push(...listed);
  }
  return returned;
}

/**
 * Each Namespace and CRD that holds the objects of a release that stays, and what was annotated to be kept in the
 * cluster, which Helm honours only in an upgrade.
 */
async function stillNeeded(
  { api, log }: Session,
  release: ReleaseName,
  own: Live[],
  stays: (other: Revision) => boolean,
): Promise<Live[]> {
  const kept = own.filter(({ live }) => resourcePolicyOf(live) === "keep");
  const withData = own.filter((entry) => holdsData(entry.live) && !kept.includes(entry));
  const others = withData.length > 0 ? await listOtherReleases(api, release) : [];
  const usersOf = ({ live }: Live) => others.filter((other) => stays(other.latest) && livesIn(other, live));
  const used = withData.filter((entry) => usersOf(entry).length > 0 && !others.some((other) => lists(other, entry)));
  if (used.length > 0) {
    const users = abridged([...new Set(used.flatMap(usersOf).map(labelOf))]);
    log.warn(`${labelOf(release)}: these stay, since objects of ${users} would go with them: ${titlesOf(used)}`);
  }
  return [...kept, ...used];
}

const titlesOf = (entries: Live[]) => abridged(entries.map(({ object }) => titleOf(object)));

/** Takes objects out of a revision's manifest, so that Helm leaves them alone. */
export async function strike(
  api: KubeApi,
  { namespace }: ReleaseName,
  revision: Revision,
  objects: KubeObject[],
): Promise<Revision> {
  if (objects.length === 0) return revision;
  const identities = new Set(objects.map((object) => identityOf(object, namespace)));
  const manifest = editManifest(revision.record.manifest ?? "", (object) =>
    identities.has(identityOf(object, namespace)) ? undefined : object,
  );
  // Without its fingerprint, it no longer passes for what its inputs render.
  const info = { ...revision.record.info, description: "Objects handed to another release" };
  return amend(api, revision, { manifest, info });
}
