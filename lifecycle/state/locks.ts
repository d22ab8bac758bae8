import type { KubeApi } from "../../kube/api.js";
import { Leases, nameOf, SYSTEM_NAMESPACE } from "../../kube/kinds.js";
import { type HeldLease, LEASE_DURATION_MS, type LeaseEvents, type LeaseKeeper, LeaseTaker } from "../../kube/lease.js";
import { sleep } from "../../support/clock.js";
import { limiter } from "../../support/concurrency.js";
import type { PoolServices } from "../model/config.js";
import { LABEL } from "../model/labels.js";
import { recordName } from "./record.js";

export const SUPERVISOR = "supervisor";
const POLL_MS = 500;
// Long enough for a dead run's lease to lapse, or for a supervisor to yield.
const MOST_WAIT_MS = 20_000;

/** A supervisor has yielded the pool to `pulumi up`. */
export class Preempted extends Error {}

export class PoolBusy extends Error {
  constructor(holder: string | undefined) {
    super(`Another run (${holder}) holds this pool's lease and is still active. Try again when it has ended.`);
  }
}

/** Keeps two runs off one pool. A supervisor is asked to yield. */
export async function lockPool(
  { api, log, leaseKeeper }: PoolServices,
  owner: string,
  holder: string,
  events: LeaseEvents,
): Promise<HeldLease> {
  const { clock, signal } = api.options;
  const taker = new LeaseTaker(api, holder, leaseKeeper);
  const name = recordName(owner);
  for (let waited = 0; ; waited += POLL_MS) {
    const askedAt = clock.now();
    const current = await api.get(Leases, { namespace: SYSTEM_NAMESPACE, name });
    // After an outage, a lease has its whole time to lapse again.
    if (clock.now() - askedAt >= LEASE_DURATION_MS / 4) waited = 0;
    const held = await taker.take({ name, labels: { [LABEL.pool]: owner } }, current, events);
    if (held) return held;
    const other = current?.spec?.holderIdentity;
    if (waited >= MOST_WAIT_MS) throw new PoolBusy(other);
    if (waited === 0) log.progress("waiting for another run's lease on this pool");
    if (current && other?.startsWith(SUPERVISOR) && !holder.startsWith(SUPERVISOR)) await taker.askFor(current);
    await sleep(clock, POLL_MS, signal);
  }
}

/** The drains that pools across stacks share under `rollout.budget`: one lease a slot, so a dead run's slots lapse. */
export class DrainSlots {
  private readonly inTurn = limiter(1);
  private readonly taken = new Set<string>();
  private readonly taker: LeaseTaker;

  constructor(
    private readonly api: KubeApi,
    private readonly budget: { name: string; maxDraining: number },
    holder: string,
    private readonly events: LeaseEvents,
    keeper?: LeaseKeeper,
  ) {
    this.taker = new LeaseTaker(api, holder, keeper);
  }

  /** Waits for a slot, for as long as it is `wanted`. */
  take(wanted: AbortSignal): Promise<{ confirm: () => Promise<void>; release: () => Promise<void> }> {
    const { clock, signal } = this.api.options;
    const labels = { "muster/budget": this.budget.name };
    const selection = { namespace: SYSTEM_NAMESPACE, labelSelector: `muster/budget=${this.budget.name}` };
    return this.inTurn(async () => {
      for (;;) {
        wanted.throwIfAborted();
        const ours = new Set(this.taken);
        const leases = new Map((await this.api.list(Leases, selection)).items.map((lease) => [nameOf(lease), lease]));
        for (let slot = 0; slot < this.budget.maxDraining; slot++) {
          const name = `muster-budget-${this.budget.name}-${slot}`;
          const held = !ours.has(name) && (await this.taker.take({ name, labels }, leases.get(name), this.events));
          if (!held) continue;
          this.taken.add(name);
          return { confirm: held.confirm, release: () => held.release().finally(() => this.taken.delete(name)) };
        }
        await sleep(clock, POLL_MS, signal);
      }
    });
  }
}
