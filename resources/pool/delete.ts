import { isNetworkFailure } from "../../kube/transport.js";
import { messageOf } from "../../support/log.js";
import { deletePool, deleteUndrained } from "../../lifecycle/pool/destroy.js";
import { PoolRecord } from "../../lifecycle/state/record.js";
import type { Operation, Properties, Stored } from "../handler.js";
import { DeploymentPools, type PoolResource } from "./deployment.js";
import { requireSameCluster } from "./diff.js";
import { type Cluster, environmentOf, poolRequest, withCluster, type World } from "./connect.js";
import { withdrawSpec } from "./publish.js";
import { specRef } from "./publishedSpec.js";
import { stackStateOf } from "./state.js";
import { hasAgent } from "./withheld.js";

const DELETE_RETRY_MS = 10_000;

export function deletePoolResource(world: World, stored: Stored, operation: Operation): Promise<void> {
  const state = stackStateOf(stored);
  const resource = { id: stored.id, owner: state.owner, clusterUid: state.clusterUid };
  const pools = DeploymentPools.of(operation);
  return pools.delete(resource, async () => {
    let reached = false;
    try {
      await withCluster(world, stored.inputs, { ...operation, retryTimeoutMs: DELETE_RETRY_MS }, async (cluster) => {
        requireSameCluster(state, cluster);
        reached = true;
        const holder = await holderToDelete(cluster, { ...resource, applied: state.applied }, operation);
        if (!holder) {
          if (hasAgent(stored.inputs)) await withdrawSpec(cluster.api, state.owner, stored.id);
          return operation.log.info("The pool's machines stay, since a newer resource holds them.");
        }
        const pool = { ...state, purpose: "delete", settingsAsApplied: true } as const;
        const request = await poolRequest(world, operation, cluster, stored.inputs, pool);
        const isLastPool = await pools.isLast(resource, cluster.api, operation);
        await deletePool(
          { ...request, config: { ...request.config, isLastPool, programKeepsPool: pools.keepsAny } },
          holder,
        );
        if (hasAgent(stored.inputs)) await withdrawSpec(cluster.api, state.owner);
        // A run that was killed may have published a spec that the state never learned of.
        else await withdrawSpec(cluster.api.with({ retryTimeoutMs: 0 }), state.owner).catch(() => {});
      });
    } catch (error) {
      if (reached || operation.signal.aborted) throw error;
      requireUndrainedDelete(error, resource, operation);
      if (hasAgent(stored.inputs)) {
        const { namespace, name } = specRef(state.owner);
        operation.log.warn(
          `If the cluster still runs, its agent will make these machines again. Stop it with: kubectl -n ${namespace} delete secret ${name}`,
        );
      }
      const environment = environmentOf(operation, undefined, state.clusterUid);
      const openProvider = (settings: Properties) => world.openProvider(settings, environment, world.folder);
      await deleteUndrained({ ...operation, clock: world.clock, openProvider }, state);
    }
  });
}

/** The holder that this resource deletes the machines as. Nothing if another resource of the stack manages them. */
async function holderToDelete(
  { api }: Cluster,
  resource: PoolResource & { applied: string },
  operation: Operation,
): Promise<string | undefined> {
  const pools = DeploymentPools.of(operation);
  const { data } = await PoolRecord.read(api, resource.owner, operation.componentUrn);
  const { holder = resource.id, backend, applied } = data;
  if (pools.successorOf(resource)) return undefined;
  if (holder === resource.id) {
    // An exported state has the same ids in both places. Only the copy that was left behind has missed an update.
    const isElsewhere = backend !== undefined && backend !== (operation.backend() ?? backend);
    if (!isElsewhere || applied === resource.applied) return holder;
    throw new Error(
      `The pool's machines were not deleted, since the stack has moved to another Pulumi backend or organisation, and ` +
        `has been updated there. Remove this copy with pulumi stack rm --force. If this is the one in use, run pulumi ` +
        `up and then destroy again.`,
    );
  }
  // The holder is this stack's own, but the state never learned of it, or was restored from before it.
  if (backend !== undefined && backend === operation.backend() && !(await operation.programRan())) return holder;
  if (await pools.deletes(holder, api.options)) return undefined;
  throw new Error(
    `The pool's machines were not deleted, since another resource (${holder}) holds them, which this run has not seen. ` +
      `If they are this stack's, run pulumi up with this pool in the program, and then delete it again. If they are another stack's, drop this resource ` +
      `with pulumi state delete.`,
  );
}

/** Throws unless `MUSTER_DELETE_UNREACHABLE` covers this pool and this failure. */
function requireUndrainedDelete(cause: unknown, resource: PoolResource, operation: Operation): void {
  const pools = DeploymentPools.of(operation);
  const refuse = (advice: string) =>
    new Error(`The pool cannot be drained: ${messageOf(cause)}. No machine was deleted. ${advice}`, { cause });
  // A 503 is no sign that the cluster is gone: a restarting API server gives one, and so does a broken proxy.
  if (!isNetworkFailure(cause)) {
    throw refuse(
      `Fix that first; MUSTER_DELETE_UNREACHABLE applies only to a network failure. If the cluster is gone, delete ` +
        `the machines tagged with the owner ${resource.owner} and drop the pool with pulumi state delete.`,
    );
  }
  if (pools.successorOf(resource)) {
    throw refuse(
      "MUSTER_DELETE_UNREACHABLE is refused, since a newer resource holds them. Run again when the cluster is reachable.",
    );
  }
  if (pools.keepsClusterOf(resource, operation)) {
    throw refuse(
      `MUSTER_DELETE_UNREACHABLE is refused, since the stack keeps another pool in that cluster, as in a rename. Run ` +
        `again when the cluster is reachable. If it is gone for good, remove or move all of its pools in one run.`,
    );
  }
  const allowed = (process.env.MUSTER_DELETE_UNREACHABLE ?? "").toLowerCase().split(/[\s,]+/);
  if (allowed.includes("true") || allowed.includes(resource.owner)) return;
  throw refuse(
    `If the cluster is gone for good, run again with MUSTER_DELETE_UNREACHABLE=${resource.owner} to delete them with no ` +
      `drain, or MUSTER_DELETE_UNREACHABLE=true for every pool of the stack.`,
  );
}
