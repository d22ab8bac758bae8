import type { KubeApi } from "../../kube/api.js";
import { Secrets } from "../../kube/kinds.js";
import { historyOf, type ReleaseName, type Revision } from "./history.js";
import { labelOf } from "./release.js";

export interface Installed extends ReleaseName {
  latest: Revision;
}

/** The releases of one or all namespaces whose revisions match a label selector, sorted by namespace and name. */
export async function listInstalled(api: KubeApi, selector: string, namespace?: string): Promise<Installed[]> {
  const { items } = await api.list(Secrets, { namespace, labelSelector: `owner=helm,${selector}` });
  const releases = new Map<string, Installed>();
  for (const latest of historyOf(items)) {
    const release = { name: latest.labels.name ?? "", namespace: latest.secret.metadata?.namespace ?? "", latest };
    if (!releases.has(labelOf(release))) releases.set(labelOf(release), release);
  }
  return [...releases.values()]
    .filter(({ latest }) => latest.status !== "uninstalled")
    .sort((a, b) => labelOf(a).localeCompare(labelOf(b)));
}
