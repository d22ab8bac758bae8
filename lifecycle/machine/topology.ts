// The scheduler counts a cordoned Node as a domain with no pods, which a strict topology spread can never balance.
import type { V1Pod } from "@kubernetes/client-node";
import { blockingTopologyKeys } from "../drain/podStatus.js";
import type { Workloads } from "../drain/workloads.js";
import type { TrackedMachine } from "../model/machine.js";
import { isTakenOver } from "../model/takeOver.js";
import { markNode } from "./node.js";
import type { Run } from "./rolloutState.js";

const KEYS_FRESH_MS = 5000;

// The Nodes that a take-over has drained stay in the cluster.
const isEmptied = ({ observed, activity }: TrackedMachine) => !!activity.marks.draining || isTakenOver(observed.node);

/** Takes the labels that block these pods off a Node under drain. */
export function leaveTopology(run: Run, machine: TrackedMachine, pods: V1Pod[]): void {
  const keys = pods.flatMap(blockingTopologyKeys);
  if (keys.length === 0) return;
  for (const cordoned of machine.isForeign ? run.state.machines.foreign().filter(isEmptied) : [machine])
    hideLabels(run, cordoned, keys);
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

function hideLabels(run: Run, machine: TrackedMachine, blocking: string[]): void {
  // A cloud controller would restore a zone or region label from its deprecated twin.
  const twinOf = (key: string) => key.replace(/^topology(?=\.kubernetes\.io\/)/, "failure-domain.beta");
  const keys = [...blocking, ...blocking.map(twinOf)];
  const { marks } = machine.activity;
  const { hiddenLabels = [] } = marks;
  if (keys.every((key) => hiddenLabels.includes(key))) return;
  markNode(run, machine, { ...marks, hiddenLabels: [...new Set([...hiddenLabels, ...keys])] }).catch(run.rollout.fail);
}
