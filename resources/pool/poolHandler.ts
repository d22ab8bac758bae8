import type { z } from "zod";
import { messageOf } from "../../lifecycle/log.js";
import { applyPool, deletePool, deleteUndrained } from "../../lifecycle/pool/operations.js";
import { lookAtPool, type PoolRequest } from "../../lifecycle/pool/pool.js";
import { PoolRecord } from "../../lifecycle/pool/record.js";
import { newVault } from "../../lifecycle/pool/sources.js";
import { statusOf } from "../../lifecycle/pool/status.js";
import { type Operation, PartialFailure, type Properties, type ResourceHandler, type Stored } from "../handler.js";
import { checkPool } from "./check.js";
import { diffPool, isOutOfReach, READ_PATIENCE_MS, requireSameCluster } from "./diff.js";
import { environmentOf, poolRequest, realWorld, withCluster, type World } from "./session.js";
import { POOL_STATE_KEYS, poolOutputs, poolStateOf } from "./state.js";

const WRITE_PATIENCE_MS = 60_000;
const DELETE_PATIENCE_MS = 10_000;

export function poolHandler(schema: z.ZodType, world: World = realWorld()): ResourceHandler {
  return {
    outputKeys: [...POOL_STATE_KEYS],
    check: (inputs, operation) => checkPool(world, schema, inputs, operation),
    diff: (stored, inputs, operation) => diffPool(world, stored, inputs, operation),
    create: (inputs, operation) =>
      withCluster(world, inputs, { ...operation, patienceMs: WRITE_PATIENCE_MS }, async (cluster) => {
        const owner = await PoolRecord.ownerFor(cluster.api, cluster.uid, operation.componentUrn);
        const id = `${owner}-${world.randomText(6)}`;
        const pool = { purpose: "update", owner, vault: newVault() } as const;
        return {
          id,
          outputs: await apply(await poolRequest(world, operation, cluster, inputs, pool), cluster.uid, id, true),
        };
      }),
    update: (stored, inputs, operation) =>
      withCluster(world, inputs, { ...operation, patienceMs: WRITE_PATIENCE_MS }, async (cluster) => {
        const state = poolStateOf(stored);
        requireSameCluster(state, cluster);
        const request = await poolRequest(world, operation, cluster, inputs, { ...state, purpose: "update" });
        return apply(request, cluster.uid, stored.id, false);
      }),
    read: (stored, operation) => read(world, stored, operation),
    delete: (stored, operation) => remove(world, stored, operation),
  };
}

async function apply(request: PoolRequest, clusterUid: string, id: string, isCreate: boolean): Promise<Properties> {
  const { failure, ...applied } = await applyPool(request, id, isCreate);
  const outputs = poolOutputs({ ...applied, owner: request.owner, clusterUid });
  if (failure) throw new PartialFailure(id, outputs, failure);
  return outputs;
}

// A pool is never reported gone: the state would forget its machines.
async function read(world: World, stored: Stored, operation: Operation): Promise<Properties> {
  const state = poolStateOf(stored);
  try {
    return await withCluster(world, stored.inputs, { ...operation, patienceMs: READ_PATIENCE_MS }, async (cluster) => {
      requireSameCluster(state, cluster);
      const pool = { ...state, purpose: "repair", settingsAsApplied: true } as const;
      const request = await poolRequest(world, operation, cluster, stored.inputs, pool);
      return poolOutputs({ ...state, machines: statusOf(await lookAtPool(request, { watch: false })) });
    });
  } catch (error) {
    if (!isOutOfReach(error)) throw error;
    const health = { status: "unknown", reason: "Unreachable", message: messageOf(error) } as const;
    operation.log.warn(`The pool's health is unknown: ${health.message}`);
    return poolOutputs({ ...state, machines: state.machines.map((machine) => ({ ...machine, health })) });
  }
}

async function remove(world: World, stored: Stored, operation: Operation): Promise<void> {
  const state = poolStateOf(stored);
  let reached = false;
  try {
    await withCluster(world, stored.inputs, { ...operation, patienceMs: DELETE_PATIENCE_MS }, async (cluster) => {
      requireSameCluster(state, cluster);
      reached = true;
      const pool = { ...state, purpose: "delete", settingsAsApplied: true } as const;
      await deletePool(await poolRequest(world, operation, cluster, stored.inputs, pool), stored.id);
    });
  } catch (error) {
    if (reached || operation.signal.aborted) throw error;
    if (process.env.MUSTER_DELETE_UNREACHABLE?.toLowerCase() !== "true") {
      throw new Error(
        `The pool cannot be drained, since its cluster cannot be reached: ${messageOf(error)}. No machine was deleted. ` +
          `If the cluster is gone for good, run again with MUSTER_DELETE_UNREACHABLE=true to delete them with no drain.`,
        { cause: error },
      );
    }
    const environment = environmentOf(operation, undefined, state.clusterUid);
    const openProvider = (settings: Properties) => world.openProvider(settings, environment, world.folder);
    await deleteUndrained({ ...operation, ...state, clock: world.clock, openProvider });
  }
}
