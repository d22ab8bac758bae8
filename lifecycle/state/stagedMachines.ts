// Records which machines belong to a rollout that has not finished.
import type { TrackedMachine } from "../model/machine.js";
import { isBuiltFrom, stableOf } from "../plan/stableTemplate.js";
import type { Pool, PoolState } from "./poolState.js";

/** A state with no stable template was written in mid-rollout or under `holdBack`, so its old machines are the stable ones. */
export function noteStagedMachines(pool: Pool): void {
  const { previous } = pool.config;
  const { record, machines } = pool.state;
  if (!previous || record.data.rollingOut || stableOf(pool)) return;
  for (const machine of machines.serving()) if (isBuiltFrom(machine, previous)) machine.stored.staged = true;
}

export function noteRolledOut({ record, machines }: PoolState): void {
  Object.assign(record.data, {
    rollingOut: undefined,
    begun: undefined,
    passedCanary: undefined,
    failedCanary: undefined,
    oldTaints: undefined,
    oldDaemonSets: undefined,
    downDaemons: undefined,
    deleteRefusedAt: undefined,
  });
  for (const { stored } of machines.all())
    stored.staged = stored.unproven = stored.baseline = stored.patchTried = stored.upgrade = undefined;
}

export function noteRenewed(machines: TrackedMachine[]): void {
  for (const { stored } of machines) stored.renews = undefined;
}
