import { untilAborted } from "../support/clock.js";
import { messageOf } from "../support/log.js";
import { LoginError } from "./transport.js";

/** A token, a client certificate or both, as a plugin or an identity provider issued them. */
export interface Issued {
  token?: string;
  cert?: string;
  key?: string;
  expiresAt?: number;
}

const RENEW_AHEAD_MS = 60_000;
// A request takes time to arrive, and two clocks never quite agree.
const EXPIRY_MARGIN_MS = 5000;
// A plugin with a cache of its own gives the same answer until late, and is not asked in a tight loop meanwhile.
const LEAST_REUSE_MS = 1000;

/** Keeps a short-lived credential fresh. Requests that need a new one at the same time share one login. */
export class Login {
  private held?: { issued: Issued; renewAt: number; usableUntil: number };
  private pending?: { result: Promise<Issued>; waiting: number; unwanted: AbortController };
  private hasIssued = false;

  constructor(private readonly issue: (signal: AbortSignal) => Promise<Issued>) {}

  /** Renewal starts ahead of expiry and holds up no request. `closed` ends one that nobody is waiting for. */
  async current(signal: AbortSignal, closed: AbortSignal): Promise<Issued> {
    const { held } = this;
    const now = Date.now();
    if (!held || now >= held.usableUntil) {
      signal.throwIfAborted();
      // A lease renewal times out in seconds. If that killed the plugin, a slow one would never finish.
      if (this.hasIssued && !this.pending) this.renew(closed).catch(() => {});
      return this.renew(signal);
    }
    if (now >= held.renewAt && !this.pending) {
      held.renewAt = (now + held.usableUntil) / 2 + LEAST_REUSE_MS;
      // A failure is reported if it repeats once the held credential has run out.
      this.renew(closed).catch(() => {});
    }
    return held.issued;
  }

  /** Forgets a credential that the server refused, unless it has been replaced already. */
  discard(issued: Issued): void {
    if (this.held?.issued === issued) this.held = undefined;
  }

  private async renew(signal: AbortSignal): Promise<Issued> {
    signal.throwIfAborted();
    const unwanted = new AbortController();
    const pending = (this.pending ??= { result: this.obtain(unwanted.signal), waiting: 0, unwanted });
    pending.waiting++;
    try {
      return await untilAborted(pending.result, signal);
    } finally {
      if (--pending.waiting === 0) {
        this.pending = undefined;
        pending.unwanted.abort();
      }
    }
  }

  private async obtain(signal: AbortSignal): Promise<Issued> {
    const issued = await this.issue(signal).catch((error: unknown) => {
      throw new LoginError(messageOf(error));
    });
    const now = Date.now();
    const lifeMs = (issued.expiresAt ?? Infinity) - now;
    const ahead = (ms: number) => now + Math.max(lifeMs - ms, LEAST_REUSE_MS);
    this.hasIssued = true;
    this.held = {
      issued,
      renewAt: ahead(Math.min(RENEW_AHEAD_MS, lifeMs / 2)),
      usableUntil: now + Math.max(lifeMs - Math.min(EXPIRY_MARGIN_MS, lifeMs / 4), 0),
    };
    return issued;
  }
}
