import { formatDuration } from "../../inputs/fields.js";
import { sleep } from "../clock.js";
import { abridged } from "../log.js";
import { change, podsCanRun } from "./commands.js";
import { explainFailure } from "./diagnosis.js";
import { HelmError } from "./helm.js";
import { purge, readHistory } from "./history.js";
import { locate, type Located, objectsOf, readLive, titleOf } from "./manifest.js";
import { settledHistory } from "./recovery.js";
import { HOLDER_LABEL, labelOf, type ReleaseSettings, type Session } from "./release.js";

/** Uninstalls a release, unless it has passed to another holder. */
export async function removeRelease(session: Session, release: ReleaseSettings, holder: string): Promise<void> {
  const [latest] = await readHistory(session.api, release);
  if (!latest) return;
  if ((latest.labels[HOLDER_LABEL] ?? holder) !== holder) {
    return session.log.info(`${labelOf(release)} stays, since another resource has taken it over.`);
  }
  await uninstall(session, release);
}

/**
 * Helm's own wait drops the history even when it times out, so a second run would go on to remove the chart whose
 * controller these objects still need. Here the history stays until they are gone.
 */
export async function uninstall(session: Session, release: ReleaseSettings, { hooks = true } = {}): Promise<void> {
  const { api, log } = session;
  const [latest] = await settledHistory(session, release);
  if (!latest) return;
  const canWait = await podsCanRun(session, release);
  log.progress(`${labelOf(release)}: uninstalling${canWait ? "" : " without hooks, since the cluster has no worker"}`);
  if (latest.status !== "uninstalled") {
    // In the foreground, a workload stays until its pods are gone.
    const flags = ["--keep-history", `--cascade=${canWait && release.wait ? "foreground" : "background"}`];
    try {
      await change(session, release, { verb: "uninstall", flags, hooks: hooks && canWait, wait: false });
    } catch (error) {
      if (!(error instanceof HelmError)) throw error;
      const remedy = `Put that right and run again, or skip the hooks: helm uninstall ${release.name} --namespace ${release.namespace} --no-hooks`;
      const causes = await explainFailure(session, release, latest);
      throw new HelmError([`Uninstalling ${labelOf(release)} failed: ${error.message}`, ...causes, remedy].join("\n"));
    }
  }
  if (canWait && release.wait) {
    await untilGone(session, release, await locate(api, objectsOf(latest.record.manifest), release.namespace));
  }
  await purge(api, await readHistory(api, release));
}

/** Waits for those of the objects that are being deleted. They are of any kinds, so they are polled, not watched. */
export async function untilGone({ api, log }: Session, release: ReleaseSettings, objects: Located[]): Promise<void> {
  const { clock, signal } = api.options;
  const deadline = clock.now() + release.timeout;
  for (let pauseMs = 100; ; pauseMs = Math.min(pauseMs * 2, 1000)) {
    objects = (await readLive(api, objects)).filter(({ object }) => object.metadata?.deletionTimestamp);
    if (objects.length === 0) return;
    const left = abridged(objects.map(({ object }) => `${titleOf(object)}${holdsOn(object.metadata?.finalizers)}`));
    if (clock.now() >= deadline) {
      throw new Error(
        `Uninstalling ${labelOf(release)} has not finished after ${formatDuration(release.timeout)}. Still there: ${left}. ` +
          "The charts before it stay. Check what should release these objects, then run again.",
      );
    }
    log.progress(`${labelOf(release)}: waiting for ${left}`);
    await sleep(clock, pauseMs, signal);
  }
}

function holdsOn(finalizers: string[] = []): string {
  const names = finalizers.map((name) =>
    name === "foregroundDeletion" ? "its pods or other dependents" : `finalizer ${name}`,
  );
  return names.length > 0 ? ` (held by ${names.join(" and ")})` : "";
}
