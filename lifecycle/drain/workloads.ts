import type { V1DaemonSet, V1Pod } from "@kubernetes/client-node";
import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import type { KubeApi } from "../../kube/api.js";
import { Informer } from "../../kube/informer.js";
import { Budgets, DaemonSets, keyOf, nameOf, Pods, uidOf } from "../../kube/kinds.js";
import { RecentReads } from "../../support/recentReads.js";
import { Allowances, type Budget, bypassesBudgets, selects } from "./budgets.js";
import {
  type Controller,
  displacedFrom,
  isArgoRollout,
  ordinalOf,
  readMinReadyMs,
  replicaSetOf,
  templateHashOf,
  workloadName,
  workloadOf,
} from "./controllers.js";
import { DeploymentReader } from "./deployments.js";
import {
  controllerOf,
  isActive,
  isDaemon,
  isFinished,
  isOwnedBy,
  isPodReady,
  isTerminating,
  runsToCompletion,
} from "./podRules.js";
import { countPlaced, FALTERING_MS, hasProbe, hasStarted, type Placed, trimPod } from "./podStatus.js";
import { PodStops } from "./podStops.js";
import { dateRestarts } from "./restartTimes.js";
import { SharedBudgets } from "./sharedBudgets.js";
import { StatefulSetReader } from "./statefulSets.js";
import { SurgeLedger } from "./surgeLedger.js";

// Up to this many pods, a consistent list is cheap even where the API server answers it by reading them all from etcd.
const MOST_PODS_FOR_CONSISTENT_LIST = 2000;
const DAEMON_SET_FRESH_MS = 5000;
// Without a probe, a container that crashes at its start is Ready for a moment.
const UNPROBED_SETTLE_MS = 3000;
const NO_PODS: V1Pod[] = [];

type PodListener = (pod?: V1Pod, previous?: V1Pod) => void;

/** The cluster's pods and disruption budgets: one watch each, shared by all the drains of a run. */
export class Workloads {
  readonly pods: Informer<V1Pod>;
  readonly allowances = new Allowances();
  readonly stops = new PodStops();
  readonly deployments: DeploymentReader;
  readonly statefulSets: StatefulSetReader;
  readonly sharedBudgets: SharedBudgets;
  /** When the pods were last listed again, as after an outage of the API server. */
  resumedAt = -Infinity;
  private readonly surges = new Map<string, SurgeLedger>();
  private readonly budgets: Informer<Budget>;
  private readonly changes = new EventEmitter().setMaxListeners(0);
  private readonly daemonSets = new Map<string, boolean>();
  private readonly daemonSetReads: RecentReads<V1DaemonSet | undefined>;
  /** The budgets that select pods of one namespace and labels, since a namespace may have thousands. */
  private readonly budgetKeys = new Map<string, string[]>();
  /** By workload name. `list` is made anew after each change, so its identity tells whether there was one. */
  private readonly groups = new Map<string, { pods: Map<string, V1Pod>; list?: V1Pod[] }>();
  private readonly readyAt = new WeakMap<V1Pod, number>();
  private readonly unreadyAt = new WeakMap<V1Pod, number>();
  private readonly minReady = new Map<string, number>();
  private readonly atFirst = new Map<string, { ready: number; placed: Placed }>();
  private readonly unready = new Map<string, V1Pod>();
  private loaded = false;

  private constructor(private readonly api: KubeApi) {
    this.daemonSetReads = new RecentReads(api.options.clock);
    this.deployments = new DeploymentReader(api);
    this.statefulSets = new StatefulSetReader(api);
    this.sharedBudgets = new SharedBudgets(api.options.clock);
    this.pods = new Informer(api, Pods, { trim: (pod) => this.trim(pod), index: (pod) => pod.spec?.nodeName });
    this.budgets = new Informer(api, Budgets, { trim: trimBudget, index: (budget) => budget.metadata?.namespace });
    this.pods.onResume = () => (this.resumedAt = api.options.clock.now());
    this.pods.subscribe((pod, previous) => this.onPod(pod, previous));
    this.budgets.subscribe((budget, previous) => {
      if (!isDeepStrictEqual(budget?.spec?.selector, previous?.spec?.selector)) this.budgetKeys.clear();
      if (budget && previous) this.sharedBudgets.onBudget(budget, previous);
      this.changes.emit(`budget ${keyOf(budget ?? previous ?? {})}`);
    });
  }

  static async read(api: KubeApi, { watch }: { watch: boolean }): Promise<Workloads> {
    const workloads = new Workloads(api);
    await Promise.all([workloads.pods, workloads.budgets].map((cache) => (watch ? cache.start() : cache.load())));
    workloads.loaded = true;
    for (const name of workloads.names()) {
      const pods = workloads.podsOf(name);
      workloads.atFirst.set(name, { ready: pods.filter(isPodReady).length, placed: countPlaced(pods) });
    }
    await workloads.learnFirstOrdinals();
    return workloads;
  }

