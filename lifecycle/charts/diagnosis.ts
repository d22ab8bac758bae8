import { messageOf } from "../log.js";
import type { Revision } from "./history.js";
import { objectsOf } from "./manifest.js";
import type { ReleaseSettings, Session } from "./release.js";
import { explainUnready, findUnready, locateWorkloads } from "./workloads.js";

const MOST_EXPLAINED = 8;

/** A line for each workload and hook of a revision that is not ready. A rollback destroys this evidence, so ask first. */
export async function explainFailure(
  session: Session,
  release: ReleaseSettings,
  revision: Revision,
): Promise<string[]> {
  const api = session.api.with({ patienceMs: 5000 });
  const { manifest, hooks = [] } = revision.record;
  try {
    const objects = [...hooks.flatMap((hook) => objectsOf(hook.manifest)), ...objectsOf(manifest)];
    const unready = await findUnready(api, await locateWorkloads(api, objects, release.namespace));
    const lines = await Promise.all(unready.slice(0, MOST_EXPLAINED).map((entry) => explainUnready(api, entry)));
    if (unready.length > lines.length) lines.push(`and ${unready.length - lines.length} more`);
    return lines.map((line) => `  ${line}`);
  } catch (error) {
    api.options.signal.throwIfAborted();
    return [`  Its workloads could not be read: ${messageOf(error)}`];
  }
}
