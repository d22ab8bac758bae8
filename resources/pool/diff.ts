import { hasUnknowns, InputError } from "../../inputs/parse.js";
import { isTransient } from "../../kube/transport.js";
import { rollbackConfig } from "../../lifecycle/plan/stableTemplate.js";
import { loadPool } from "../../lifecycle/pool/load.js";
import { previewPool } from "../../lifecycle/pool/preview.js";
import { emptyPlan, type Harms } from "../../lifecycle/preview/poolPlan.js";
import { unfinishedRollback } from "../../lifecycle/pool/rollBack.js";
import { requireLiveCopy } from "../../lifecycle/state/backends.js";
import { ProviderUnreachable } from "../../lifecycle/state/inventory.js";
import { awaitsUp, type Pool, type PoolState } from "../../lifecycle/state/poolState.js";
import { PoolRecord } from "../../lifecycle/state/record.js";
import { type MachineStatus, statusOf } from "../../lifecycle/state/status.js";
import { messageOf } from "../../support/log.js";
import { changedInputs, type Difference, type Operation, type Properties, type Stored } from "../handler.js";
import { requireSamePlace } from "./ambientPlace.js";
import { ambientInputsOf, type Cluster, parsePoolInputs, poolRequest, withCluster, type World } from "./connect.js";
import { DeploymentPools } from "./deployment.js";
import { printPreview, writePlan } from "./planOutput.js";
import { previousTemplate, type StackState, stackStateOf } from "./state.js";

/** How long a read waits for an API server before it calls the pool's health unknown. */
export const READ_RETRY_MS = 2000;
/** Inputs whose value the plan can do without. */
const INCIDENTAL = ["labels", "annotations", "taints", "startupTaints", "hooks", "hookCode"];

export const isOutOfReach = (error: unknown): boolean => isTransient(error) || error instanceof ProviderUnreachable;
/** The input that leads to what could not be read. */
export const outOfReach = (error: unknown): string => (error instanceof ProviderUnreachable ? "machine" : "kubeconfig");

export function requireSameCluster(state: StackState, { uid, kubeconfig }: Cluster): void {
  if (uid !== state.clusterUid) throw new OtherCluster(state, uid, kubeconfig.server);
}

export class OtherCluster extends InputError {
  constructor({ clusterUid }: StackState, uid: string, server: string) {
    const reason =
      `reaches another cluster at ${server}, not the one that this pool's machines joined (kube-system is ${uid}, ` +
      `and was ${clusterUid}). Point it at that cluster again, or set context so that it cannot drift`;
    super([{ property: "kubeconfig", reason }]);
  }
}

/** Looks at the pool as it is, so that an unhealthy or missing machine shows as a change, and prints the plan. */
export async function diffPool(
  world: World,
  stored: Stored,
  news: Properties,
  operation: Operation,
): Promise<Difference> {
  const { log, signal } = operation;
  const state = stackStateOf(stored);
  DeploymentPools.of(operation).noteStaying(operation, { ...state, id: stored.id });
  const changed = changedInputs(stored.inputs, news);
  const unknown = changed.filter((key) => hasUnknowns(news[key]));
  const blank = { ...emptyPlan(operation.componentUrn, "update"), owner: state.owner };
  if (unknown.some((key) => !INCIDENTAL.includes(key))) {
    log.info(`What happens to the machines depends on ${unknown.join(", ")}, which is not known yet.`);
    writePlan(world, { ...blank, unknown });
    return { changes: true };
  }
  const inputs = { ...news, ...Object.fromEntries(unknown.map((key) => [key, stored.inputs[key]])) };

  let isUnfinished = false;
  try {
    return await withCluster(world, inputs, { signal, retryTimeoutMs: READ_RETRY_MS }, async (cluster) => {
      const replaces = changed.filter((key) => key === "kubeconfig" || key === "context");
      if (cluster.uid !== state.clusterUid && replaces.length > 0) {
        const difference = moveToOtherCluster(inputs, replaces, operation);
        const harms = await previewLeaving(world, stored, operation);
        writePlan(world, { ...blank, operation: "create", unknown: replaces, harms });
        return difference;
      }
      requireSameCluster(state, cluster);
      const previous = previousTemplate(stored);
      const request = await poolRequest(world, operation, cluster, inputs, { ...state, purpose: "update", previous });
      const pool = await loadPool(request, { watch: false }).catch(async (error: unknown) => {
        // An interrupted run may have left cordons and displaced pods, so "no changes" would not be true.
        if (error instanceof ProviderUnreachable)
          isUnfinished = !!(await PoolRecord.read(cluster.api, state.owner, request.config.urn)).data.unfinished;
        throw error;
      });
      requireLiveCopy(pool.state.record, { backend: operation.backend(), applied: state.applied });
      requireSamePlace(pool, await ambientInputsOf(inputs, operation, cluster));
      const preview = await previewPool(await poolToPreview(pool));
      printPreview(log, preview);
      writePlan(world, { ...preview.plan, unknown });
      return {
        changes:
          changed.length > 0 ||
          preview.needsUpdate ||
          isStateStale(stored.id, state, pool.state) ||
          hasMoved(pool.state.record, operation),
      };
    });
  } catch (error) {
    if (!isOutOfReach(error)) throw error;
    log.warn(`The pool's health is unknown: ${messageOf(error)}`);
    writePlan(world, { ...blank, unknown: [outOfReach(error)] });
    return { changes: changed.length > 0 || isUnfinished };
  }
}

