import { abridged } from "../../support/log.js";
import { amend, type Revision } from "./history.js";
import { editManifest, identityOf, locate, objectsOf, titleOf } from "./manifest.js";
import { labelOf, type ReleaseSettings, type Session } from "./release.js";

/**
 * Helm can neither upgrade nor uninstall a revision that lists a kind or an API version that the cluster no longer
 * serves. Such an object or hook is moved to a version that is served, or else it went with its kind and is struck out.
 */
export async function forgetUnservedKinds(
  { api, log }: Session,
  release: ReleaseSettings,
  revision: Revision,
): Promise<void> {
  const { namespace } = release;
  const objects = [...revision.objects, ...revision.hooks];
  const located = await locate(api, objects, namespace);
  const versions = new Map(located.map(({ object, kind }) => [identityOf(object, namespace), kind.apiVersion]));
  const stale = objects.filter((object) => versions.get(identityOf(object, namespace)) !== object.apiVersion);
  if (stale.length === 0) return;
  const correct = (manifest = "") =>
    editManifest(manifest, (object) => {
      const apiVersion = versions.get(identityOf(object, namespace));
      if (apiVersion === object.apiVersion) return object;
      return apiVersion ? { ...object, apiVersion } : undefined;
    });
  const hooks = (revision.record.hooks ?? [])
    .map((hook) => ({ ...hook, manifest: correct(hook.manifest) }))
    .filter(({ manifest }) => objectsOf(manifest).length > 0);
  await amend(api, revision, { manifest: correct(revision.record.manifest), hooks });
  const names = abridged(stale.map((object) => `${titleOf(object)} (${object.apiVersion})`));
  log.info(`${labelOf(release)}: updated revision ${revision.number} for APIs that are no longer served: ${names}`);
}
