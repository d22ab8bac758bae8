import type { V1Pod } from "@kubernetes/client-node";
import { Informer } from "../../kube/informer.js";
import { nameOf, VolumeAttachments } from "../../kube/kinds.js";
import { anySignal, lazily, limiter, type Limiter } from "../../support/concurrency.js";
import { RecentReads } from "../../support/recentReads.js";
import { Monitor } from "../checks/monitor.js";
import { Disruptions, type DisruptionScope } from "../drain/disruptions.js";
import { EvictionStore } from "../drain/evictionStore.js";
import type { Attachments } from "../drain/volumeDetach.js";
import type { Workloads } from "../drain/workloads.js";
import { discoverEndpoint, type JoinEndpoint } from "../join/discovery.js";
import { ensureBootstrapRbac } from "../join/rbac.js";
import { type PoolServices, removesAllCapacity } from "../model/config.js";
import { type Baseline, isPastSaving, type TrackedMachine } from "../model/machine.js";
import { isTakenOver } from "../model/takeOver.js";
import { usesTlsBootstrap } from "../model/template.js";
import { resolveAmount } from "../plan/limits.js";
import { Placer } from "../plan/placement.js";
import { isTargetStable } from "../plan/stableTemplate.js";
import { DrainSlots } from "../state/locks.js";
import type { Cause } from "../plan/types.js";
import { type Pool, sizeOfPool } from "../state/poolState.js";
import type { EndpointTest } from "./loadBalancers.js";
import { notePreemptedDaemon } from "./lostDaemonSets.js";
import { isStillAwaited } from "./reconnect.js";

// After a failure, other new machines get a moment to end too, so those with the same fault are cleaned up with it.
const SIBLING_GRACE_MS = 3000;
const MOST_CREATES_AT_ONCE = 25;
// A delete mostly waits for the cloud, so many more can be under way.
const MOST_DELETES_AT_ONCE = 250;

/** What the steps of one run share. None of it is stored. */
export interface RolloutState {
  /** Aborts when the run is stopped, and at its first failure. It ends drains. */
  readonly halted: AbortSignal;
  /** Aborts a moment after `halted`. It ends the wait for new machines, which are kept. */
  readonly startsHalted: AbortSignal;
  readonly failures: unknown[];
  readonly fail: (error: unknown) => void;
  readonly placer: Placer;
  readonly slots?: DrainSlots;
  readonly limitCreates: Limiter;
  readonly limitDeletes: Limiter;
  /** One for each of `rollout.checks`. */
  readonly monitors: Monitor[];
  readonly isTargetStable: boolean;
  /** Whether a machine of an unfinished rollout was in service when the run began. */
  readonly hadCanary: boolean;
  /** The autoscaler may raise it during the run. */
  readonly sizeAtStart: number;
  /** The Nodes whose kubelet is restarting under its pods. */
  readonly restartingKubelets: Set<string>;
  /** The Nodes that were drained, and whose machines this run has ordered to be deleted. */
  readonly deletedNodes: Set<string>;
  /** Why each machine was drained. If its delete is called off, the next drain is held to the same terms. */
  readonly drainedFor: Map<TrackedMachine, Cause>;
  /** By name, the DaemonSets that were Ready on a Node before its drain, each with such a pod. */
  readonly drainedDaemons: Map<string, V1Pod>;
  /** By Node, those that were crashing there. They are not asked of a host that joins again under that name. */
  readonly downDaemons: Map<string, string[]>;
  /** The machines that this run has upgraded or patched, in that order, each with the pods that were Ready before. */
  readonly changedInPlace: Map<TrackedMachine, Baseline["ready"]>;
  /** Writes that nothing waits for until the run ends. */
  readonly background: Set<Promise<unknown>>;