/** The next `up` finishes an interrupted rollback, and does nothing else. */
async function poolToPreview(pool: Pool): Promise<Pool> {
  const config = unfinishedRollback(pool) && rollbackConfig(pool);
  if (!config) return pool;
  pool.services.log.warn("An interrupted rollback is finished first, as planned here. The update then fails.");
  return loadPool({ config, services: pool.services }, { watch: false });
}

function moveToOtherCluster(inputs: Properties, replaces: string[], { log }: Operation): Difference {
  const reason = `${replaces.join(" and ")} now reaches another cluster`;
  if (!parsePoolInputs(inputs).spec.rollout.allowReplace) {
    throw new InputError([{ property: "rollout.allowReplace", reason: `is false, but ${reason}` }]);
  }
  log.info(`replace every machine: ${reason}`);
  return { changes: true, replaces };
}

/** Warns of what the delete in the old cluster costs. That cluster may well be gone. */
async function previewLeaving(world: World, stored: Stored, operation: Operation): Promise<Harms> {
  const { log, signal } = operation;
  const state = stackStateOf(stored);
  try {
    return await withCluster(world, stored.inputs, { signal, retryTimeoutMs: READ_RETRY_MS }, async (cluster) => {
      requireSameCluster(state, cluster);
      const pool = { ...state, purpose: "delete", settingsAsApplied: true } as const;
      const { config, services } = await poolRequest(world, operation, cluster, stored.inputs, pool);
      const request = { config: { ...config, isLastPool: true, programKeepsPool: true }, services };
      const { plan, warnings } = await previewPool(await loadPool(request, { watch: false }));
      for (const warning of warnings) log.warn(warning);
      return plan.harms;
    });
  } catch (error) {
    signal.throwIfAborted();
    log.warn(`What the old cluster loses with these machines is unknown: ${messageOf(error)}`);
    return {};
  }
}

// The record has to learn of a new backend, or a later `up --replace` would look like another stack's create.
function hasMoved({ data }: PoolRecord, operation: Operation): boolean {
  return data.backend !== undefined && data.backend !== (operation.backend() ?? data.backend);
}

function isStateStale(id: string, state: StackState, pool: PoolState): boolean {
  const { holder, applied, outcome } = pool.record.data;
  // Only a run tells the agent that an abort is over.
  if (outcome || awaitsUp(pool)) return true;
  if (holder !== id || applied !== state.applied || pool.current.id !== state.vault.current) return true;
  if (pool.current.scope !== undefined && pool.current.scope !== state.vault.scope) return true;
  const stored = new Map(state.machines.map((machine) => [machine.name, machine]));
  const machines = statusOf(pool.machines);
  return machines.length !== stored.size || machines.some((machine) => differs(stored.get(machine.name), machine));
}

// Health that is unknown for now is no reason to run.
function differs(stored: MachineStatus | undefined, { health, version }: MachineStatus): boolean {
  return (
    !stored || (health.status !== "unknown" && (stored.health.status !== health.status || stored.version !== version))
  );
}
