// Whether a release that changes its namespace is uninstalled before the new one is installed.
import type { KubeObject } from "../../../kube/kinds.js";
import { abridged } from "../../../support/log.js";
import { readHistory, type ReleaseName } from "../history.js";
import type { Installed } from "../installed.js";
import { identityOf, locate, type Located, readLive, titleOf } from "../manifest.js";
import { obstaclesToMove } from "../namespaceMove.js";
import { labelOf, type Session } from "../release.js";

/** `objects` are the new release's, and absent while they are not known. */
export async function warnOfMove(
  { api, log }: Pick<Session, "api" | "log">,
  old: Installed,
  moved: ReleaseName,
  objects?: KubeObject[],
): Promise<void> {
  if (moved.namespace === old.namespace) return;
  // Only a first install makes way for itself.
  const [existing] = await readHistory(api, moved);
  if (existing && existing.status !== "uninstalled") return;
  const olds = await locate(api, old.latest.objects, old.namespace);
  const placeOf = ({ object, ref }: Located) => identityOf({ ...object, metadata: ref }, "");
  const needed = objects && new Set((await locate(api, objects, moved.namespace)).map(placeOf));
  const isShared = (entry: Located) => needed?.has(placeOf(entry)) ?? entry.ref.namespace !== old.namespace;
  const shared = (await readLive(api, olds.filter(isShared))).map(({ object }) => titleOf(object));
  if (shared.length === 0) return;

  const cause = `${needed ? "since" : "if"} ${labelOf(moved)} needs its ${abridged(shared)}`;
  const obstacles = await obstaclesToMove(api, olds, old);
  const effect =
    obstacles.length > 0
      ? `The run then fails, because that would delete or orphan ${abridged(obstacles)}.`
      : "Its workloads are down until the new release is ready, and stay down if that install fails.";
  log.warn(`${labelOf(old)} must be uninstalled first, ${cause}. ${effect}`);
}
