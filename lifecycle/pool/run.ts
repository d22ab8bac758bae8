import { setMaxListeners } from "node:events";
import { Disruptions } from "../drain/disruptions.js";
import { EvictionStore } from "../drain/evictionStore.js";
import type { Attachments } from "../drain/volumeDetach.js";
import type { Workloads } from "../drain/workloads.js";
import { discoverEndpoint, type JoinEndpoint } from "../join/discovery.js";
import { ensureBootstrapRbac } from "../join/rbac.js";
import { Informer } from "../../kube/informer.js";
import { VolumeAttachments } from "../../kube/kinds.js";
import { lazily } from "../../support/lazily.js";
import { type Limiter, limiter } from "../../support/limiter.js";
import { resolveAmount } from "../plan/limits.js";
import { DrainSlots, lockPool, SUPERVISOR } from "../state/locks.js";
import type { TrackedMachine } from "../model/machine.js";
import { Placer } from "../plan/placement.js";
import { loadPool, type Pool, type PoolRequest } from "./load.js";
import { LeaseLost } from "../state/record.js";

// After a failure, other new machines get a moment to end too, so those with the same fault are cleaned up with it.
const SIBLING_GRACE_MS = 3000;
const MOST_CREATES_AT_ONCE = 25;
// A delete mostly waits for the cloud, so many more can be under way.
const MOST_DELETES_AT_ONCE = 250;

/** A pool whose lease we hold. Its `signal` aborts when the run is stopped or overtaken. */
export interface Run extends Pool {
  /** Also aborts at the first failure. It ends drains. */
  halted: AbortSignal;
  /** Aborts a moment after `halted`. It ends the wait for new machines, which are kept. */
  startsHalted: AbortSignal;
  failures: unknown[];
  fail(error: unknown): void;
  /** Whether a machine has come up at the wanted template and version. */
  canaryPassed: boolean;
  /** Whether outdated machines are waiting to be replaced. */
  rolling: boolean;
  placer: Placer;
  slots?: DrainSlots;
  limitCreates: Limiter;
  limitDeletes: Limiter;
  /** Until when the count of available machines need not be taken again. */
  enoughAvailableUntil: number;
  /** The one drain that may exceed `drain.maxUnavailable` for lack of room. */
  exceedsLimit?: TrackedMachine;
  /** The Nodes whose kubelet is restarting under its pods. */
  restartingKubelets: Set<string>;
  watchedPods?: Workloads;
  openDisruptions?: Disruptions;
  /** These start on first use. */
  evictionStore(): Promise<EvictionStore>;
  disruptions(): Promise<Disruptions>;
  attachments(): Promise<Attachments>;
  joinEndpoint(): Promise<JoinEndpoint>;
  /** Writes that nothing waits for until the run ends. */
  background: Set<Promise<unknown>>;
  /** Asks for the progress line to be written again. */
  onStatus: () => void;
}

export class Preempted extends Error {}

/** Takes the pool's lease, looks at the pool, and does the work. Every watch ends with it. */
export async function withRun<T>(request: PoolRequest, work: (run: Run) => Promise<T>): Promise<T> {
  const ended = new AbortController();
  const signal = linked(request.signal, ended.signal);
  const scope = { ...request, signal, api: request.api.with({ signal }) };
  const holder = `${request.purpose === "repair" ? SUPERVISOR : "pulumi"}-${request.randomText(10)}`;
  const lease = await lockPool(scope, request.owner, holder, {
    onLost: () => ended.abort(new LeaseLost()),
    onWanted: () => ended.abort(new Preempted("it was preempted by pulumi up")),
  });
  try {
    const pool = await loadPool({ ...scope, api: scope.api.guardedBy(lease.confirm) }, { watch: true });
    pool.record.data.writer = holder;
    return await work(newRun(pool, holder));
  } finally {
    ended.abort(new Error("the run has ended"));
    await lease.release();
  }
}

function newRun(pool: Pool, holder: string): Run {
  const { api, clock, spec, template } = pool;
  const halting = new AbortController();
  const haltingStarts = new AbortController();
  const halted = linked(pool.signal, halting.signal);
  const failures: unknown[] = [];
  const fail = (error: unknown) => {
    if (pool.signal.aborted || error === halted.reason || failures.includes(error)) return;
    failures.push(error);
    if (halted.aborted) return;
    halting.abort(new Error("another step failed"));
    const cancel = clock.after(SIBLING_GRACE_MS, () => haltingStarts.abort(halted.reason));
    pool.signal.addEventListener("abort", cancel, { once: true });
  };
  const watched = <T extends { ended: Promise<never> }>(watch: T) => (watch.ended.catch(fail), watch);
  watched(pool.nodes);
  const onLost = () => fail(new Error("This run could not renew its share of rollout.budget. Run pulumi up again."));
  const { budget } = spec.rollout;
  const run: Run = {
    ...pool,
    halted,
    startsHalted: linked(pool.signal, haltingStarts.signal),
    failures,
    fail,
    canaryPassed: false,
    rolling: false,
    placer: new Placer(
      template.traits.placements ?? [],
      new Set(pool.roster.all().map(({ entry }) => entry.placement?.zone)),
    ),
    slots: budget && new DrainSlots(api.with({ signal: halted }), budget, holder, { onLost }, pool.keepWhileBlocked),
    limitCreates: limiter(MOST_CREATES_AT_ONCE),
    limitDeletes: limiter(MOST_DELETES_AT_ONCE),
    enoughAvailableUntil: 0,
    restartingKubelets: new Set(),
    workloads: lazily(async () => (run.watchedPods = watched(await pool.workloads()))),
    evictionStore: lazily(() => new EvictionStore().read(api)),
    disruptions: lazily(async () => {
      const [workloads, store] = await Promise.all([run.workloads(), run.evictionStore()]);
      const scope = {
        ...{ api, clock, workloads, owner: pool.owner, drainTimeout: spec.drain.timeout },
        nodeNamed: (name: string) => pool.nodes.get(name),
        maxUnavailable: (replicas: number) => resolveAmount(spec.drain.maxUnavailable, replicas, Math.ceil),
      };
      return (run.openDisruptions = new Disruptions(scope, store));
    }),
    attachments: lazily(() =>
      new Informer(api, VolumeAttachments, { index: ({ spec }) => spec.nodeName }).start().then(watched),
    ),
    joinEndpoint: lazily(async () => {
      const [endpoint] = await Promise.all([
        discoverEndpoint(api, template.join, pool.cluster),
        usesToken(pool) && ensureBootstrapRbac(api),
      ]);
      return endpoint;
    }),
    background: new Set(),
    onStatus: () => {},
  };
  return run;
}

export function usesToken({ template: { join } }: Pick<Pool, "template">): boolean {
  return join !== undefined && !join.eks;
}

export function linked(...signals: AbortSignal[]): AbortSignal {
  const signal = AbortSignal.any(signals);
  setMaxListeners(0, signal);
  return signal;
}
