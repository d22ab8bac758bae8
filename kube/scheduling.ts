import type {
  V1Node,
  V1NodeSelector,
  V1NodeSelectorRequirement,
  V1PodSpec,
  V1Taint,
  V1Toleration,
} from "@kubernetes/client-node";
import { nameOf } from "./kinds.js";

export const HOSTNAME_LABEL = "kubernetes.io/hostname";

export function meetsRequirement(
  { key, operator, values = [] }: V1NodeSelectorRequirement,
  labels: Record<string, string>,
): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  const listed = value !== undefined && values.includes(value);
  const difference = Number(value) - Number(values[0]);
  const verdicts: Record<string, boolean> = {
    In: listed,
    NotIn: !listed,
    Exists: value !== undefined,
    DoesNotExist: value === undefined,
    Gt: difference > 0,
    Lt: difference < 0,
  };
  return verdicts[operator] ?? false;
}

/** Any one term must match. A term without requirements matches no Node. */
export function meetsNodeSelector({ nodeSelectorTerms }: V1NodeSelector, node: V1Node): boolean {
  return nodeSelectorTerms.some(
    ({ matchExpressions = [], matchFields = [] }) =>
      matchExpressions.length + matchFields.length > 0 &&
      matchExpressions.every((requirement) => meetsRequirement(requirement, node.metadata?.labels ?? {})) &&
      matchFields.every((requirement) => meetsRequirement(requirement, { "metadata.name": nameOf(node) })),
  );
}

export function requiredAffinity(spec: V1PodSpec | undefined): V1NodeSelector | undefined {
  return spec?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
}

/** Whether a pod's `nodeSelector` and node affinity admit this Node. */
export function targetsNode(spec: V1PodSpec | undefined, node: V1Node): boolean {
  const affinity = requiredAffinity(spec);
  return (
    Object.entries(spec?.nodeSelector ?? {}).every(([key, value]) => node.metadata?.labels?.[key] === value) &&
    (!affinity || meetsNodeSelector(affinity, node))
  );
}

export function tolerates({ key, operator, value = "", effect }: V1Toleration, taint: V1Taint): boolean {
  if ((effect && effect !== taint.effect) || (key && key !== taint.key)) return false;
  return operator === "Exists" || value === (taint.value ?? "");
}

export const repelsPods = ({ effect }: V1Taint): boolean => effect !== "PreferNoSchedule";
