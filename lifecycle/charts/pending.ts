import { formatDuration } from "../../inputs/fields.js";
import { withDeadline } from "../../support/clock.js";
import { Informer } from "../../kube/informer.js";
import { createdAt, Secrets } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { type History, historyOf, markFailed, readHistory, type Revision, selectionOf } from "./history.js";
import { labelOf, type ReleaseSettings, type Session } from "./release.js";

/** The history, once no operation is pending: it has finished by itself, or had its time and is marked as failed. */
export async function settledHistory(session: Session, release: ReleaseSettings): Promise<History> {
  const { api, log } = session;
  for (;;) {
    const history = await readHistory(api, release);
    const [latest] = history;
    if (!latest?.isPending) return history;
    const { clock } = api.options;
    // Helm's own `last_deployed` is by the clock of the computer that it ran on. This one is rounded down.
    const beganBy = createdAt(latest.secret) + 1000;
    const left = Math.min(beganBy + release.timeout - clock.now(), release.timeout);
    const subject = `${labelOf(release)}: revision ${latest.number} is ${latest.status}`;
    if (left > 0) {
      log.info(`${subject}, and another helm may still be running. Waiting up to ${formatDuration(left)} for it.`);
      if (await endsWithin(session, release, latest, left)) continue;
    }
    log.warn(`${subject} after more than ${formatDuration(release.timeout)}, so it counts as abandoned.`);
    await markFailed(api, latest).catch(ignoring(404, 409));
  }
}

async function endsWithin({ api }: Session, release: ReleaseSettings, pending: Revision, ms: number): Promise<boolean> {
  const timedOut = new Error("still pending");
  const done = new AbortController();
  try {
    return await withDeadline(
      api.options,
      ms,
      () => timedOut,
      async (deadline) => {
        const signal = AbortSignal.any([deadline, done.signal]);
        const secrets = await new Informer(api.with({ signal }), Secrets, selectionOf(release)).start();
        return secrets.until(() => {
          const [latest] = historyOf(secrets.all());
          return latest?.number !== pending.number || !latest.isPending;
        }, signal);
      },
    );
  } catch (error) {
    if (error === timedOut) return false;
    throw error;
  } finally {
    done.abort();
  }
}
