// A run compares its time with the cluster's timestamps and with those that other computers have stored.
import type { Clock } from "../support/clock.js";
import type { Transport } from "./transport.js";

// The Date header has whole seconds.
const RESOLUTION_MS = 1000;
const TOLERANCE_MS = 1500;
// API servers behind one address may disagree with each other, and the clock must not jump between them.
const CONFIRM_MS = 60_000;

/** The API server's time: this computer's, corrected by the answers that pass through the returned transport. */
export function clusterClock(local: Clock, transport: Transport): { clock: Clock; transport: Transport } {
  let offset = 0;
  let latest = -Infinity;
  /** Since when every answer has shown the clock to be wrong. The first answer needs no confirmation. */
  let wrongSince: number | undefined = -Infinity;

  const now = () => {
    const time = local.now();
    // This computer's clock has been set back.
    offset += Math.max(0, latest - time);
    latest = time;
    return time + offset;
  };

  const request: Transport["request"] = (request, signal) => {
    const [sentAt, offsetThen] = [now(), offset];
    return transport.request(request, signal, (date) => {
      if (offset !== offsetThen) return;
      // The server read its clock at some time between the request and the answer.
      const [behindBy, aheadBy] = [date - now(), sentAt - date - RESOLUTION_MS];
      if (Math.max(behindBy, aheadBy) <= TOLERANCE_MS) return void (wrongSince = undefined);
      if (now() - (wrongSince ??= now()) < CONFIRM_MS) return;
      offset += behindBy > 0 ? behindBy + RESOLUTION_MS / 2 : -aheadBy - RESOLUTION_MS / 2;
      wrongSince = undefined;
    });
  };

  return {
    clock: { now, after: (ms, callback) => local.after(ms, callback) },
    transport: { request, watch: (...args) => transport.watch(...args), close: () => transport.close() },
  };
}
