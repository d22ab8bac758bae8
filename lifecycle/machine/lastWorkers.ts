// The one case in which no PodDisruptionBudget can ever be met.
import type { V1Node } from "@kubernetes/client-node";
import { nameOf, timeOf } from "../../kube/kinds.js";
import { conditionOf, hasTaint, isReady } from "../../kube/nodes.js";
import { isAdopted } from "../model/machine.js";
import { stateOf } from "../model/nodeState.js";
import { isTakenOver } from "../model/takeOver.js";
import type { Run } from "./rolloutState.js";

// A worker that has only just become unreachable may well come back.
const COMEBACK_MS = 300_000;
const LAST_WORKERS_FRESH_MS = 100;

/** Whether the last pool is being deleted, and no worker remains that its pods could move to. */
export function noWorkersRemain({ config, services, state: { nodes, machines }, rollout }: Run): boolean {
  if (!config.isLastPool || !nodes.live) return false;
  const now = services.clock.now();
  const before = rollout.lastWorkers;
  if (before && now - before.at < LAST_WORKERS_FRESH_MS) return before.noneRemain;
  const stays = (node: V1Node) => {
    const machine = machines.onNodeNamed(nameOf(node));
    return !machines.hasNode(node) || (!!machine && isAdopted(machine));
  };
  const noneRemain = !nodes.all().some((node) => stays(node) && isLastingWorker(node, now));
  rollout.lastWorkers = { at: now, noneRemain };
  if (noneRemain && !before?.noneRemain) {
    services.log.warn(
      "No schedulable worker remains outside the pools being deleted, so no PodDisruptionBudget can be met. " +
        "Pods under one are deleted gracefully instead.",
    );
  }
  return noneRemain;
}

/** Whether pods could move to this Node, now or once what Muster is doing to it is over. */
function isLastingWorker(node: V1Node, now: number): boolean {
  if (["control-plane", "master"].some((role) => hasTaint(node, `node-role.kubernetes.io/${role}`))) return false;
  const { marks } = stateOf(node);
  if (isTakenOver(node) || marks.includes("deleting") || (node.spec?.unschedulable && !marks.includes("cordoned")))
    return false;
  const since = timeOf(conditionOf(node, "Ready")?.lastTransitionTime ?? node.metadata?.creationTimestamp) ?? now;
  return isReady(node) || now - since < COMEBACK_MS;
}
