// What deleting a ChartSequence would do, from Helm's records in the cluster.
import type { KubeApi } from "../kube/api.js";
import type { KubeObject } from "../kube/kinds.js";
import { hasStatus } from "../kube/transport.js";
import type { ReleaseName } from "../lifecycle/charts/history.js";
import { type Installed, listInstalled } from "../lifecycle/charts/installed.js";
import { holdsData, titleOf } from "../lifecycle/charts/manifest.js";
import { describeDataLoss, findUninstalled, listDeletions } from "../lifecycle/charts/preview/deletions.js";
import { indent } from "../lifecycle/charts/preview/format.js";
import { labelOf, SEQUENCE_LABEL, sequenceOf } from "../lifecycle/charts/release.js";
import { abridged, plural } from "../support/log.js";
import { NotFound } from "./exitCodes.js";

/** Raised when a field of the JSON changes its meaning. */
const FORMAT = 1;

export interface Uninstall extends ReleaseName {
  objects: KubeObject[];
}

/** `wanted` is the sequence's URN or one of its releases. Its name will not do: the cluster has only a hash of the URN. */
export async function planUninstall(api: KubeApi, wanted: string): Promise<Uninstall[]> {
  const uninstalls: Uninstall[] = [];
  for (const { latest, ...release } of await findSequence(api, wanted)) {
    uninstalls.push({ ...release, objects: await findUninstalled(api, release, latest) });
  }
  return uninstalls;
}

async function findSequence(api: KubeApi, wanted: string): Promise<Installed[]> {
  const all = await listInstalled(api, SEQUENCE_LABEL).catch((error: unknown) => {
    if (!hasStatus(error, 403)) throw error;
    throw new NotFound("To look for a ChartSequence, the kubeconfig needs to list Secrets in all namespaces.");
  });
  const sequenceIdOf = ({ latest }: Installed) => latest.labels[SEQUENCE_LABEL];
  const matches = all.filter(
    (release) => [release.name, labelOf(release)].includes(wanted) || sequenceIdOf(release) === sequenceOf(wanted),
  );
  const sequences = new Set(matches.map(sequenceIdOf));
  if (sequences.size === 1) return all.filter((release) => sequences.has(sequenceIdOf(release)));
  if (sequences.size > 1) {
    const choices = matches.map(labelOf).join(", ");
    throw new NotFound(`${sequences.size} ChartSequences have a release of that name. Give one of ${choices}.`);
  }
  throw new NotFound(
    all.length > 0
      ? `For a ChartSequence, give its URN or one of its releases: ${abridged(all.map(labelOf), 20)}.`
      : "No ChartSequence has a release here.",
  );
}

export function formatUninstalls(uninstalls: Uninstall[]): string {
  const lines = uninstalls.flatMap((each) => [`${labelOf(each)}: uninstall`, ...indent(listDeletions(each.objects))]);
  const warnings = uninstalls.flatMap((each) => describeDataLoss(each, each.objects) ?? []);
  return [
    `Plan for the ChartSequence: ${plural(uninstalls.length, "release")} to uninstall`,
    ...indent(lines),
    ...warnings.map((warning) => `warning: ${warning}`),
  ].join("\n");
}

/** Names only, since an object's fields may be secret. */
export function uninstallsAsData(uninstalls: Uninstall[]) {
  const releases = uninstalls.map(({ objects, ...release }) => ({
    ...release,
    objects: objects.map(titleOf),
    dataLoss: objects.filter(holdsData).map(titleOf),
  }));
  return { format: FORMAT, operation: "delete", releases };
}
