// When a drain takes a Node that is not Ready for dead, so that its pods are neither paced nor waited for.
import { isReady, isUnreachable } from "../../kube/nodes.js";
import { reconnectsBy } from "../health/outage.js";
import { removesAllCapacity } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import type { PoolSpec } from "../model/spec.js";
import type { Pool } from "../state/poolState.js";

const patienceOf = ({ health, drain }: PoolSpec) => Math.min(health.unhealthyAfter, drain.timeout / 2);

/** Whether the machine runs, and its Node is unreachable in an outage that a drain begun at `startedAt` waits out. */
export function mayReconnect({ config, services, state }: Pool, machine: TrackedMachine, startedAt: number): boolean {
  const { node, listed, info } = machine.observed;
  const mayRun = machine.isForeign || (listed && info?.state !== "stopped" && info?.state !== "deleting");
  if (!node || !isUnreachable(node) || !mayRun || removesAllCapacity(config)) return false;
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
