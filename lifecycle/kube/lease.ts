import type { V1Lease } from "@kubernetes/client-node";
import { sleep } from "../clock.js";
import type { KubeApi } from "./api.js";
import { Leases, nameOf, refOf, SYSTEM_NAMESPACE } from "./kinds.js";
import { ignoring, isTransient } from "./transport.js";

const DURATION_MS = 10_000;
const RENEW_MS = 2000;
const WANTED = "muster/wanted";

export interface LeaseEvents {
  onLost(): void;
  /** Someone has asked the holder to give way. */
  onWanted?(): void;
}

/** Takes leases for one holder. A lease has lapsed once we have watched it stand still, so no two clocks must agree. */
export class LeaseTaker {
  private readonly sightings = new Map<string, { state: string; since: number; latest: number }>();

  constructor(
    private readonly api: KubeApi,
    private readonly holder: string,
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
      spec: { holderIdentity: this.holder, leaseDurationSeconds: DURATION_MS / 1000, ...renewal(this.api) },
    } as V1Lease;
    const write = current ? this.api.replace(Leases, lease).catch(ignoring(404)) : this.api.create(Leases, lease);
    const taken = await write.catch(ignoring(409));
    return taken && new HeldLease(this.api, taken, events);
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
    const since = before?.state === state && now - before.latest < DURATION_MS / 2 ? before.since : now;
    this.sightings.set(nameOf(lease), { state, since, latest: now });
    return now - since >= DURATION_MS;
  }
}

/** Renews itself until it is released. */
export class HeldLease {
  private readonly released = new AbortController();
  private readonly api: KubeApi;

  constructor(
    api: KubeApi,
    private readonly lease: V1Lease,
    private readonly events: LeaseEvents,
  ) {
    // It must outlast a stopped run's clean-up, and not queue behind the run's other requests.
    this.api = api.with({ signal: this.released.signal, patienceMs: 0, limit: (work) => work() });
    this.keepRenewing().catch(() => this.released.signal.aborted || events.onLost());
  }

  /** Never fails, since a lease that stays behind only lapses. */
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

  private async keepRenewing(): Promise<void> {
    let known: V1Lease | undefined = this.lease;
    for (;;) {
      await sleep(this.api.options.clock, RENEW_MS, this.released.signal);
      try {
        known = (await this.renew(known)) ?? (await this.renew(await this.reread()));
      } catch (error) {
        if (!isTransient(error)) throw error;
      }
    }
  }

  private async renew(known: V1Lease | undefined): Promise<V1Lease | undefined> {
    const patch = { metadata: { resourceVersion: known?.metadata?.resourceVersion }, spec: renewal(this.api) };
    return known && this.api.patch(Leases, refOf(known), patch).catch(ignoring(404, 409));
  }

  private async reread(): Promise<V1Lease> {
    const current = await this.api.get(Leases, refOf(this.lease));
    if (!current || !this.isOurs(current)) throw new Error("the lease has another holder");
    if (current.metadata?.annotations?.[WANTED]) this.events.onWanted?.();
    return current;
  }

  private isOurs(lease: V1Lease): boolean {
    return lease.spec?.holderIdentity === this.lease.spec?.holderIdentity;
  }
}

// The API insists on microseconds.
function renewal(api: KubeApi): object {
  return { renewTime: new Date(api.options.clock.now()).toISOString().replace("Z", "000Z") };
}
