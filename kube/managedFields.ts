// What the API server has recorded about who set a field. The record is optional, so its silence proves nothing.
import type { V1ManagedFieldsEntry, V1Node, V1Pod } from "@kubernetes/client-node";

type Fields = Record<string, Record<string, object | undefined> | undefined> | undefined;

const fieldsOf = ({ fieldsV1 }: V1ManagedFieldsEntry) => fieldsV1 as Fields;

export const isOfKubectl = ({ manager = "" }: V1ManagedFieldsEntry): boolean => /^kubectl(-|$)/.test(manager);

export function withoutKubectlLabels(node: V1Node): V1Node {
  const { labels = {}, managedFields = [] } = node.metadata ?? {};
  const owned = managedFields
    .filter(isOfKubectl)
    .flatMap((entry) => Object.keys(fieldsOf(entry)?.["f:metadata"]?.["f:labels"] ?? {}));
  const kept = Object.entries(labels).filter(([key]) => !owned.includes(`f:${key}`));
  return { ...node, metadata: { ...node.metadata, labels: Object.fromEntries(kept) } };
}

/** The scheduler's binding leaves no such record. */
export function wasCreatedWithNodeName({ metadata }: V1Pod): boolean {
  return metadata?.managedFields?.some((entry) => fieldsOf(entry)?.["f:spec"]?.["f:nodeName"]) ?? false;
}
