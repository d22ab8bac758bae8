import type { PoolRequest } from "../../lifecycle/model/config.js";
import type { TrackedMachine } from "../../lifecycle/model/machine.js";
import { hasMarksLeft, hasStaleTaints } from "../../lifecycle/plan/classify.js";
import { describeBlocked } from "../../lifecycle/plan/guards.js";
import { hasWork } from "../../lifecycle/plan/planner.js";
import { lacksProvenTemplate, stableConfig, UNPROVEN } from "../../lifecycle/plan/stableTemplate.js";
import type { Plan } from "../../lifecycle/plan/types.js";
import { loadPool } from "../../lifecycle/pool/load.js";
import { repairPool, whyNotRepairable } from "../../lifecycle/pool/up.js";
import { firstPlan } from "../../lifecycle/pool/validate.js";
import { hasNotices, updateNotices } from "../../lifecycle/state/notices.js";
import type { Pool } from "../../lifecycle/state/poolState.js";
import { type MachineStatus, statusOf } from "../../lifecycle/state/status.js";
import type { Operation, Stored } from "../handler.js";
import { type Cluster, poolRequest, withCluster, type World } from "./connect.js";
import { READ_RETRY_MS, requireSameCluster } from "./diff.js";
import { previousTemplate, stackStateOf } from "./state.js";

export type Outcome =
  /** Nothing needs repair. */
  | { type: "checked"; machines: MachineStatus[] }
  | { type: "repaired"; machines: MachineStatus[] }
  /** Something may need repair, but it is not safe now. */
  | { type: "heldOff"; reason: string };

/** A pool as its repair would find it. */
export interface Survey {
  /** Of the template that a repair builds from. */
  pool: Pool;
  /** Of the inputs last applied. The same, unless they are yet to pass their canary. */
  target: Pool;
}

export interface Verdict {
  plan: Plan;
  /** The machines whose Nodes need no more than a change of taints. */
  mistainted: TrackedMachine[];
  /** Why nothing may be done, although something may need it. */
  heldOff?: string;
  /** Why a repair is due. */
  reasons: string[];
}

/** Looks at a pool once, and repairs it from the inputs last applied. It takes the lease only if there is work. */
export function supervisePool(
  world: World,
  stored: Stored,
  operation: RepairOperation & Pick<Operation, "signal">,
  onRepair: (reasons: string[]) => void,
): Promise<Outcome> {
  const { applied } = stackStateOf(stored);
  return withCluster(world, stored.inputs, { ...operation, retryTimeoutMs: READ_RETRY_MS }, async (cluster) => {
    const { pool } = await surveyPool(await repairRequest(world, stored, operation, cluster));
    if (hasNotices(pool)) await updateNotices(pool);
    const { heldOff, reasons } = await judgePool(pool, applied);
    if (heldOff) return { type: "heldOff", reason: heldOff };
    if (reasons.length === 0) return { type: "checked", machines: statusOf(pool.state.machines) };
    onRepair(reasons);
    const machines = await repairPool(pool, applied);
    return machines ? { type: "repaired", machines } : { type: "heldOff", reason: UPDATED_MEANWHILE };
  });
}

export const UPDATED_MEANWHILE = "the pool was updated meanwhile";

type RepairOperation = Pick<Operation, "componentUrn" | "log" | "stackSetting">;

export function repairRequest(
  world: World,
  stored: Stored,
  operation: RepairOperation,
  cluster: Cluster,
): Promise<PoolRequest> {
  const state = stackStateOf(stored);
  requireSameCluster(state, cluster);
  const pool = { ...state, purpose: "repair", settingsAsApplied: true, previous: previousTemplate(stored) } as const;
  return poolRequest(world, operation, cluster, stored.inputs, pool);
}

export async function surveyPool(request: PoolRequest): Promise<Survey> {
  const target = await loadPool(request, { watch: false });
  const config = stableConfig(target);
  return { target, pool: config ? await loadPool({ ...request, config }, { watch: false }) : target };
}

export async function judgePool(pool: Pool, applied: string): Promise<Verdict> {
  const { config, services, state } = pool;
  const plan = await firstPlan(pool);
  const now = services.clock.now();
  // An `up` that has not finished may still be at work.
  const isStale = (machine: TrackedMachine) =>
    hasStaleTaints(config.spec.health, machine, now) || (!state.record.data.unfinished && hasMarksLeft(machine));
  const mistainted = state.machines.all().filter(isStale);
  const isDue = hasWork(plan) || mistainted.length > 0;
  const [blocked] = plan.blocked;
  const heldOff =
    whyNotRepairable(state.record, applied) ??
    (plan.missing > 0 && lacksProvenTemplate(pool) ? UNPROVEN : undefined) ??
    (isDue ? undefined : (plan.repairPause ?? (blocked && describeBlocked(blocked))));
  if (heldOff || !isDue) return { plan, mistainted, heldOff, reasons: [] };

  const reasons = plan.intents.map(({ name, reason }) => `${name}: ${reason}`);
  if (!hasWork(plan)) reasons.push(...mistainted.map(({ name }) => `${name}: the taints of its Node are out of date`));
  return {
    plan,
    mistainted,
    reasons: reasons.length > 0 ? reasons : [`the pool is ${plan.missing} short of its size`],
  };
}
