import type { Clock } from "../support/clock.js";
import { BadGateway, hasStatus, KubeError, LoginError, type Transport } from "./transport.js";

const WARM_UP_MS = 15_000;

/** A server that has just restarted rejects every request until it has loaded its accounts and roles, so that is retried. */
export function allowingWarmUp(transport: Transport, clock: Clock): Transport {
  let lastOutageAt = -Infinity;
  const judge = (error: unknown): never => {
    if (hasStatus(error, 0) || error instanceof BadGateway) lastOutageAt = clock.now();
    if (error instanceof LoginError || !hasStatus(error, 401, 403)) throw error;
    throw clock.now() - lastOutageAt < WARM_UP_MS ? new KubeError(503, error.message) : error;
  };
  return {
    request: (request, signal) => transport.request(request, signal).catch(judge),
    watch: (request, onEvent, signal) => transport.watch(request, onEvent, signal).catch(judge),
    close: () => transport.close(),
  };
}