  /** Rejects when a watch has ended for good. */
  get ended(): Promise<never> {
    return Promise.race([this.pods.ended, this.budgets.ended]);
  }

  podsOn(nodeName: string): V1Pod[] {
    return this.pods.indexed(nodeName);
  }

  unreadyPods(): V1Pod[] {
    return [...this.unready.values()];
  }

  names(): string[] {
    return [...this.groups.keys()];
  }

  podsOf(workload: string): V1Pod[] {
    const group = this.groups.get(workload);
    return group ? (group.list ??= [...group.pods.values()]) : NO_PODS;
  }

  surgeOf(workload: string): SurgeLedger {
    const ledger = this.surges.get(workload) ?? new SurgeLedger(workload);
    this.surges.set(workload, ledger);
    return ledger;
  }

  /** Whether the pod is Ready, and has been for long enough where no probe vouches for it. */
  isRunning(pod: V1Pod): boolean {
    const now = this.api.options.clock.now();
    return (
      hasStarted(pod, now) && !isTerminating(pod) && (hasProbe(pod) || now - this.readySince(pod) >= UNPROBED_SETTLE_MS)
    );
  }

  /** The controller's `minReadySeconds`, in milliseconds. It is read in the background, and is infinite until then. */
  minReadyOf(controller: Controller): number {
    const name = workloadName(controller);
    if (!this.minReady.has(name)) {
      this.minReady.set(name, Infinity);
      const revision = isArgoRollout(controller) && this.podsOf(name).map(templateHashOf).at(-1);
      readMinReadyMs(this.api, revision ? replicaSetOf(controller, revision) : controller).then(
        (ms) => {
          this.minReady.set(name, ms);
          this.changes.emit(`workload ${name}`);
        },
        // It is asked again, and the wait for it is limited by the caller.
        () => this.minReady.delete(name),
      );
    }
    return this.minReady.get(name) ?? 0;
  }

  /** How many Ready pods the workload had when it was first read. */
  readyAtFirst(name: string): number {
    return this.atFirst.get(name)?.ready ?? 0;
  }

  placedAtFirst(name: string): Placed | undefined {
    return this.atFirst.get(name)?.placed;
  }

  /** Whether the workload had a Ready pod when it was first read, and has only unready ones now. */
  hasGoneDown(name: string): boolean {
    const pods = this.podsOf(name).filter((pod) => !isTerminating(pod) && !runsToCompletion(pod));
    return this.readyAtFirst(name) > 0 && pods.length > 0 && !pods.some(isPodReady);
  }

  /** Asks the API server, since a watch can fall behind without a sign. */
  async listPodsOn(nodeName: string): Promise<V1Pod[]> {
    // An empty name would select every unscheduled pod of the cluster.
    if (!nodeName) throw new Error("a drain needs the name of its Node");
    const resourceVersion = this.pods.size > MOST_PODS_FOR_CONSISTENT_LIST ? "0" : undefined;
    const selection = { fieldSelector: `spec.nodeName=${nodeName}`, resourceVersion };
    return (await this.api.list(Pods, selection, (pod) => this.trim(pod))).items;
  }

  /** Whether the watch agrees with the API server on which of the Node's pods are Ready. */
  async isCurrentOn(nodeName: string): Promise<boolean> {
    const ready = (pods: V1Pod[]) => pods.filter(isPodReady).map(uidOf).sort();
    return isDeepStrictEqual(ready(await this.listPodsOn(nodeName)), ready(this.podsOn(nodeName)));
  }

  budgetsOf(pod: V1Pod): Budget[] {
    return bypassesBudgets(pod) ? [] : this.budgetsSelecting(pod);
  }

  budgetsSelecting(pod: V1Pod): Budget[] {
    const { namespace = "", labels } = pod.metadata ?? {};
    const likeness = JSON.stringify([namespace, labels]);
    const selecting = () => this.budgets.indexed(namespace).filter(({ spec }) => selects(spec?.selector, labels));
    const keys = this.budgetKeys.get(likeness) ?? selecting().map(keyOf);
    this.budgetKeys.set(likeness, keys);
    return keys.flatMap((key) => this.budgets.get(key) ?? []);
  }

  onPodsOf(nodeName: string, listener: PodListener): () => void {
    return this.on(`node ${nodeName}`, listener);
  }

  onWorkload(workload: string, listener: () => void): () => void {
    return this.on(`workload ${workload}`, listener);
  }

  onBudget(budget: Budget, listener: () => void): () => void {
    return this.on(`budget ${keyOf(budget)}`, listener);
  }

