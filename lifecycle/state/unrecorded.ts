// After etcd is restored from a backup, the machines made since have no Node and no record, like ones that never joined.
import { abridged } from "../../support/log.js";
import { keepsLocalData } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import type { Pool } from "./poolState.js";

/** Throws rather than let such a machine be cleaned up. Only the stack's state can tell, and the agent has none. */
export function requireRemembered({ config, services, state }: Pool): void {
  if (config.purpose === "delete" && !keepsLocalData(config)) return;
  const stored = new Map(config.machinesInState?.map((machine) => [machine.name, machine]));
  const isForgotten = ({ name, stored: { requestedAt }, observed, activity }: TrackedMachine) => {
    if (!activity.wasUnrecorded || observed.node || observed.info?.state !== "running") return false;
    const isOverdue = services.clock.now() - requestedAt >= config.spec.rollout.joinTimeout;
    return !!stored.get(name)?.version || (isOverdue && (stored.has(name) || !!config.isAgent));
  };
  const names = state.machines
    .all()
    .filter(isForgotten)
    .map(({ name }) => name);
  if (names.length === 0) return;
  throw new Error(
    `The cluster has no Node and no record of these running machines, as after a restore of etcd: ${abridged(names)}. ` +
      `Nothing was changed. Restart their kubelets so that they register again, or delete them at the provider.`,
  );
}
