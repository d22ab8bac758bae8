// Which Nodes can reach a PersistentVolume's data.
import type { V1Node, V1NodeSelectorTerm, V1PersistentVolume } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { HOSTNAME_LABEL, meetsNodeSelector } from "../../kube/scheduling.js";

/** A cloud disk names its zone, and perhaps the kind of machine that it attaches to. */
const isSharedKey = (key: string) => /(zone|zone-id|region|location|\/provided-by)$|^disk-type\./i.test(key);

export const termsOf = ({ spec }: V1PersistentVolume): V1NodeSelectorTerm[] =>
  spec?.nodeAffinity?.required?.nodeSelectorTerms ?? [];

/** The label values in a term that may stand for one Node. */
export const valuesOf = ({ matchExpressions = [] }: V1NodeSelectorTerm): string[] =>
  matchExpressions.flatMap(({ key, operator, values = [] }) => (operator === "In" && !isSharedKey(key) ? values : []));

export const isHostFolder = ({ spec }: V1PersistentVolume): boolean => !!(spec?.local ?? spec?.hostPath);

/** A cloud disk is not: it outlives its zone's last Node, and attaches to the next one. */
export function isTiedToNodes(volume: V1PersistentVolume): boolean {
  const keys = termsOf(volume).flatMap(({ matchExpressions = [], matchFields = [] }) => [
    ...matchExpressions,
    ...matchFields,
  ]);
  return keys.some(({ key }) => isHostFolder(volume) || !isSharedKey(key));
}

/** A Node that was deleted, or has registered again, lacks its provisioner's labels. Its name is enough then. */
export function isReachedFrom(volume: V1PersistentVolume, node: V1Node): boolean {
  const nodeSelectorTerms = termsOf(volume);
  const names = [nameOf(node), node.metadata?.labels?.[HOSTNAME_LABEL]];
  return (
    meetsNodeSelector({ nodeSelectorTerms }, node) ||
    nodeSelectorTerms.flatMap(valuesOf).some((value) => names.includes(value))
  );
}
