import type { z } from "zod";
import { InputError } from "../../inputs/parse.js";
import type { PoolRequest } from "../../lifecycle/model/config.js";
import { loadPool } from "../../lifecycle/pool/load.js";
import { applyPool, type Holder } from "../../lifecycle/pool/up.js";
import { PoolRecord } from "../../lifecycle/state/record.js";
import { newProviderConfigStore } from "../../lifecycle/state/sealedSettings.js";
import { statusOf } from "../../lifecycle/state/status.js";
import { messageOf } from "../../support/log.js";
import { type Operation, PartialFailure, type Properties, type ResourceHandler, type Stored } from "../handler.js";
import { checkPool } from "./check.js";
import { poolRequest, realWorld, withCluster, type World } from "./connect.js";
import { deletePoolResource } from "./delete.js";
import { DeploymentPools } from "./deployment.js";
import { diffPool, isOutOfReach, OtherCluster, READ_RETRY_MS, requireSameCluster } from "./diff.js";
import { machineInputs, nodePoolInputs } from "./inputs.js";
import { POOL_STATE_KEYS, poolOutputs, previousTemplate, stackStateOf } from "./state.js";

const WRITE_RETRY_MS = 60_000;

export const handler = poolHandler(nodePoolInputs);
export const machineHandler = poolHandler(machineInputs);

export function poolHandler(schema: z.ZodType, world: World = realWorld()): ResourceHandler {
  return {
    outputKeys: [...POOL_STATE_KEYS],
    check: (inputs, operation, olds) => checkPool(world, schema, inputs, operation, olds),
    diff: (stored, inputs, operation) => diffPool(world, stored, inputs, operation),
    create: (inputs, operation) =>
      withCluster(world, inputs, { ...operation, retryTimeoutMs: WRITE_RETRY_MS }, async (cluster) => {
        const owner = await PoolRecord.ownerFor(cluster.api, cluster.uid, operation.componentUrn);
        const id = `${owner}-${world.randomText(6)}`;
        const pool = { purpose: "update", owner, vault: newProviderConfigStore() } as const;
        DeploymentPools.of(operation).noteStaying(operation, { id, owner, clusterUid: cluster.uid });
        const request = await poolRequest(world, operation, cluster, inputs, pool);
        return { id, outputs: await apply(request, cluster.uid, { id, isCreate: true, backend: operation.backend() }) };
      }),
    update: (stored, inputs, operation) =>
      withCluster(world, inputs, { ...operation, retryTimeoutMs: WRITE_RETRY_MS }, async (cluster) => {
        const state = stackStateOf(stored);
        requireSameCluster(state, cluster);
        DeploymentPools.of(operation).noteStaying(operation, { ...state, id: stored.id });
        const previous = previousTemplate(stored);
        const request = await poolRequest(world, operation, cluster, inputs, { ...state, purpose: "update", previous });
        return apply(request, cluster.uid, { id: stored.id, isCreate: false, backend: operation.backend() });
      }),
    read: (stored, operation) => read(world, stored, operation),
    delete: (stored, operation) => deletePoolResource(world, stored, operation),
  };
}

async function apply(request: PoolRequest, clusterUid: string, holder: Holder): Promise<Properties> {
  const { failure, ...applied } = await applyPool(request, holder);
  const outputs = poolOutputs({ ...applied, owner: request.config.owner, clusterUid });
  if (failure) throw new PartialFailure(holder.id, outputs, failure);
  return outputs;
}

// A pool is never reported gone: the state would forget its machines.
async function read(world: World, stored: Stored, operation: Operation): Promise<Properties> {
  const state = stackStateOf(stored);
  try {
    return await withCluster(world, stored.inputs, { ...operation, retryTimeoutMs: READ_RETRY_MS }, async (cluster) => {
      requireSameCluster(state, cluster);
      const pool = { ...state, purpose: "repair", settingsAsApplied: true } as const;
      const request = await poolRequest(world, operation, cluster, stored.inputs, pool);
      const loaded = await loadPool(request, { watch: false });
      return poolOutputs({ ...state, machines: statusOf(loaded.state.machines) });
    });
  } catch (error) {
    // A provider that cannot describe its settings just now says nothing about the machines.
    const isUndescribed =
      error instanceof InputError &&
      !(error instanceof OtherCluster) &&
      error.failures.every(({ property }) => property.startsWith("machine."));
    if (!isOutOfReach(error) && !isUndescribed) throw error;
    const health = { status: "unknown", reason: "Unreachable", message: messageOf(error) } as const;
    operation.log.warn(`The pool's health is unknown: ${health.message}`);
    return poolOutputs({ ...state, machines: state.machines.map((machine) => ({ ...machine, health })) });
  }
}
