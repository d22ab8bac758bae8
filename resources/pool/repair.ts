import { needsOutOfServiceChange } from "../../lifecycle/machine/nodeWrites.js";
import { loadPool, type Pool, type PoolRequest } from "../../lifecycle/pool/load.js";
import { repairPool, whyNotRepairable } from "../../lifecycle/pool/up.js";
import { firstPlan, hasWork } from "../../lifecycle/pool/prepare.js";
import { describeBlocked } from "../../lifecycle/plan/guards.js";
import { lacksProvenTemplate, stableRequest } from "../../lifecycle/state/stableTemplate.js";
import { type MachineStatus, statusOf } from "../../lifecycle/state/status.js";
import type { Operation, Stored } from "../handler.js";
import { READ_RETRY_MS, requireSameCluster } from "./diff.js";
import { poolRequest, withCluster, type World } from "./connect.js";
import { poolStateOf, previousTemplate } from "./state.js";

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
  return withCluster(world, stored.inputs, { ...operation, retryTimeoutMs: READ_RETRY_MS }, async (cluster) => {
    requireSameCluster(state, cluster);
    const asApplied = {
      ...state,
      purpose: "repair",
      settingsAsApplied: true,
      previous: previousTemplate(stored),
    } as const;
    const target = await poolRequest(world, operation, cluster, stored.inputs, asApplied);
    const { request, pool } = await lookForRepair(target);
    const plan = await firstPlan(pool);
    const unfenced = pool.roster.all().filter((member) => needsOutOfServiceChange(pool, member));
    const isDue = hasWork(plan) || unfenced.length > 0;
    const [blocked] = plan.blocked;
    const reason =
      whyNotRepairable(pool.record, state.applied) ??
      (plan.missing > 0 && lacksProvenTemplate(pool)
        ? "the template last applied has not passed its canary; run pulumi up"
        : undefined) ??
      (isDue ? undefined : (plan.repairPause ?? (blocked && describeBlocked(pool, blocked))));
    if (reason) return { type: "heldOff", reason };
    if (!isDue) return { type: "checked", machines: statusOf(pool) };

    const reasons = plan.intents.map(({ name, reason }) => `${name}: ${reason}`);
    if (!hasWork(plan)) reasons.push(...unfenced.map(({ name }) => `${name}: its out-of-service taint is out of date`));
    onRepair(reasons.length > 0 ? reasons : [`the pool is ${plan.missing} short of its size`]);
    const machines = await repairPool(request, state.applied);
    return machines ? { type: "repaired", machines } : { type: "heldOff", reason: "the pool was updated meanwhile" };
  });
}

async function lookForRepair(target: PoolRequest): Promise<{ request: PoolRequest; pool: Pool }> {
  const pool = await loadPool(target, { watch: false });
  const request = stableRequest(target, pool);
  return request ? { request, pool: await loadPool(request, { watch: false }) } : { request: target, pool };
}
