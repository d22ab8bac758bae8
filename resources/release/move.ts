// A release that gets another namespace or cluster is installed anew, and the old one's uninstall deletes its data.
import { refuseLossInMove } from "../../lifecycle/charts/namespaceMove.js";
import { labelOf } from "../../lifecycle/charts/release.js";
import { type ClusterTie, type Connection, isSameCluster, LOOKING_RETRY_MS, tieOf } from "../clusterIdentity.js";
import type { Operation, Properties, Stored } from "../handler.js";
import { withPresentAccess } from "./access.js";
import { withRedaction } from "./scope.js";
import { redactorFor } from "./secrets.js";
import { specOf } from "./spec.js";

/** By run, the inputs of the releases that the program has. */
const declared = new WeakMap<object, Map<string, Properties>>();

const keyOf = ({ name }: Properties, { componentUrn }: Operation) => `${componentUrn}/${String(name)}`;

export function noteDeclared(inputs: Properties, operation: Operation): void {
  const releases = declared.get(operation.deployment) ?? new Map<string, Properties>();
  declared.set(operation.deployment, releases.set(keyOf(inputs, operation), inputs));
}

export function isDeclared(inputs: Properties, operation: Operation): boolean {
  return declared.get(operation.deployment)?.has(keyOf(inputs, operation)) ?? false;
}

/** The release that replaces a stored one, whose delete still has the URN from before an alias. */
function successorOf(stored: Properties, operation: Operation): Properties | undefined {
  const releases = declared.get(operation.deployment) ?? new Map<string, Properties>();
  const isRenamed = ({ name, sequenceAliases }: Properties) =>
    name === stored.name &&
    Array.isArray(sequenceAliases) &&
    sequenceAliases.some((alias) => operation.componentUrn.endsWith(`::${String(alias)}`));
  return releases.get(keyOf(stored, operation)) ?? [...releases.values()].find(isRenamed);
}

export async function guardMove(stored: Stored, inputs: Properties, operation: Operation): Promise<void> {
  const [before, wanted] = [specOf(stored.inputs), specOf(inputs)];
  if (before.namespace === wanted.namespace) return;
  const guard = async ({ api, tie }: Connection) => {
    if (!isSameCluster(stored, inputs, tie)) return warnOfOtherCluster(stored, tie, operation);
    await withRedaction(redactorFor(before, wanted), operation.log, () =>
      refuseLossInMove(api, before, stored.id, wanted.namespace),
    );
  };
  await withPresentAccess(inputs, operation, guard, LOOKING_RETRY_MS);
}

/** Pulumi does not diff under `--replace`, nor when it finishes the replacement that an earlier run began. */
export async function guardRemoval(stored: Stored, operation: Operation): Promise<void> {
  const inputs = successorOf(stored.inputs, operation);
  if (inputs) await guardMove(stored, inputs, operation);
}

/** A cluster that was rebuilt at its address has nothing left to lose. */
export function warnOfOtherCluster(stored: Stored, now: ClusterTie, { log }: Operation): void {
  const { server } = tieOf(stored);
  if (server === now.server) return;
  log.warn(
    `${labelOf(specOf(stored.inputs))} moves to another cluster. It is then uninstalled from the one at ${server}, ` +
      "which deletes its claims, volumes, Namespaces and CRDs there. No data is copied.",
  );
}