  /** These start on first use. */
  readonly evictionStore: () => Promise<EvictionStore>;
  readonly disruptions: () => Promise<Disruptions>;
  readonly attachments: () => Promise<Attachments>;
  readonly joinEndpoint: () => Promise<JoinEndpoint>;
  /** Set once they have started. */
  watchedPods?: Workloads;
  openDisruptions?: Disruptions;
  /** The DaemonSets that were Ready on any of the pool's Nodes before the first drain. */
  daemonSetsAtFirst?: Set<string | undefined>;
  /** Set once a take-over has begun. It resolves when the pool's machines have passed the canary's checks. */
  poolServes?: Promise<void>;

  /** Whether a machine has come up at the wanted template and version. */
  canaryPassed: boolean;
  /** Whether the checks are yet to pass for the first time. */
  awaitsChecks: boolean;
  /** Whether this run has set about replacing machines that the program has outdated. */
  hasBegun: boolean;
  /** Whether a machine went without its soak, since its pods had no room. */
  owesSoak: boolean;
  /** Whether the latest plan has old machines to go, be it only once the checks have passed. */
  drainsOldNodes: boolean;
  /** Whether the latest plan lacks a machine that it cannot create yet. */
  isShort: boolean;
  /** Once the run has finished: the outdated machines that it had to leave. */
  left: string[];
  /** When the process last woke from being suspended. */
  readonly resumedAt: () => number;
  /** Set once evicted pods have lacked room. From then on a machine is drained only when its replacement serves. */
  needsAllRoom: boolean;
  /** Until when the available machines need not be counted again. */
  enoughAvailableUntil: number;
  /** When any Node of the cluster was last seen to lose its cordon. */
  uncordonedAt: number;
  /** When this run first saw each Node's latest cordon. */
  readonly cordonedAt: Map<string, number>;
  readonly localEndpoints: RecentReads<EndpointTest>;
  /** The one drain that may exceed `drain.maxUnavailable` for lack of room. */
  exceedsLimit?: TrackedMachine;
  /** The latest answer to whether any worker is left outside the pools being deleted. */
  lastWorkers?: { at: number; noneRemain: boolean };
  /** Asks for the progress line to be written again. */
  onStatus: () => void;
  /** Asks for a new plan, since the pool's control has changed. */
  onWish: () => void;
}

/** A pool whose lease is held. */
export interface Run extends Pool {
  readonly rollout: RolloutState;
}

