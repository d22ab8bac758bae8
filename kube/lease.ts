import type { V1Lease } from "@kubernetes/client-node";
import { sleep, withDeadline } from "../support/clock.js";
import type { KubeApi } from "./api.js";
import { Leases, nameOf, refOf, SYSTEM_NAMESPACE } from "./kinds.js";
import { ignoring, KubeError } from "./transport.js";

export const LEASE_DURATION_MS = 10_000;
const RENEW_MS = 2000;
// A holder that has not renewed for this long writes nothing until it has, since the lease may be about to expire.
const RENEW_DEADLINE_MS = 6000;
const RENEW_TIMEOUT_MS = 5000;
const WANTED = "muster/wanted";
const NOTIFIED = "muster/notified";
const STATUS = "muster/status";

export type LeaseKeeper = (name: string, holder: string) => () => void;

export interface LeaseEvents {
  /** Called only once another holder has been seen, or may have come and gone. */
  onLost(): void;
  /** Another run has asked the holder to release the lease. */
  onWanted?(): void;
  /** Someone has called `notifyHolder`. */
  onNotified?(): void;
  /** What each renewal tells whoever reads the lease. */
  status?(): string;
}

/** Takes leases for one holder. One has expired once we have seen it go unrenewed, so clock skew is harmless. */
export class LeaseTaker {
  private readonly sightings = new Map<string, { state: string; since: number; latest: number }>();

  constructor(
    private readonly api: KubeApi,
    private readonly holder: string,
    private readonly keeper?: LeaseKeeper,
  ) {}

  /** Takes the lease, of which `current` was just read, unless it is held or someone else is quicker. */
  async take(
    metadata: { name: string; labels: Record<string, string> },
    current: V1Lease | undefined,
    events: LeaseEvents,
  ): Promise<HeldLease | undefined> {
    if (current && current.spec?.holderIdentity !== this.holder && !this.hasLapsed(current)) return undefined;
    const lease = {
      metadata: { ...metadata, namespace: SYSTEM_NAMESPACE, resourceVersion: current?.metadata?.resourceVersion },
      spec: { holderIdentity: this.holder, leaseDurationSeconds: LEASE_DURATION_MS / 1000, ...renewal(this.api) },
    } as V1Lease;
    const sentAt = this.api.options.clock.now();
    const write = current ? this.api.replace(Leases, lease).catch(ignoring(404)) : this.api.create(Leases, lease);
    const taken = await write.catch(ignoring(409));
    return taken && new HeldLease(this.api, taken, sentAt, events, this.keeper);
  }

  async askFor(lease: V1Lease): Promise<void> {
    if (lease.metadata?.annotations?.[WANTED]) return;
    const metadata = { resourceVersion: lease.metadata?.resourceVersion, annotations: { [WANTED]: this.holder } };
    await this.api.patch(Leases, refOf(lease), { metadata }).catch(ignoring(404, 409));
  }

  private hasLapsed(lease: V1Lease): boolean {
    const now = this.api.options.clock.now();
    const state = `${lease.spec?.holderIdentity} ${String(lease.spec?.renewTime)}`;
    const before = this.sightings.get(nameOf(lease));
    // While we could not read it, its holder could probably not renew it.
    const since = before?.state === state && now - before.latest < LEASE_DURATION_MS / 2 ? before.since : now;
    this.sightings.set(nameOf(lease), { state, since, latest: now });
    return now - since >= LEASE_DURATION_MS;
  }
}

/** Renews itself until it is released. */
export class HeldLease {
  private readonly released = new AbortController();
  private readonly api: KubeApi;
  private renewing: Promise<void> | undefined;
  /** When the process was last known to run. */
  private awakeAt: number;
  private wokeAt = -Infinity;

  constructor(
    api: KubeApi,
    private lease: V1Lease,
    /** When the write was sent, since its answer may reach a suspended process much later. */
    private renewedAt: number,
    private readonly events: LeaseEvents,
    keeper?: LeaseKeeper,
  ) {
    // It must outlast a stopped run's clean-up, and not queue behind the run's other requests.
    this.api = api.with({
      signal: this.released.signal,
      retryTimeoutMs: 0,
      limit: (work) => work(),
      beforeWrite: undefined,
    });
    this.awakeAt = api.options.clock.now();
    const stopKeeping = keeper?.(nameOf(lease), lease.spec?.holderIdentity ?? "");
    void this.keepRenewing().catch(() => stopKeeping?.());
  }

  /** Resolves if the lease is certainly still ours. It rejects with what keeps it from being renewed. */
  readonly confirm = async (): Promise<void> => {
    this.released.signal.throwIfAborted();
    while (this.isOverdue) await this.renew();
  };

