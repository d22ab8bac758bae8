// When a Node that is not Ready counts as dead, so that its pods are no longer paced or waited for.
import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { isReady, readinessChangedAt } from "../../kube/nodes.js";
import { cannotStart, hasRestarted, wasMarkedUnready } from "../drain/podStatus.js";
import { reconnectsBy } from "../health/outage.js";
import { type PoolRequest, removesAllCapacity } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import type { PoolSpec } from "../model/spec.js";
import type { Pool } from "../state/poolState.js";

const patienceOf = ({ health, drain }: PoolSpec) => Math.min(health.unhealthyAfter, drain.timeout / 2);

/** Whether the Node has stopped being Ready, or become so, too lately for its pods' readiness to say anything. */
export function isUnsettled({ config, services }: PoolRequest, node: V1Node | undefined): boolean {
  return services.clock.now() - (readinessChangedAt(node) ?? -Infinity) < patienceOf(config.spec);
}

/** Whether the pod is unready only since its Node has just gone down or come back. */
export const isCutOff = (pool: Pool, pod: V1Pod): boolean =>
  wasMarkedUnready(pod) && isUnsettled(pool, pool.state.nodes.get(pod.spec?.nodeName ?? ""));

/**
 * Whether a pod whose Node has only just become unreachable is still waited for: it fails, the Node was just changed in
 * place, or other Nodes are down too.
 */
export function isStillAwaited(pool: Pool, pod: V1Pod, wasNodeChanged: boolean): boolean {
  const { nodes } = pool.state;
  const node = nodes.get(pod.spec?.nodeName ?? "");
  if (!node || !isUnsettled(pool, node)) return false;
  return wasNodeChanged || hasRestarted(pod) || cannotStart(pod) || reconnectsBy(nodes.all(), node, 0) > -Infinity;
}

/** Whether the machine runs, and its Node is down in an outage that a drain begun at `startedAt` waits out. */
export function mayReconnect({ config, services, state }: Pool, machine: TrackedMachine, startedAt: number): boolean {
  const { node, listed, info } = machine.observed;
  const mayRun = machine.isForeign || (listed && info?.state !== "stopped" && info?.state !== "deleting");
  if (!node || isReady(node) || !mayRun || removesAllCapacity(config)) return false;
  const patience = patienceOf(config.spec);
  return services.clock.now() < Math.min(startedAt + patience, reconnectsBy(state.nodes.all(), node, patience));
}

/** Tells whether the Node is dead. One that was Ready as its drain began may only be NotReady for a moment. */
export function deathWatch(pool: Pool, machine: TrackedMachine): () => boolean {
  const { clock } = pool.services;
  const { observed } = machine;
  const startedAt = clock.now();
  let downSince = isReady(observed.node) ? undefined : -Infinity;
  return () => {
    downSince = observed.node && !isReady(observed.node) ? (downSince ?? clock.now()) : undefined;
    const isLate = clock.now() - (downSince ?? Infinity) >= patienceOf(pool.config.spec);
    return isLate && !mayReconnect(pool, machine, startedAt);
  };
}
