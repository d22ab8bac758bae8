import { formatDuration } from "../../inputs/fields.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { type Claim, HOLDER_LABEL, isOfSequence, requireLiveCopy } from "./claim.js";
import { change, learnValues } from "./commands.js";
import { dependentPods } from "./dependents.js";
import { explainUnready } from "./diagnosis.js";
import { HelmError } from "./helm.js";
import { purge, readHistory, type Revision } from "./history.js";
import {
  hookEventsOf,
  keptInLists,
  type Live,
  locate,
  type Located,
  readLive,
  resourcePolicyOf,
  titleOf,
} from "./manifest.js";
import { settledHistory } from "./pending.js";
import { labelOf, type ReleaseSettings, type Session } from "./release.js";
import { forgetTakenOver, strike } from "./takenOver.js";
import { forgetUnservedKinds } from "./unservedKinds.js";
import { podsCanRun } from "./workers.js";

/** Uninstalls a release, unless it has passed to another holder. */
export async function removeRelease(
  session: Session,
  release: ReleaseSettings,
  claim: Claim,
  isDestroy: boolean,
): Promise<void> {
  const history = await readHistory(session.api, release);
  if (!history[0]) return;
  // An older Helm drops the labels in an upgrade by hand, but only a new install leaves no revision with them.
  const held = history.find(({ labels }) => labels[HOLDER_LABEL]);
  if (!held) return session.log.warn(`${labelOf(release)} stays, since it was not installed by Muster.`);
  if (held.labels[HOLDER_LABEL] !== claim.holder) {
    return session.log.info(`${labelOf(release)} stays, since another resource has taken it over.`);
  }
  requireLiveCopy(release, held, claim);
  learnValues(session.redactor, history);
  // In a destroy the rest of the sequence is about to go too. Another sequence may be another stack's.
  const stays = (other: Revision) => !isDestroy || !isOfSequence(other, claim);
  await uninstall(session, release, { stays });
}

interface UninstallOptions {
  hooks?: boolean;
  keepHistory?: boolean;
  /** Tells the releases whose Namespaces and CRDs must outlast this one. */
  stays?: (other: Revision) => boolean;
}

/**
 * Helm drops the history even when its wait times out, so a second run would go on to remove the chart whose controller
 * these objects still need. Here the history stays until they are gone.
 */
export async function uninstall(
  session: Session,
  release: ReleaseSettings,
  { hooks = true, keepHistory = false, stays }: UninstallOptions = {},
): Promise<void> {
  const { api, log } = session;
  const [settled] = await settledHistory(session, release);
  if (!settled) return;
  const doomedIn = ({ objects }: Revision) => objects.filter((object) => !resourcePolicyOf(object));
  const listed = await strike(api, release, settled, keptInLists(settled.record.manifest));
  const latest = await forgetTakenOver(session, release, listed, doomedIn(listed), stays);
  const canWait = await podsCanRun(session, release);
  const wait = canWait && release.wait;
  log.progress(`${labelOf(release)}: uninstalling${canWait ? "" : " without hooks, since the cluster has no worker"}`);
  const objects = wait ? await locate(api, doomedIn(latest), release.namespace) : [];
  const pods = await dependentPods(api, objects);
  if (latest.status !== "uninstalled") {
    await forgetUnservedKinds(session, release, latest);
    await runUninstall(session, release, latest, objects, hooks && canWait);
  }
  await untilGone(session, release, objects);
  // They may need an earlier chart's network or storage driver in order to stop. Helm does not wait for them at all.
  const stuck = await outlasting(
    session,
    release,
    pods,
    ({ live, object }) => live.metadata?.uid === object.metadata?.uid,
  );
  if (stuck.length > 0) log.warn(`${labelOf(release)} is uninstalled, but these have not stopped: ${describe(stuck)}`);
  if (!keepHistory) await purge(api, await readHistory(api, release));
}

async function runUninstall(
  session: Session,
  release: ReleaseSettings,
  latest: Revision,
  awaited: Located[],
  hooks: boolean,
): Promise<void> {
  const hooksOn = (event: string) => (hooks ? latest.hooks.filter((hook) => hookEventsOf(hook).includes(event)) : []);
  // A post-delete hook counts on the objects being gone.
  const wait = awaited.length > 0 && hooksOn("post-delete").length > 0;
  try {
    await change(session, release, { verb: "uninstall", flags: ["--keep-history"], hooks, wait });
  } catch (error) {
    if (!(error instanceof HelmError)) throw error;
    const deleteHooks = [...hooksOn("pre-delete"), ...hooksOn("post-delete")];
    const held = (await readLive(session.api, awaited)).filter(isTerminating);
    const skip = `, or skip the hooks: helm uninstall ${release.name} --namespace ${release.namespace} --no-hooks`;
    const lines = [
      `Uninstalling ${labelOf(release)} failed: ${error.message}`,
      ...(await explainUnready(session, release, deleteHooks)),
      ...(held.length > 0 ? [`  Still there: ${describe(held)}`] : []),
      `Fix that and run again${deleteHooks.length > 0 ? skip : "."}`,
    ];
    throw error.reworded(lines.join("\n"));
  }
}

const isTerminating = ({ live }: Live) => live.metadata?.deletionTimestamp !== undefined;

/** Waits for those of the objects that are being deleted. */
export async function untilGone(session: Session, release: ReleaseSettings, objects: Located[]): Promise<void> {
  const left = await outlasting(session, release, objects, isTerminating);
  if (left.length === 0) return;
  throw new Error(
    `Uninstalling ${labelOf(release)} has not finished after ${formatDuration(release.timeout)}. Still there: ${describe(left)}. ` +
      "The charts before it stay. Check the finalizers of these objects, then run again. " +
      "A chart that was applied with wait: false is removed without waiting.",
  );
}

/** The objects that are still there at the time-out. They are of any kinds, so they are polled, not watched. */
async function outlasting(
  { api, log }: Session,
  release: ReleaseSettings,
  objects: Located[],
  isAwaited: (entry: Live) => boolean,
): Promise<Live[]> {
  const { clock, signal } = api.options;
  const deadline = clock.now() + release.timeout;
  for (let round = 0; ; round++) {
    const left = (objects = (await readLive(api, objects)).filter(isAwaited));
    if (left.length === 0 || clock.now() >= deadline) return left;
    // Once, since without a terminal every status is a line in the log.
    if (round === 2) log.progress(`${labelOf(release)}: waiting for ${describe(left)}`);
    await sleep(clock, Math.min(100 * 2 ** round, 1000), signal);
  }
}

function describe(entries: Live[]): string {
  return abridged(
    entries.map(({ live }) => {
      const finalizers = live.metadata?.finalizers ?? [];
      return `${titleOf(live)}${finalizers.length > 0 ? ` (held by finalizer ${finalizers.join(" and ")})` : ""}`;
    }),
  );
}
