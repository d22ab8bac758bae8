import { InputError } from "../../inputs/parse.js";
import type { KubeObject } from "../kube/kinds.js";
import { render } from "./commands.js";
import { HelmError } from "./helm.js";
import { fingerprintOf, type History, lastGood } from "./history.js";
import { compareManifests, hookEventsOf, objectsOf, titleOf } from "./manifest.js";
import { labelOf, type Session, type WantedRelease } from "./release.js";

/** Errors that no change to the cluster could cure. */
const BROKEN_ANYWHERE =
  /parse error|failed to parse|cannot (load|unmarshal)|specifications of the schema|missing in charts|Chart\.yaml|validation:/;

/**
 * What deploying would do, by the names of objects, or nothing if the release is as wanted. `session` is absent while
 * the cluster is not known. A chart that cannot be rendered is an `InputError`.
 */
export async function previewRelease(
  wanted: WantedRelease,
  session: Session | undefined,
  history: History,
  signal: AbortSignal,
): Promise<string | undefined> {
  if (await wanted.isDeployedIn(history)) return undefined;
  const [latest] = history;
  const exists = latest && !latest.status.startsWith("uninstall");
  const current = exists ? (lastGood(history) ?? latest) : undefined;
  const verb = current ? "upgrade" : "install";
  let headline = `${labelOf(wanted.spec)}: ${session ? verb : "install or upgrade, once the cluster is known"}`;
  if (exists && latest.status !== "deployed")
    headline += `, after recovering from revision ${latest.number} (${latest.status})`;
  else if (exists && !fingerprintOf(latest, history)) headline += `, since revision ${latest.number} was made by hand`;

  const rendered = await renderForPreview(wanted, session, current ? "--is-upgrade" : "--include-crds", signal);
  if (typeof rendered === "string") return `${headline}\n  Its objects are not known yet: ${rendered}`;
  const objects = rendered.filter((object) => hookEventsOf(object).length === 0);
  const { add, change, remove } = compareManifests(objectsOf(current?.record.manifest), objects, wanted.spec.namespace);
  const hooks = rendered.filter((object) => hookEventsOf(object).some((event) => event.endsWith(`-${verb}`)));
  const lines = [
    ...add.map((title) => `+ ${title}`),
    ...change.map((title) => `~ ${title}`),
    ...remove.map((title) => `- ${title}`),
    ...hooks.map((hook) => `hook ${titleOf(hook)}`),
  ];
  return [headline, ...(lines.length > 0 ? lines : ["no object changes"])].join("\n  ");
}

/** The objects, or why they cannot be known before the charts ahead of this one are installed. */
async function renderForPreview(
  wanted: WantedRelease,
  session: Session | undefined,
  flag: string,
  signal: AbortSignal,
): Promise<KubeObject[] | string> {
  try {
    return objectsOf(await render(wanted, session, [flag], signal));
  } catch (error) {
    if (!(error instanceof HelmError)) throw error;
    const { message } = error;
    if (error.find(/requires kubeVersion/)) return message;
    if (!error.find(BROKEN_ANYWHERE) && (await wanted.chart.consultsCluster())) return message;
    throw new InputError([{ property: "chart", reason: `${labelOf(wanted.spec)} cannot be rendered: ${message}` }]);
  }
}
