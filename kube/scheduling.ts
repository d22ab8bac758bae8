import type {
  V1Container,
  V1Node,
  V1NodeSelector,
  V1NodeSelectorRequirement,
  V1Pod,
  V1PodSpec,
  V1Taint,
  V1Toleration,
} from "@kubernetes/client-node";
import { nameOf } from "./kinds.js";
import { milliValue } from "./quantity.js";

export const HOSTNAME_LABEL = "kubernetes.io/hostname";
export const ZONE_LABEL = "topology.kubernetes.io/zone";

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

/** A DaemonSet pins a pod to its Node by affinity until it is scheduled. */
export function nodeOfDaemon({ spec }: V1Pod): string {
  return spec?.nodeName ?? requiredAffinity(spec)?.nodeSelectorTerms[0]?.matchFields?.[0]?.values?.[0] ?? "";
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

/** Whether a pod's selectors and tolerations let it be scheduled on this Node. */
export function admitsPod(node: V1Node, spec: V1PodSpec | undefined): boolean {
  const isTolerated = (taint: V1Taint) => spec?.tolerations?.some((toleration) => tolerates(toleration, taint));
  return targetsNode(spec, node) && (node.spec?.taints ?? []).filter(repelsPods).every(isTolerated);
}

/** Amounts by resource name, in thousandths. */
export type Resources = Record<string, number>;

export function resourcesOf(quantities: Record<string, string> = {}): Resources {
  return Object.fromEntries(Object.entries(quantities).map(([name, quantity]) => [name, milliValue(quantity)]));
}

export function combine(all: Resources[], merge = (a: number, b: number) => a + b): Resources {
  const result: Resources = {};
  for (const resources of all) {
    for (const [name, amount] of Object.entries(resources)) result[name] = merge(result[name] ?? 0, amount);
  }
  return result;
}

/** What the scheduler reserves for a pod, its place among the Node's `pods` included. */
export function requestsOf(spec: V1PodSpec | undefined): Resources {
  const of = ({ resources }: Pick<V1Container, "resources">) => resourcesOf(resources?.requests);
  const { containers = [], initContainers = [] } = spec ?? {};
  const sidecars = initContainers.filter(({ restartPolicy }) => restartPolicy === "Always");
  const peak = combine([combine([...containers, ...sidecars].map(of)), ...initContainers.map(of)], Math.max);
  return combine([{ ...peak, ...of(spec ?? {}) }, resourcesOf({ ...spec?.overhead, pods: "1" })]);
}
