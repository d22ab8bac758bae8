import type { Clock } from "../support/clock.js";
import { BadGateway, hasStatus, KubeError, LoginError, type Transport } from "./transport.js";

const WARM_UP_MS = 15_000;
// Once it has allowed one request, it is about to know every role.
const LAST_ROLES_MS = 2000;

/** A server that has just restarted rejects every request until it has loaded its accounts and roles, so that is retried. */
export function allowingWarmUp(transport: Transport, clock: Clock): Transport {
  let outages = 0;
  let warmAt = -Infinity;
  const judge = (error: unknown): never => {
    if (hasStatus(error, 0) || error instanceof BadGateway) {
      outages++;
      warmAt = clock.now() + WARM_UP_MS;
    }
    if (error instanceof LoginError || !hasStatus(error, 401, 403)) throw error;
    throw clock.now() < warmAt ? new KubeError(503, error.message) : error;
  };
  return {
    async request(request, signal) {
      const before = outages;
      const answer = await transport.request(request, signal).catch(judge);
      // Anyone may read the version.
      if (request.kind && outages === before) warmAt = Math.min(warmAt, clock.now() + LAST_ROLES_MS);
      return answer;
    },
    watch: (request, onEvent, signal) => transport.watch(request, onEvent, signal).catch(judge),
    close: () => transport.close(),
  };
}
