// A run compares its time with the cluster's timestamps and with those that other computers have stored.
import type { Clock } from "../support/clock.js";
import { createdAt } from "./kinds.js";
import type { Transport } from "./transport.js";

// The Date header and timestamps have whole seconds.
const RESOLUTION_MS = 1000;
const TOLERANCE_MS = 1500;
// API servers behind one address may disagree with each other, and the clock must not jump between them.
const CONFIRM_MS = 60_000;

/** How far a clock is behind a `date` that was read between two of its own readings. 0 if they agree. */
function errorOf(date: number, from: number, to: number): number {
  const [behindBy, aheadBy] = [date - to, from - date - RESOLUTION_MS];
  if (Math.max(behindBy, aheadBy) <= TOLERANCE_MS) return 0;
  return behindBy > 0 ? behindBy + RESOLUTION_MS / 2 : -aheadBy - RESOLUTION_MS / 2;
}

/** The API server's time: this computer's, corrected by the answers that pass through the returned transport. */
export function clusterClock(local: Clock, transport: Transport): { clock: Clock; transport: Transport } {
  let offset = 0;
  let latest = -Infinity;
  /** Since when every answer has shown the clock to be wrong. The first answer needs no confirmation. */
  let wrongSince: number | undefined = -Infinity;
  /** A proxy may send a Date of its own, while a new object's timestamp is the API server's. */
  let trustsHeader = true;

  const now = () => {
    const time = local.now();
    // This computer's clock has been set back.
    offset += Math.max(0, latest - time);
    latest = time;
    return time + offset;
  };

  const request: Transport["request"] = async (request, signal) => {
    const [sentAt, offsetThen] = [now(), offset];
    const startedAt = sentAt - offsetThen;
    const follow = (date: number) => {
      const [endedAt, error] = [now() - offset, errorOf(date, startedAt + offset, now())];
      // Two clocks that agree outvote a third.
      if (error !== 0 && errorOf(date, startedAt, endedAt) === 0) offset = 0;
      else if (error !== 0 && now() - (wrongSince ??= now()) < CONFIRM_MS) return;
      else offset += error;
      wrongSince = undefined;
    };
    let header: number | undefined;
    const answer = await transport.request(request, signal, (date) => {
      header = date;
      if (trustsHeader && offset === offsetThen) follow(date);
    });
    const created = request.method === "POST" && createdAt(answer ?? {});
    if (!created || header === undefined) return answer;
    const tookMs = now() - offset - startedAt;
    const agrees = errorOf(header, created, created + RESOLUTION_MS + tookMs) === 0;
    if (trustsHeader && !agrees) wrongSince = -Infinity;
    trustsHeader = agrees;
    if (!agrees) follow(created);
    return answer;
  };

  return {
    clock: { now, after: (ms, callback) => local.after(ms, callback) },
    transport: { request, watch: (...args) => transport.watch(...args), close: () => transport.close() },
  };
}
