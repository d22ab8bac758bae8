// What a plan does to the cluster's pods. It needs no provider, so `muster plan-delete` shares it.
import type { V1Node, V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { keyOf, nameOf } from "../../kube/kinds.js";
import { withoutAddedLabels, withoutKubectlLabels } from "../../kube/managedFields.js";
import { repelsPods } from "../../kube/scheduling.js";
import { disruptionsAllowed, explainRefusal } from "../drain/budgets.js";
import { drainFacts } from "../drain/verdicts.js";
import type { LocalVolumes } from "../drain/localVolumes.js";
import { isDaemon, isFinished, isPodReady, isTerminating, judgePod, ruleOf } from "../drain/podRules.js";
import { startsReplacementFirst } from "../drain/podSurge.js";
import type { Workloads } from "../drain/workloads.js";
import type { DrainSpec } from "../model/spec.js";
import { costsOf, type CostScope, servicesOnNodePorts, unfollowedAmong } from "./costs.js";
import { daemonsNeeding, daemonsWithData } from "./daemonPods.js";
import { type NodesAfter, whileOut } from "./nodesAfter.js";
import type { Harms } from "./poolPlan.js";
import { findMisfits } from "./room.js";
import { readTenants, type Tenant } from "./tenants.js";

export interface PlannedDrain {
  machine: string;
  node: V1Node;
  /** Whether the Node is deleted afterwards. */
  deletes: boolean;
  /** Whether its room comes back only after the drain, since no machine is added first. */
  leavesPoolShort?: boolean;
  mayStay?: (pod: V1Pod) => boolean;
}

export interface ForecastScope {
  api: KubeApi;
  spec: DrainSpec;
  workloads: () => Promise<Workloads>;
  drains: PlannedDrain[];
  /** Of those that leave the pool short. */
  drainsAtOnce?: number;
  /** The Nodes whose running machines are restarted with no drain. */
  resets?: V1Node[];
  after: NodesAfter;
  /** The claims whose local volumes are on the machines to be deleted. */
  claims: string[];
  volumes?: LocalVolumes;
  deletesPool?: boolean;
}

export interface Forecast {
  /** By machine, the running pods that leave it. */
  moving: Map<string, string[]>;
  harms: Harms;
  /** Each pod that a drain would wait on, with the reason. */
  blockers: string[];
}

/** It reads no pod unless a Node is drained or restarted, or gets other labels or taints. */
export async function forecast(scope: ForecastScope): Promise<Forecast> {
  const { api, drains, resets = [], after, claims } = scope;
  const workloads = drains.length + resets.length > 0 ? await scope.workloads() : undefined;
  const evictions = new Map<string, V1Pod[]>();
  const reasons = new Map<V1Pod, string>();
  if (workloads) {
    for (const drain of drains) evictions.set(drain.machine, await judgeDrain(scope, workloads, drain, reasons));
  }
  const evicted = [...evictions.values()].flat();
  const surged = workloads ? await judgeEvictions(scope, workloads, evicted, reasons) : new Set<V1Pod>();
  const skipped = drains.flatMap(
    ({ node, deletes }) => (deletes && workloads?.podsOn(nameOf(node)).filter(isSkipped)) || [],
  );
  const stopped = new Set([...evicted, ...skipped].map(keyOf));
  const tenants = stopped.size > 0 || after.edited.length > 0 ? await readTenants(api) : [];
  const misfits = judgeRoom(scope, tenants, stopped);
  if (workloads && honoursBudgets(scope)) {
    const homeless = new Set([...misfits.noNode, ...misfits.noRoom]);
    noteSpentBudgets(
      workloads,
      evicted.filter((pod) => homeless.has(keyOf(pod))),
      reasons,
    );
  }
  const machines = new Map(drains.map(({ machine, node }) => [nameOf(node), machine]));
  const harms: Harms = {
    localVolume: claims,
    ...(workloads &&
      (await judgeCosts(scope, { workloads, evicted, skipped, startsReplacementFirst: surged }, tenants))),
    ...misfits,
    reset: resets.flatMap((node) => workloads?.podsOn(nameOf(node)).filter(mayRun).map(keyOf) ?? []),
    blockedDrain: [...reasons.keys()].map(keyOf),
  };
  return {
    moving: new Map([...evictions].map(([machine, pods]) => [machine, pods.map(keyOf)])),
    harms: Object.fromEntries(Object.entries(harms).filter(([, names]) => names.length > 0)),
    blockers: [...reasons].map(
      ([pod, reason]) => `${keyOf(pod)} on ${machines.get(pod.spec?.nodeName ?? "")}: ${reason}`,
    ),
  };
}

const mayRun = (pod: V1Pod) => !isDaemon(pod) && !isFinished(pod);
const isSkipped = (pod: V1Pod) => ruleOf(pod) === "skip" && mayRun(pod) && !isTerminating(pod);

function judgeRoom({ drains, drainsAtOnce = 1, after }: ForecastScope, tenants: Tenant[], evicted: Set<string>) {
  const misfits = findMisfits(tenants, after, evicted);
  const out = drains.flatMap(({ leavesPoolShort, node }) => (leavesPoolShort ? node : [])).slice(-drainsAtOnce);
  const { noNode = [], noRoom = [] } = out.length > 0 ? findMisfits(tenants, out.reduce(whileOut, after), evicted) : {};
  const homeless = new Set([...misfits.noNode, ...misfits.noRoom]);
  return { ...misfits, awaitsRoom: [...noNode, ...noRoom].filter((pod) => !homeless.has(pod)) };
}

async function judgeCosts(
  { api, spec, drains, after, volumes }: ForecastScope,
  moves: Pick<CostScope, "workloads" | "evicted" | "skipped" | "startsReplacementFirst">,
  tenants: Tenant[],
): Promise<Harms> {
  const { workloads, evicted } = moves;
  const removed = drains.filter(({ deletes }) => deletes).map(({ node }) => node);
  const costs = costsOf({
    ...moves,
    removedNodes: new Set(removed.map(nameOf)),
    namingNode: new Set(tenants.filter(({ namesNode }) => namesNode).map(({ pod }) => keyOf(pod))),
    hasHostPathVolume: (pod) => !!volumes?.usesUnpinnedHostPath(pod),
  });
  const leftOut: V1Pod[] = [];
  const inDoubt: V1Pod[] = [];
  for (const node of removed) {
    const replacement = after.added?.models.get(nameOf(node));
    if (!replacement) continue;
    const certain = await daemonsNeeding(workloads, withoutKubectlLabels, node, replacement);
    const possible = await daemonsNeeding(workloads, withoutAddedLabels, node, replacement);
    leftOut.push(...certain);
    inDoubt.push(...possible.filter((pod) => !certain.includes(pod)));
  }
  return {
    ...costs,
    hostPath: [...costs.hostPath, ...removed.flatMap((node) => daemonsWithData(workloads, node)).map(keyOf)],
    daemonLeftOut: leftOut.map(keyOf),
    daemonInDoubt: inDoubt.map(keyOf),
    loadBalancer: removed.length > 0 && spec.loadBalancerDelay === 0 ? await servicesOnNodePorts(api) : [],
    unfollowed: spec.awaitWorkloads ? (await unfollowedAmong(api, evicted)).map(keyOf) : [],
  };
}

/** With the last workers deleted, no PodDisruptionBudget could ever be met. */
function honoursBudgets({ deletesPool, after }: ForecastScope): boolean {
  return !deletesPool || after.open.some(({ spec }) => !spec?.taints?.some(repelsPods));
}

/** Resolves to the running pods that are evicted, and adds to `reasons` those that hold the drain up. */
async function judgeDrain(
  { api, spec }: ForecastScope,
  workloads: Workloads,
  { node, mayStay }: PlannedDrain,
  reasons: Map<V1Pod, string>,
): Promise<V1Pod[]> {
  const pods = workloads.podsOn(nameOf(node)).filter((pod) => !isFinished(pod) && !mayStay?.(pod));
  await workloads.learnDaemonSets(pods);
  const facts = drainFacts(node, spec, workloads, api.options.clock.now());
  const evicted: V1Pod[] = [];
  for (const pod of pods) {
    const verdict = judgePod(pod, facts);
    if (verdict.action === "evict") evicted.push(pod);
    else if (verdict.action !== "skip") reasons.set(pod, verdict.reason);
  }
  return evicted;
}

/** Resolves to the pods whose replacement starts first, and adds to `reasons` those that a budget protects. */
async function judgeEvictions(
  scope: ForecastScope,
  workloads: Workloads,
  evicted: V1Pod[],
  reasons: Map<V1Pod, string>,
): Promise<Set<V1Pod>> {
  const verdicts = await Promise.all(evicted.map((pod) => startsReplacementFirst(workloads, scope.spec, pod)));
  const surged = new Set(evicted.filter((_, index) => verdicts[index]));
  for (const pod of honoursBudgets(scope) ? evicted : []) {
    const budgets = workloads.budgetsOf(pod);
    const refusal = explainRefusal(pod, budgets);
    if (refusal && !(surged.has(pod) && budgets.length === 1)) reasons.set(pod, refusal);
  }
  return surged;
}

/** A pod whose successor stays Pending uses up one of its budget's disruptions for good. */
function noteSpentBudgets(workloads: Workloads, homeless: V1Pod[], reasons: Map<V1Pod, string>): void {
  for (const [budget, pods] of Map.groupBy(homeless.filter(isPodReady), (pod) => workloads.budgetsOf(pod)[0])) {
    if (!budget) continue;
    const reason = `PodDisruptionBudget ${keyOf(budget)} will allow no more disruptions, since the pods evicted before it fit nowhere`;
    for (const pod of pods.slice(disruptionsAllowed(budget))) if (!reasons.has(pod)) reasons.set(pod, reason);
  }
}
