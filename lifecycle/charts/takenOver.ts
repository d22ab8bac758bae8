// Helm deletes whatever a release lists and drops, even if the object has since been handed to another release.
import type { KubeObject } from "../../kube/kinds.js";
import { abridged } from "../../support/log.js";
import { amend, type ReleaseName, type Revision } from "./history.js";
import { editManifest, identityOf, locate, readLive, titleOf } from "./manifest.js";
import { labelOf, type Session } from "./release.js";

export function isTakenOver({ metadata }: KubeObject, release: ReleaseName): boolean {
  return (["name", "namespace"] as const).some((key) => {
    const owner = metadata?.annotations?.[`meta.helm.sh/release-${key}`];
    return owner !== undefined && owner !== release[key];
  });
}

/** Strikes those of `doomed` that another release has taken over from a revision, and resolves with the result. */
export async function forgetTakenOver(
  { api, log }: Session,
  release: ReleaseName,
  revision: Revision,
  doomed: KubeObject[],
): Promise<Revision> {
  const { namespace } = release;
  // An object that cannot be read is left to Helm, whose upgrade passes over it.
  const reads = (await locate(api, doomed, namespace)).map((entry) => readLive(api, [entry]).catch(() => []));
  const taken = (await Promise.all(reads)).flat().filter(({ live }) => isTakenOver(live, release));
  if (taken.length === 0) return revision;
  const identities = new Set(taken.map(({ object }) => identityOf(object, namespace)));
  const manifest = editManifest(revision.record.manifest ?? "", (object) =>
    identities.has(identityOf(object, namespace)) ? undefined : object,
  );
  const names = abridged(taken.map(({ object }) => titleOf(object)));
  log.info(`${labelOf(release)}: these stay, since another release has taken them over: ${names}`);
  // Without its fingerprint, it no longer passes for what its inputs render.
  const info = { ...revision.record.info, description: "Objects handed to another release" };
  return amend(api, revision, { manifest, info });
}
