import type { V1Pod } from "@kubernetes/client-node";
import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import type { KubeApi } from "../kube/api.js";
import { Informer } from "../kube/informer.js";
import { Budgets, DaemonSets, keyOf, Pods } from "../kube/kinds.js";
import { Allowances, type Budget, bypassesBudgets, selects } from "./budgets.js";
import { controllerOf, isOwnedBy, trimPod } from "./podRules.js";

// Up to this many pods, a consistent list is cheap even where the API server answers it by reading them all from etcd.
const MOST_PODS_FOR_CONSISTENT_LIST = 2000;

/** The cluster's pods and disruption budgets: one watch each, shared by all the drains of a run. */
export class Workloads {
  readonly pods: Informer<V1Pod>;
  readonly allowances = new Allowances();
  private readonly budgets: Informer<Budget>;
  private readonly changes = new EventEmitter().setMaxListeners(0);
  private readonly daemonSets = new Map<string, boolean>();
  /** The budgets that select pods of one namespace and labels, since a namespace may have thousands. */
  private readonly budgetKeys = new Map<string, string[]>();

  private constructor(private readonly api: KubeApi) {
    this.pods = new Informer(api, Pods, { trim: trimPod, index: (pod) => pod.spec?.nodeName });
    this.budgets = new Informer(api, Budgets, { trim: trimBudget, index: (budget) => budget.metadata?.namespace });
    this.pods.subscribe((pod, previous) => this.changes.emit(`node ${(pod ?? previous)?.spec?.nodeName}`));
    this.budgets.subscribe((budget, previous) => {
      if (!isDeepStrictEqual(budget?.spec?.selector, previous?.spec?.selector)) this.budgetKeys.clear();
      this.changes.emit(`budget ${keyOf(budget ?? previous ?? {})}`);
    });
  }

  static async read(api: KubeApi, { watch }: { watch: boolean }): Promise<Workloads> {
    const workloads = new Workloads(api);
    await Promise.all([workloads.pods, workloads.budgets].map((cache) => (watch ? cache.start() : cache.load())));
    return workloads;
  }

  /** Rejects when a watch has ended for good. */
  get ended(): Promise<never> {
    return Promise.race([this.pods.ended, this.budgets.ended]);
  }

  podsOn(nodeName: string): V1Pod[] {
    return this.pods.indexed(nodeName);
  }

  /** Asks the API server, since a watch can fall behind without a sign. */
  async listPodsOn(nodeName: string): Promise<V1Pod[]> {
    const resourceVersion = this.pods.size > MOST_PODS_FOR_CONSISTENT_LIST ? "0" : undefined;
    return (await this.api.list(Pods, { fieldSelector: `spec.nodeName=${nodeName}`, resourceVersion }, trimPod)).items;
  }

  budgetsOf(pod: V1Pod): Budget[] {
    if (bypassesBudgets(pod)) return [];
    const { namespace = "", labels } = pod.metadata ?? {};
    const likeness = JSON.stringify([namespace, labels]);
    const selecting = () => this.budgets.indexed(namespace).filter(({ spec }) => selects(spec?.selector, labels));
    const keys = this.budgetKeys.get(likeness) ?? selecting().map(keyOf);
    this.budgetKeys.set(likeness, keys);
    return keys.flatMap((key) => this.budgets.get(key) ?? []);
  }

  onPodsOf(nodeName: string, listener: () => void): () => void {
    return this.on(`node ${nodeName}`, listener);
  }

  onBudget(budget: Budget, listener: () => void): () => void {
    return this.on(`budget ${keyOf(budget)}`, listener);
  }

  /** Looks up the DaemonSets of these pods, for `daemonSetExists`. */
  async learnDaemonSets(pods: V1Pod[]): Promise<void> {
    for (const pod of pods) {
      const { uid = "", name = "" } = controllerOf(pod) ?? {};
      if (!isOwnedBy(pod, "DaemonSet") || this.daemonSets.has(uid)) continue;
      const found = await this.api.get(DaemonSets, { name, namespace: pod.metadata?.namespace });
      this.daemonSets.set(uid, found !== undefined);
    }
  }

  readonly daemonSetExists = (pod: V1Pod): boolean => this.daemonSets.get(controllerOf(pod)?.uid ?? "") ?? true;

  private on(key: string, listener: () => void): () => void {
    this.changes.on(key, listener);
    return () => this.changes.off(key, listener);
  }
}

function trimBudget(budget: Budget): Budget {
  delete budget.metadata?.managedFields;
  delete budget.metadata?.annotations;
  return budget;
}
