import type { V1Node } from "@kubernetes/client-node";
import { conditionOf, isReady } from "../health/conditions.js";
import { timeOf } from "../../kube/kinds.js";
import { hasTaint, stateOf } from "../model/nodeState.js";
import type { Pool } from "../pool/load.js";

// A worker that has only just gone quiet may well come back.
const COMEBACK_MS = 300_000;
const FRESH_MS = 100;

const latest = new WeakMap<Pool, { at: number; hopeless: boolean }>();

/** The one exception to budgets: a pool is being deleted, and no worker remains that its pods could move to. */
export function noWorkersRemain(pool: Pool): boolean {
  if (!pool.isLastPool || !pool.nodes.live) return false;
  const now = pool.clock.now();
  const before = latest.get(pool);
  if (before && now - before.at < FRESH_MS) return before.hopeless;
  const hopeless = !pool.nodes.all().some((node) => !pool.roster.hasNode(node) && isLastingWorker(node, now));
  latest.set(pool, { at: now, hopeless });
  if (hopeless && !before?.hopeless) {
    pool.log.warn(
      "No schedulable worker remains outside the pools being deleted, so no PodDisruptionBudget can be met. " +
        "Pods under one are deleted gracefully instead.",
    );
  }
  return hopeless;
}

/** Whether pods could move to this Node, now or once what Muster is doing to it is over. */
function isLastingWorker(node: V1Node, now: number): boolean {
  if (["control-plane", "master"].some((role) => hasTaint(node, `node-role.kubernetes.io/${role}`))) return false;
  const { marks } = stateOf(node);
  if (marks.includes("deleting") || (node.spec?.unschedulable && !marks.includes("cordoned"))) return false;
  const since = timeOf(conditionOf(node, "Ready")?.lastTransitionTime ?? node.metadata?.creationTimestamp) ?? now;
  return isReady(node) || now - since < COMEBACK_MS;
}