export function startRollout({ config, services, state: loaded }: Pool, holder: string, resumedAt: () => number): Run {
  const { api, clock } = services;
  const { spec, owner } = config;
  const { template, nodes, machines } = loaded;
  const halting = haltOnFailure(services);
  const { halted, fail } = halting;
  const watched = <T extends { ended: Promise<never> }>(watch: T) => (watch.ended.catch(fail), watch);
  watched(nodes);
  const state = { ...loaded, workloads: lazily(async () => (rollout.watchedPods = watched(await loaded.workloads()))) };
  const onLost = () => fail(new Error("This run could not renew its rollout.budget Lease. Run pulumi up again."));
  const { budget, checks = [] } = spec.rollout;
  const rollout: RolloutState = {
    ...halting,
    placer: new Placer(template.traits.placements ?? []),
    slots: budget && new DrainSlots(api.with({ signal: halted }), budget, holder, { onLost }, services.leaseKeeper),
    limitCreates: limiter(MOST_CREATES_AT_ONCE),
    limitDeletes: limiter(MOST_DELETES_AT_ONCE),
    hadCanary: machines.serving().some(({ stored }) => stored.staged),
    restartingKubelets: new Set(),
    deletedNodes: new Set(),
    drainedFor: new Map(),
    drainedDaemons: new Map(),
    downDaemons: new Map(Object.entries(state.record.data.downDaemons ?? {})),
    changedInPlace: new Map(),
    background: new Set(),
    evictionStore: lazily(() => new EvictionStore().read(api)),
    disruptions: lazily(async () => {
      const [workloads, store] = await Promise.all([state.workloads(), rollout.evictionStore()]);
      const scope: DisruptionScope = {
        ...{ api, clock, workloads, owner, drainTimeout: spec.drain.timeout, soaks: spec.rollout.soak > 0 },
        removesAllCapacity: removesAllCapacity(config),
        // A pod that is bound to a Node which was taken over comes back no more than if that were gone.
        nodeNamed: (name: string) => (isTakenOver(nodes.get(name)) ? undefined : nodes.get(name)),
        isUntried: (name: string) => {
          const machine = machines.onNodeNamed(name);
          return !machine || !!machine.stored.staged || !!machine.activity.isNew;
        },
        kindOfNode: (name: string) => {
          const machine = machines.onNodeNamed(name);
          // A host's name may be in use again, and a delete may have been given up.
          const isGoing =
            !machine || isPastSaving(machine) || (machine.stored.phase === "deleting" && !!machine.activity.action);
          if (rollout.deletedNodes.has(name) && isGoing) return "deleted";
          if (isTakenOver(nodes.get(name))) return "takenOver";
          return machine && !machine.isForeign ? "own" : "other";
        },
        isLeaving: (name: string) => !!machines.onNodeNamed(name)?.activity.marks.avoided,
        isStillAwaited: (pod) => {
          const machine = machines.onNodeNamed(pod.spec?.nodeName);
          const wasChanged = !!machine && (!!machine.stored.baseline || rollout.changedInPlace.has(machine));
          return isStillAwaited({ config, services, state }, pod, wasChanged);
        },
        onPreempted: (victim) => notePreemptedDaemon({ config, services, state, rollout }, victim),
        maxUnavailable: (replicas: number) => resolveAmount(spec.drain.maxUnavailable, replicas, Math.ceil),
      };
      return (rollout.openDisruptions = new Disruptions(scope, store));
    }),
    attachments: lazily(() =>
      new Informer(api, VolumeAttachments, { index: ({ spec }) => spec.nodeName }).start().then(watched),
    ),
    joinEndpoint: lazily(async () => {
      const [endpoint] = await Promise.all([
        discoverEndpoint(api, template.join, config.cluster),
        usesTlsBootstrap(template) && ensureBootstrapRbac(api),
      ]);
      return endpoint;
    }),
    monitors: checks.map((check) => new Monitor({ ...services, signal: halted }, check, spec.drain.timeout)),
    isTargetStable: isTargetStable({ config, state }),
    sizeAtStart: sizeOfPool({ config, state }),
    awaitsChecks: checks.length > 0,
    hasBegun: false,
    owesSoak: false,
    left: [],
    resumedAt,
    canaryPassed: false,
    drainsOldNodes: false,
    isShort: false,
    needsAllRoom: false,
    enoughAvailableUntil: 0,
    uncordonedAt: -Infinity,
    cordonedAt: new Map(
      nodes
        .all()
        .filter(({ spec }) => spec?.unschedulable)
        .map((node) => [nameOf(node), clock.now()]),
    ),
    localEndpoints: new RecentReads(clock),
    onStatus: () => {},
    onWish: () => {},
  };
  nodes.subscribe((node, previous) => {
    if (node && previous?.spec?.unschedulable && !node.spec?.unschedulable) rollout.uncordonedAt = clock.now();
    if (node?.spec?.unschedulable && !previous?.spec?.unschedulable) rollout.cordonedAt.set(nameOf(node), clock.now());
  });
  return { config, services, state, rollout };
}

function haltOnFailure({ clock, signal }: PoolServices) {
  const halting = new AbortController();
  const haltingStarts = new AbortController();
  const halted = anySignal(signal, halting.signal);
  const failures: unknown[] = [];
  const fail = (error: unknown) => {
    if (signal.aborted || error === halted.reason || failures.includes(error)) return;
    failures.push(error);
    if (halted.aborted) return;
    halting.abort(new Error("another step failed"));
    const cancel = clock.after(SIBLING_GRACE_MS, () => haltingStarts.abort(halted.reason));
    signal.addEventListener("abort", cancel, { once: true });
  };
  return { halted, startsHalted: anySignal(signal, haltingStarts.signal), failures, fail };
}
