import type { KubeApi } from "../../../kube/api.js";
import type { KubeObject } from "../../../kube/kinds.js";
import { ignoring } from "../../../kube/transport.js";
import type { Log } from "../../../support/log.js";
import { withOwnedClaims } from "../dependents.js";
import type { ReleaseName, Revision } from "../history.js";
import { listInstalled } from "../installed.js";
import { findLive, holdsData, resourcePolicyOf, titleOf } from "../manifest.js";
import { labelOf, SEQUENCE_LABEL, type Session } from "../release.js";
import { isTakenOver } from "../takenOver.js";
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

export function describeDataLoss(release: ReleaseName, objects: KubeObject[]): string | undefined {
  const losses = objects.filter(holdsData).map((object) => `${titleOf(object)}, with ${LOSSES[object.kind ?? ""]}`);
  return losses.length > 0 ? [`${labelOf(release)}: this deletes`, ...indent(losses)].join("\n") : undefined;
}

export function warnOfDataLoss(log: Log, release: ReleaseName, objects: KubeObject[]): void {
  const warning = describeDataLoss(release, objects);
  if (warning) log.warn(warning);
}

/** What an uninstall deletes. A resource policy keeps an object, whether it is in the chart or in the cluster. */
export async function findUninstalled(api: KubeApi, release: ReleaseName, latest: Revision): Promise<KubeObject[]> {
  const listed = latest.objects.filter((object) => !resourcePolicyOf(object));
  const own = (await findLive(api, listed, release.namespace)).filter(
    ({ live }) => !isTakenOver(live, release) && resourcePolicyOf(live) !== "keep",
  );
  return withOwnedClaims(api, own);
}

export async function previewUninstall(
  { api, log }: Pick<Session, "api" | "log">,
  release: ReleaseName,
  latest: Revision,
  why: string,
): Promise<void> {
  const objects = await findUninstalled(api, release, latest);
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
  const dropped = await listInstalled(api, `${SEQUENCE_LABEL}=${sequence}${others}`).catch(ignoring(403));
  // Whether another sequence lists it cannot be known here, since that one may be declared later.
  const why = "it is no longer in the sequence (unless another adopts it)";
  for (const release of dropped ?? []) await previewUninstall({ api, log }, release, release.latest, why);
}