  /** Looks up the DaemonSets of these pods, for `daemonSetExists`. */
  async learnDaemonSets(pods: V1Pod[]): Promise<void> {
    for (const pod of pods) {
      const { uid = "" } = controllerOf(pod) ?? {};
      if (!isOwnedBy(pod, "DaemonSet") || this.daemonSets.has(uid)) continue;
      this.daemonSets.set(uid, (await this.daemonSetOf(pod)) !== undefined);
    }
  }

  daemonSetOf(pod: V1Pod): Promise<V1DaemonSet | undefined> {
    const { uid = "", name = "" } = controllerOf(pod) ?? {};
    const ref = { name, namespace: pod.metadata?.namespace };
    return this.daemonSetReads.get(uid, DAEMON_SET_FRESH_MS, () => this.api.get(DaemonSets, ref));
  }

  readonly daemonSetExists = (pod: V1Pod): boolean => this.daemonSets.get(controllerOf(pod)?.uid ?? "") ?? true;

  /** When this run saw the pod turn Ready. */
  readySince(pod: V1Pod): number {
    return this.readyAt.get(pod) ?? -Infinity;
  }

  /** When this run saw the pod turn unready. */
  unreadySince(pod: V1Pod): number {
    return this.unreadyAt.get(this.pods.get(keyOf(pod)) ?? pod) ?? -Infinity;
  }

  /** Whether it was Ready so lately that it may well be again. */
  hasJustTurnedUnready(pod: V1Pod): boolean {
    return this.unreadySince(pod) > this.api.options.clock.now() - FALTERING_MS;
  }

  /** Whether the pod is Ready, or this run has seen it so. */
  wasReady(pod: V1Pod): boolean {
    return isPodReady(pod) || this.unreadySince(pod) > -Infinity;
  }

  /** For the planner, which cannot wait to learn whether a stuck pod's lower ordinals are missing. */
  private async learnFirstOrdinals(): Promise<void> {
    const hasOrdinalZero = (pod: V1Pod) =>
      this.podsOf(workloadOf(pod) ?? "").some((other) => ordinalOf(nameOf(other)) === 0);
    const unclear = this.unreadyPods().filter((pod) => isOwnedBy(pod, "StatefulSet") && !hasOrdinalZero(pod));
    await Promise.all(unclear.map((pod) => this.statefulSets.read(pod)));
  }

  /** For a pod that is terminating or gone. */
  private noteStop(workload: string, pod: V1Pod, wasReady: boolean): void {
    if (isDaemon(pod) || runsToCompletion(pod)) return;
    const now = this.api.options.clock.now();
    if (!this.podsOf(workload).some(isActive)) this.sharedBudgets.lastPods.set(workload, { pod, seenAt: now });
    this.stops.note(workload, pod, wasReady, now);
  }

  private trim(pod: V1Pod): V1Pod {
    return dateRestarts(trimPod(pod), this.pods.get(keyOf(pod)), this.api.options.clock.now(), !this.loaded);
  }

  private onPod(pod: V1Pod | undefined, previous: V1Pod | undefined): void {
    if (pod && previous && !isPodReady(pod) && uidOf(pod) === uidOf(previous)) {
      const since = isPodReady(previous) ? this.api.options.clock.now() : this.unreadyAt.get(previous);
      if (since) this.unreadyAt.set(pod, since);
    }
    if (pod && isPodReady(pod) && this.loaded) {
      this.readyAt.set(
        pod,
        previous && isPodReady(previous) ? this.readySince(previous) : this.api.options.clock.now(),
      );
    }
    if (previous) this.unready.delete(uidOf(previous));
    if (pod && !isPodReady(pod) && !isFinished(pod)) this.unready.set(uidOf(pod), pod);
    const [from, to] = [previous && workloadOf(previous), pod && workloadOf(pod)];
    const left = from ? this.groups.get(from) : undefined;
    if (previous && from && left) {
      left.pods.delete(uidOf(previous));
      left.list = undefined;
      if (left.pods.size === 0) this.groups.delete(from);
    }
    if (pod && to)
      this.groups.set(to, { pods: (this.groups.get(to)?.pods ?? new Map<string, V1Pod>()).set(uidOf(pod), pod) });
    // One that is terminating when it is first seen may have been Ready.
    if (pod && to && isTerminating(pod)) this.noteStop(to, pod, !previous || isPodReady(previous));
    else if (pod && to && isPodReady(pod)) this.sharedBudgets.lastPods.delete(to);
    else if (!pod && previous && from) this.noteStop(from, previous, isPodReady(previous));
    this.changes.emit(`node ${(pod ?? previous)?.spec?.nodeName}`, pod, previous);
    this.changes.emit(`workload ${from ?? to ?? displacedFrom(pod ?? previous ?? {})}`);
  }

  private on(key: string, listener: PodListener): () => void {
    this.changes.on(key, listener);
    return () => this.changes.off(key, listener);
  }
}

function trimBudget(budget: Budget): Budget {
  delete budget.metadata?.managedFields;
  delete budget.metadata?.annotations;
  return budget;
}
