import { type KubeObject, Secrets } from "../../../kube/kinds.js";
import { ignoring } from "../../../kube/transport.js";
import type { Log } from "../../../support/log.js";
import { historyOf, type ReleaseName, type Revision } from "../history.js";
import { holdsData, resourcePolicyOf, titleOf } from "../manifest.js";
import { labelOf, SEQUENCE_LABEL, type Session } from "../release.js";
import { cut, indent } from "./format.js";

const MOST_DELETIONS = 50;

const LOSSES: Record<string, string> = {
  PersistentVolumeClaim: "its data",
  PersistentVolume: "its data, if its reclaim policy is Delete",
  Namespace: "everything in it",
  CustomResourceDefinition: "every object of its kind",
};

export function listDeletions(objects: KubeObject[]): string[] {
  const gravestFirst = objects.toSorted((a, b) => Number(holdsData(b)) - Number(holdsData(a)));
  return cut(gravestFirst, MOST_DELETIONS, "deleted object", (object) => [`- ${titleOf(object)}`]);
}

export function warnOfDataLoss(log: Log, release: ReleaseName, objects: KubeObject[]): void {
  const losses = objects.filter(holdsData).map((object) => `${titleOf(object)}, with ${LOSSES[object.kind ?? ""]}`);
  if (losses.length > 0) log.warn([`${labelOf(release)}: this deletes`, ...indent(losses)].join("\n"));
}

export function previewUninstall(log: Log, release: ReleaseName, latest: Revision, why: string): void {
  const objects = latest.objects.filter((object) => !resourcePolicyOf(object));
  log.info([`${labelOf(release)}: uninstall, since ${why}`, ...indent(listDeletions(objects))].join("\n"));
  warnOfDataLoss(log, release, objects);
}

/** Pulumi previews a delete without asking its provider, so the sequence's releases are looked up in the cluster. */
export async function previewDropped(
  { api, log }: Pick<Session, "api" | "log">,
  sequence: string,
  names: string[],
): Promise<void> {
  const others = names.length > 0 ? `,name notin (${names.join(",")})` : "";
  const labelSelector = `owner=helm,${SEQUENCE_LABEL}=${sequence}${others}`;
  const found = await api.list(Secrets, { labelSelector }).catch(ignoring(403));
  const seen = new Set<string>();
  for (const revision of historyOf(found?.items ?? [])) {
    const release = { name: revision.labels.name ?? "", namespace: revision.secret.metadata?.namespace ?? "" };
    if (seen.has(labelOf(release))) continue;
    seen.add(labelOf(release));
    if (revision.status !== "uninstalled") previewUninstall(log, release, revision, "it is no longer in the sequence");
  }
}