  /** When the process last woke from a suspension, as when a laptop sleeps. The asker's timer may be the first to fire. */
  readonly resumedAt = (): number => {
    const now = this.api.options.clock.now();
    if (now - this.awakeAt >= RENEW_DEADLINE_MS) this.wokeAt = this.awakeAt = now;
    // What looked like a suspension may have been a wrong step of the clock, since corrected.
    return (this.wokeAt = Math.min(this.wokeAt, now));
  };

  /** Never fails, since a lease that is left behind just expires. */
  async release(): Promise<void> {
    this.released.abort();
    const api = this.api.with({ signal: new AbortController().signal });
    try {
      // A renewal that was under way may still land.
      for (let attempt = 0; attempt < 2; attempt++) {
        const current = await api.get(Leases, refOf(this.lease));
        if (!current || !this.isOurs(current)) return;
        const removal = api.delete(Leases, refOf(current), { resourceVersion: current.metadata?.resourceVersion });
        if (await removal.then(() => true, ignoring(409))) return;
      }
    } catch {
      return;
    }
  }

  private get isOverdue(): boolean {
    return this.api.options.clock.now() - this.renewedAt >= RENEW_DEADLINE_MS;
  }

  private async keepRenewing(): Promise<never> {
    const { clock } = this.api.options;
    const timed = async (wait: Promise<void>) => {
      await wait;
      this.resumedAt();
      this.awakeAt = clock.now();
    };
    for (;;) {
      await timed(sleep(clock, RENEW_MS, this.released.signal));
      // A failure shows when a write waits for `confirm`.
      await timed(this.renew().catch(() => {}));
    }
  }

  private renew(): Promise<void> {
    const timedOut = () => new KubeError(0, "the request to the API server timed out");
    return (this.renewing ??= withDeadline(this.api.options, RENEW_TIMEOUT_MS, timedOut, async (signal) => {
      const api = this.api.with({ signal });
      const startedAt = api.options.clock.now();
      let renewed = await patchRenewal(api, this.lease, this.events.status?.());
      while (!renewed) renewed = await this.renewAfterConflict(api);
      this.lease = renewed;
      this.renewedAt = startedAt;
    }).finally(() => (this.renewing = undefined)));
  }

  private async renewAfterConflict(api: KubeApi): Promise<V1Lease | undefined> {
    const current = await api.get(Leases, refOf(this.lease));
    if (current && this.isOurs(current)) {
      const { annotations } = current.metadata ?? {};
      if (annotations?.[WANTED]) this.events.onWanted?.();
      if (annotations?.[NOTIFIED] !== this.lease.metadata?.annotations?.[NOTIFIED]) this.events.onNotified?.();
      return patchRenewal(api, current);
    }
    if (!current && api.options.clock.now() - this.renewedAt < LEASE_DURATION_MS) {
      // It cannot have expired yet, so a person deleted it, perhaps with a notification on it.
      this.events.onNotified?.();
      const metadata = { ...refOf(this.lease), labels: this.lease.metadata?.labels };
      return api.create(Leases, { metadata, spec: { ...this.lease.spec, ...renewal(api) } }).catch(ignoring(409));
    }
    this.events.onLost();
    this.released.abort(new Error(`the lease ${nameOf(this.lease)} was taken over by another run`));
    throw this.released.signal.reason;
  }

  private isOurs(lease: V1Lease): boolean {
    return lease.spec?.holderIdentity === this.lease.spec?.holderIdentity;
  }
}

/** Makes the holder of a lease, if there is one, hear `onNotified` at its next renewal. `token` is new each time. */
export async function notifyHolder(api: KubeApi, name: string, token: string): Promise<void> {
  const patch = { metadata: { annotations: { [NOTIFIED]: token } } };
  await api.patch(Leases, { namespace: SYSTEM_NAMESPACE, name }, patch).catch(ignoring(404));
}

/** What the holder last said through `LeaseEvents.status`. */
export const holderStatus = (lease: V1Lease): string | undefined => lease.metadata?.annotations?.[STATUS];

function patchRenewal(api: KubeApi, lease: V1Lease, status?: string): Promise<V1Lease | undefined> {
  const annotations = status === undefined || status === holderStatus(lease) ? undefined : { [STATUS]: status };
  const patch = { metadata: { resourceVersion: lease.metadata?.resourceVersion, annotations }, spec: renewal(api) };
  return api.patch(Leases, refOf(lease), patch).catch(ignoring(404, 409));
}

export async function renewIfHeld(api: KubeApi, name: string, holder: string): Promise<void> {
  const lease = await api.get(Leases, { namespace: SYSTEM_NAMESPACE, name });
  if (lease?.spec?.holderIdentity === holder) await patchRenewal(api, lease);
}

// The API insists on microseconds.
function renewal(api: KubeApi): object {
  return { renewTime: new Date(api.options.clock.now()).toISOString().replace("Z", "000Z") };
}
