// The scheduler counts a cordoned Node as a domain with no pods, which a strict topology spread can never balance.
import { isDeepStrictEqual } from "node:util";
import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { targetsNode } from "../../kube/scheduling.js";
import { workloadOf } from "../drain/controllers.js";
import { movesTo } from "../drain/pacing.js";
import { isActive } from "../drain/podRules.js";
import { blockingTopologyKeys } from "../drain/podStatus.js";
import type { Workloads } from "../drain/workloads.js";
import type { TrackedMachine } from "../model/machine.js";
import { withHiddenLabels } from "../model/nodeState.js";
import { isTakenOver } from "../model/takeOver.js";
import { markNode } from "./node.js";
import type { Run } from "./rolloutState.js";

const KEYS_FRESH_MS = 5000;

// The Nodes that a take-over has drained stay in the cluster.
const isEmptied = ({ observed, activity }: TrackedMachine) => !!activity.marks.draining || isTakenOver(observed.node);

/** Takes the labels that block these pods off a Node under drain. */
export function leaveTopology(run: Run, machine: TrackedMachine, pods: V1Pod[]): void {
  const keys = [...new Set(pods.flatMap(blockingTopologyKeys))];
  if (keys.length === 0) return;
  for (const cordoned of machine.isForeign ? run.state.machines.foreign().filter(isEmptied) : [machine]) {
    const needed = keys.filter((key) => mustCountPods(run, cordoned.observed.node, key));
    hideLabels(run, cordoned, keys, needed);
  }
}

/** Without the label a Node's pods count nowhere. A zone with other Nodes would look too empty, and block the others. */
function mustCountPods(
  { state, rollout: { watchedPods, openDisruptions } }: Run,
  node: V1Node | undefined,
  key: string,
): boolean {
  const domainOf = (host: V1Node | undefined) => host && withHiddenLabels(host).metadata?.labels?.[key];
  const domain = domainOf(node);
  if (!node || !domain || !watchedPods) return false;
  const others = state.nodes
    .all()
    .filter(({ metadata, spec }) => metadata?.labels?.[key] === domain && !spec?.unschedulable);
  // A pod that has left this very zone is helped by its looking emptier.
  const isFromHere = (pod: V1Pod) =>
    movesTo({ disruptions: openDisruptions }, pod).some(
      ({ eviction }) => domainOf(state.nodes.get(eviction.node)) === domain,
    );
  const isBlocked = (pod: V1Pod) =>
    blockingTopologyKeys(pod).includes(key) && !isFromHere(pod) && others.some((other) => targetsNode(pod.spec, other));
  const workloads = watchedPods
    .podsOn(nameOf(node))
    .filter(isActive)
    .flatMap((pod) => workloadOf(pod) ?? []);
  return workloads.some((name) => watchedPods.podsOf(name).some(isBlocked));
}

// Every Node of a pool may soak at once, and each would look at every pod.
const blockedKeys = new WeakMap<Workloads, { at: number; keys: string[] }>();

/** A soak is long, so its Node makes way for any Pending pod, be it another drain's or a release's. */
export function leaveBlockedTopologies(run: Run, machine: TrackedMachine, workloads: Workloads): void {
  const at = run.services.clock.now();
  if (at - (blockedKeys.get(workloads)?.at ?? -Infinity) >= KEYS_FRESH_MS)
    blockedKeys.set(workloads, { at, keys: [...new Set(workloads.pods.all().flatMap(blockingTopologyKeys))] });
  hideLabels(run, machine, blockedKeys.get(workloads)?.keys ?? []);
}

// A cloud controller would restore a zone or region label from its deprecated twin.
const withTwin = (key: string) => [key, key.replace(/^topology(?=\.kubernetes\.io\/)/, "failure-domain.beta")];

function hideLabels(run: Run, machine: TrackedMachine, blocking: string[], restored: string[] = []): void {
  const { marks } = machine.activity;
  const { hiddenLabels: before = [] } = marks;
  const keys = new Set([...before, ...blocking.flatMap(withTwin)]);
  for (const key of restored.flatMap(withTwin)) keys.delete(key);
  if (!isDeepStrictEqual(keys, new Set(before)))
    markNode(run, machine, { ...marks, hiddenLabels: [...keys] }).catch(run.rollout.fail);
}
