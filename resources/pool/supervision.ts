import { lookAtPool } from "../../lifecycle/pool/pool.js";
import { repairPool, whyNotRepairable } from "../../lifecycle/pool/operations.js";
import { firstPlan, hasWork } from "../../lifecycle/pool/prepare.js";
import { type MachineStatus, statusOf } from "../../lifecycle/pool/status.js";
import type { Operation, Stored } from "../handler.js";
import { READ_PATIENCE_MS, requireSameCluster } from "./diff.js";
import { poolRequest, withCluster, type World } from "./session.js";
import { poolStateOf } from "./state.js";

export type Outcome =
  /** Nothing needs repair. */
  | { type: "checked"; machines: MachineStatus[] }
  | { type: "repaired"; machines: MachineStatus[] }
  /** Something may need repair, but it is not safe now. */
  | { type: "heldOff"; reason: string };

/** Looks at a pool once, and repairs it from the inputs last applied. It takes the lease only if there is work. */
export function supervisePool(
  world: World,
  stored: Stored,
  operation: Operation,
  onRepair: (reasons: string[]) => void,
): Promise<Outcome> {
  const state = poolStateOf(stored);
  return withCluster(world, stored.inputs, { ...operation, patienceMs: READ_PATIENCE_MS }, async (cluster) => {
    requireSameCluster(state, cluster);
    const asApplied = { ...state, purpose: "repair", settingsAsApplied: true } as const;
    const request = await poolRequest(world, operation, cluster, stored.inputs, asApplied);
    const pool = await lookAtPool(request, { watch: false });
    const plan = firstPlan(pool);
    const reason = whyNotRepairable(pool.record, state.applied) ?? (hasWork(plan) ? undefined : plan.repairHold);
    if (reason) return { type: "heldOff", reason };
    if (!hasWork(plan)) return { type: "checked", machines: statusOf(pool) };

    const reasons = plan.intents.map(({ name, reason }) => `${name}: ${reason}`);
    onRepair(reasons.length > 0 ? reasons : [`the pool is ${plan.missing} short of its size`]);
    const machines = await repairPool(request, state.applied);
    return machines ? { type: "repaired", machines } : { type: "heldOff", reason: "the pool was updated meanwhile" };
  });
}
