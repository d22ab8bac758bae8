// What the cluster's other releases need of the objects that one release is about to delete.
import type { V1CustomResourceDefinition } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { type KubeObject, nameOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import type { ReleaseName } from "./history.js";
import { type Installed, listInstalled } from "./installed.js";
import { holdsData, isAt, type Located, objectsMentioning } from "./manifest.js";
import { labelOf, SEQUENCE_LABEL } from "./release.js";

/** Those of any sequence, each with its deployed revision. */
export async function listOtherReleases(api: KubeApi, release: ReleaseName): Promise<Installed[]> {
  const selector = `${SEQUENCE_LABEL},status=deployed`;
  const all =
    (await listInstalled(api, selector).catch(ignoring(403))) ??
    (await listInstalled(api, selector, release.namespace));
  return all.filter((other) => labelOf(other) !== labelOf(release));
}

export function lists({ latest, namespace }: Installed, entry: Located): boolean {
  const candidates = objectsMentioning(latest.record.manifest, [entry.kind.kind, entry.ref.name]);
  return candidates.some((object) => isAt(entry, object, namespace));
}

/** Whether this is a Namespace or a CRD, and would take the release or one of its objects with it. */
export function livesIn({ latest, namespace }: Installed, container: KubeObject): boolean {
  if (!holdsData(container)) return false;
  const { manifest } = latest.record;
  if (container.kind === "Namespace") {
    const name = nameOf(container);
    return (
      namespace === name || objectsMentioning(manifest, [name]).some(({ metadata }) => metadata?.namespace === name)
    );
  }
  if (container.kind !== "CustomResourceDefinition") return false;
  const { group, names } = (container as V1CustomResourceDefinition).spec;
  return objectsMentioning(manifest, [group, names.kind]).some(
    ({ apiVersion, kind }) => kind === names.kind && apiVersion?.startsWith(`${group}/`),
  );
}
