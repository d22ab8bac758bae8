// How a release reaches its cluster. Pulumi gives a delete only what was stored, and stored credentials expire. But a
// run's deletes come last, in the process that has by then seen the program's present ones.
import { hasStatus, isNetworkFailure } from "../../kube/transport.js";
import { messageOf } from "../../support/log.js";
import { type ClusterTie, type Connection, isSameCluster, tieOf, withCluster } from "../clusterIdentity.js";
import type { Operation, Properties, Stored } from "../handler.js";

const FIRST_CONTACT_RETRY_MS = 10_000;
const WORKING_RETRY_MS = 120_000;

/** By the URN of their sequence. */
const present = new Map<string, { access: Properties; tie: ClusterTie }>();

/** For inputs that come from the program, not from the state. */
export function withPresentAccess<T>(
  inputs: Properties,
  operation: Operation,
  work: (connection: Connection) => Promise<T>,
  retryTimeoutMs?: number,
): Promise<T> {
  const remember = (connection: Connection) => {
    const { kubeconfig, context } = inputs;
    present.set(operation.componentUrn, { access: { kubeconfig, context }, tie: connection.tie });
    return work(connection);
  };
  return withCluster(inputs, operation, remember, retryTimeoutMs);
}

/** Runs `remove` in the cluster that holds a stored release, unless that cluster is gone. */
export async function withAccessToDelete(
  stored: Stored,
  label: string,
  operation: Operation,
  remove: (connection: Connection) => Promise<void>,
): Promise<void> {
  const before = tieOf(stored);
  const fitting = [...present].filter(
    ([, { tie }]) => tie.uid === before.uid && (tie.uid || tie.server === before.server),
  );
  const own = fitting.find(([urn]) => urn === operation.componentUrn)?.[1].access;
  // Another sequence may act as someone else, so its credentials come last.
  const choices = own ? [own] : [stored.inputs, ...fitting.slice(0, 1).map(([, { access }]) => access)];
  const failures: unknown[] = [];
  for (const access of choices) {
    let reached = false;
    const work = async (connection: Connection) => {
      reached = true;
      if (!isSameCluster(stored, stored.inputs, connection.tie)) return;
      await remove({ ...connection, api: connection.api.with({ retryTimeoutMs: WORKING_RETRY_MS }) });
    };
    try {
      return await withCluster(access, operation, work, FIRST_CONTACT_RETRY_MS);
    } catch (error) {
      if (reached || operation.signal.aborted) throw error;
      failures.push(error);
    }
  }
  const cause = failures.at(-1);
  if (isNetworkFailure(cause) && mayLetGo(stored.id)) {
    return operation.log.warn(`${label} was removed from the stack without an uninstall: ${messageOf(cause)}`);
  }
  throw new Error(`${label} cannot be uninstalled: ${messageOf(cause)}. ${remedyFor(cause, stored.id)}`.trim(), {
    cause,
  });
}

function mayLetGo(id: string): boolean {
  const entries = (process.env.MUSTER_DELETE_UNREACHABLE ?? "").toLowerCase().split(/[\s,]+/);
  return entries.some((entry) => ["true", id].includes(entry));
}

function remedyFor(failure: unknown, id: string): string {
  if (isNetworkFailure(failure)) {
    return `If its cluster is gone for good, run again with MUSTER_DELETE_UNREACHABLE=${id} to remove it from the stack, or with MUSTER_DELETE_UNREACHABLE=true for everything that cannot be reached.`;
  }
  if (!hasStatus(failure, 401)) return "";
  return "The credentials in the stack's state may have expired. Run pulumi up with the ChartSequence in the program and a fresh kubeconfig, with or without this chart, and then try again.";
}
