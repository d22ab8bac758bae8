import { abridged } from "../log.js";
import { amend, type Revision } from "./history.js";
import { editManifest, identityOf, locate, titleOf } from "./manifest.js";
import { labelOf, type ReleaseSettings, type Session } from "./release.js";

/**
 * Helm can neither upgrade nor uninstall a revision that lists a kind or an API version that the cluster no longer
 * serves. Such an object is moved to a version that is served, or else it went with its kind and is struck out.
 */
export async function forgetUnservedKinds(
  { api, log }: Session,
  release: ReleaseSettings,
  revision: Revision,
): Promise<void> {
  const { namespace } = release;
  const located = await locate(api, revision.objects, namespace);
  const versions = new Map(located.map(({ object, kind }) => [identityOf(object, namespace), kind.apiVersion]));
  const stale = revision.objects.filter((object) => versions.get(identityOf(object, namespace)) !== object.apiVersion);
  if (stale.length === 0) return;
  const manifest = editManifest(revision.record.manifest ?? "", (object) => {
    const apiVersion = versions.get(identityOf(object, namespace));
    if (apiVersion === object.apiVersion) return object;
    return apiVersion ? { ...object, apiVersion } : undefined;
  });
  await amend(api, revision, { manifest });
  const names = abridged(stale.map((object) => `${titleOf(object)} (${object.apiVersion})`));
  log.info(`${labelOf(release)}: updated revision ${revision.number} for APIs that are no longer served: ${names}`);
}
