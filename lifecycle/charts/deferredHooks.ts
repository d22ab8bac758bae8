// Helm always waits for a hook's pod, which cannot start before the nodes that are waiting for this very chart. So such
// a chart goes in without hooks, and its hooks' objects are then created here, to run once a node arrives.
import type { KubeObject } from "../../kube/kinds.js";
import { messageOf } from "../../support/log.js";
import { holdsData, hookEventsOf, locate, titleOf } from "./manifest.js";
import { labelOf, type ReleaseSettings, type Session } from "./release.js";
import { untilGone } from "./removal.js";

const runsPods = ({ kind }: KubeObject) => kind === "Job" || kind === "Pod";
const weightOf = ({ metadata }: KubeObject) => Number(metadata?.annotations?.["helm.sh/hook-weight"]) || 0;

function hooksAmong(objects: KubeObject[], verb: "install" | "upgrade"): KubeObject[] {
  // Within a weight, what a pod needs comes before the pod.
  const inOrder = objects.toSorted((a, b) => weightOf(a) - weightOf(b) || Number(runsPods(a)) - Number(runsPods(b)));
  const phases = [`pre-${verb}`, `post-${verb}`];
  return [...new Set(phases.flatMap((phase) => inOrder.filter((object) => hookEventsOf(object).includes(phase))))];
}

export function hooksRunPods(objects: KubeObject[], verb: "install" | "upgrade"): boolean {
  return hooksAmong(objects, verb).some(runsPods);
}

export async function startHooks(
  session: Session,
  release: ReleaseSettings,
  objects: KubeObject[],
  verb: "install" | "upgrade",
): Promise<void> {
  const { api, log, redactor } = session;
  const hooks = hooksAmong(objects, verb);
  for (const hook of await locate(api, hooks, release.namespace)) {
    const { kind, ref, object } = hook;
    // As in Helm, a hook replaces its last run, but not one with data: by now the release may be using it.
    const exists = ref.name && (await api.get(kind, ref));
    if (exists && holdsData(object)) continue;
    if (exists) await api.delete(kind, ref).then(() => untilGone(session, release, [hook]));
    const metadata = { ...object.metadata, namespace: ref.namespace };
    await api.create(kind, { ...object, metadata }).catch((error: unknown) => {
      throw new Error(`hook ${titleOf(object)}: ${redactor.withoutValues(messageOf(error))}`, { cause: error });
    });
  }
  const names = hooks.filter(runsPods).map(titleOf).join(", ");
  log.warn(`${labelOf(release)}: the cluster has no worker, so these hooks were started and not waited for: ${names}`);
}
