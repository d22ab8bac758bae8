import type { z } from "zod";
import { InputError } from "../../inputs/parse.js";
import { hasStatus } from "../../kube/transport.js";
import type { PoolRequest } from "../../lifecycle/model/config.js";
import { loadPool } from "../../lifecycle/pool/load.js";
import { applyPool, type Holder } from "../../lifecycle/pool/up.js";
import { PoolRecord } from "../../lifecycle/state/record.js";
import { newProviderConfigStore } from "../../lifecycle/state/sealedSettings.js";
import { refreshedStatus } from "../../lifecycle/state/unrecorded.js";
import { messageOf } from "../../support/log.js";
import { type Operation, PartialFailure, type Properties, type ResourceHandler, type Stored } from "../handler.js";
import { requireSamePlace } from "./ambientPlace.js";
import { checkPool } from "./check.js";
import {
  ambientInputsOf,
  type Cluster,
  poolRequest,
  realWorld,
  withCluster,
  withoutSecretPaths,
  type World,
} from "./connect.js";
import { deletePoolResource } from "./delete.js";
import { DeploymentPools } from "./deployment.js";
import { diffPool, isOutOfReach, OtherCluster, READ_RETRY_MS, requireSameCluster } from "./diff.js";
import { machineInputs, nodePoolInputs } from "./inputs.js";
import { isPublished, preparePublishing, publishSpec, reportWithheld, withdrawSpec } from "./publish.js";
import { POOL_STATE_KEYS, poolOutputs, previousTemplate, stackStateOf } from "./state.js";
import { hasAgent } from "./withheld.js";

const WRITE_RETRY_MS = 60_000;

export const handler = poolHandler(nodePoolInputs);
export const machineHandler = poolHandler(machineInputs);

export function poolHandler(schema: z.ZodType, world: World = realWorld()): ResourceHandler {
  return {
    outputKeys: [...POOL_STATE_KEYS],
    async check(inputs, operation, olds) {
      DeploymentPools.of(operation).checked.add(operation.componentUrn);
      if (!olds) DeploymentPools.of(operation).noteDeclared(operation);
      const before = olds && withoutSecretPaths(olds);
      const failures = await checkPool(world, schema, withoutSecretPaths(inputs), operation, before);
      if (failures.length === 0) reportWithheld(inputs, olds, operation);
      return failures;
    },
    async diff(stored, inputs, operation) {
      try {
        const difference = await diffPool(world, stored, inputs, operation);
        if (difference.changes || !hasAgent(inputs)) return difference;
        return { changes: await needsPublishing(world, stored, operation) };
      } catch (error) {
        // A refresh diffs too, with stored credentials that only an `up` can renew.
        if (!hasStatus(error, 401) || DeploymentPools.of(operation).checked.has(operation.componentUrn)) throw error;
        return { changes: false };
      }
    },
    create: (inputs, operation) =>
      withCluster(world, inputs, { ...operation, retryTimeoutMs: WRITE_RETRY_MS }, async (cluster) => {
        const owner = await PoolRecord.ownerFor(cluster.api, cluster.uid, operation.componentUrn);
        const id = `${owner}-${world.randomText(6)}`;
        const pool = { purpose: "update", owner, vault: newProviderConfigStore() } as const;
        DeploymentPools.of(operation).noteStaying(operation, { id, owner, clusterUid: cluster.uid });
        const request = await poolRequest(world, operation, cluster, inputs, pool);
        return { id, outputs: await apply(request, { id, isCreate: true }, { cluster, inputs, operation }) };
      }),
    update: (stored, inputs, operation) =>
      withCluster(world, inputs, { ...operation, retryTimeoutMs: WRITE_RETRY_MS }, async (cluster) => {
        const state = stackStateOf(stored);
        requireSameCluster(state, cluster);
        DeploymentPools.of(operation).noteStaying(operation, { ...state, id: stored.id });
        const previous = previousTemplate(stored);
        const request = await poolRequest(world, operation, cluster, inputs, { ...state, purpose: "update", previous });
        // Before the update, since the state that even a failed one leaves no longer tells of the agent.
        if (hasAgent(stored.inputs) && !hasAgent(inputs)) await withdrawSpec(cluster.api, state.owner);
        return apply(
          request,
          { id: stored.id, isCreate: false, applied: state.applied },
          { cluster, inputs, operation },
        );
      }),
    read: (stored, operation) => read(world, stored, operation),
    delete: (stored, operation) => deletePoolResource(world, stored, operation),
  };
}

async function apply(
  request: PoolRequest,
  holder: Holder,
  { cluster, inputs, operation }: { cluster: Cluster; inputs: Properties; operation: Operation },
): Promise<Properties> {
  const { owner } = request.config;
  if (hasAgent(inputs)) await preparePublishing(cluster.api, owner);
  const ambient = await ambientInputsOf(inputs, operation, cluster);
  const { failure, ...applied } = await applyPool(request, { ...holder, backend: operation.backend() }, (pool) =>
    requireSamePlace(pool, ambient),
  );
  const outputs = poolOutputs({ ...applied, owner, clusterUid: cluster.uid });
  try {
    if (hasAgent(inputs)) await publishSpec(cluster, { id: holder.id, inputs, outputs }, operation);
  } catch (error) {
    const message = `The pool's spec could not be published, so the agent waits for the next up: ${messageOf(error)}`;
    if (!failure) throw new PartialFailure(holder.id, outputs, new Error(message, { cause: error }));
    operation.log.warn(message);
  }
  if (failure) throw new PartialFailure(holder.id, outputs, failure);
  return outputs;
}

async function needsPublishing(world: World, stored: Stored, operation: Operation): Promise<boolean> {
  const reading = { ...operation, retryTimeoutMs: READ_RETRY_MS };
  try {
    if (await withCluster(world, stored.inputs, reading, (cluster) => isPublished(cluster, stored, operation)))
      return false;
  } catch (error) {
    if (!isOutOfReach(error)) throw error;
    return false;
  }
  operation.log.info("publish the pool's spec for the agent");
  return true;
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
      return poolOutputs({ ...state, machines: refreshedStatus(loaded, state.machines) });
    });
  } catch (error) {
    // A provider that cannot describe its settings just now says nothing about the machines.
    const isUndescribed =
      error instanceof InputError &&
      !(error instanceof OtherCluster) &&
      error.failures.every(({ property }) => property.startsWith("machine."));
    if (!isOutOfReach(error) && !hasStatus(error, 401) && !isUndescribed) throw error;
    const health = { status: "unknown", reason: "Unreachable", message: messageOf(error) } as const;
    operation.log.warn(`The pool's health is unknown: ${health.message}`);
    return poolOutputs({ ...state, machines: state.machines.map((machine) => ({ ...machine, health })) });
  }
}
