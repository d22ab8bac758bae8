import type { V1Node, V1Pod, V1Taint } from "@kubernetes/client-node";
import { tolerates } from "../../kube/scheduling.js";
import type { PoolSpec } from "./spec.js";
import { isSameTaint, stateOf, taintKey } from "./nodeState.js";

type TaintSpec = Pick<PoolSpec, "taints" | "startupTaints">;

export const CORDON_TAINT = { key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" };

// Cilium, the CSI drivers, Istio, cloud controllers and the autoscalers remove these, or reserve them for that use.
const WELL_KNOWN_STARTUP_TAINT = new RegExp(
  [
    "/agent-not-ready$",
    "^cni\\.istio\\.io/not-ready$",
    "^node\\.cloudprovider\\.kubernetes\\.io/uninitialized$",
    "^node\\.kubernetes\\.io/(not-ready|network-unavailable)$",
    "^(startup|ignore)-taint\\.cluster-autoscaler\\.kubernetes\\.io/",
    "^readiness\\.k8s\\.io/",
    "^karpenter\\.sh/unregistered$",
  ].join("|"),
);

export function isStartupTaint({ startupTaints }: TaintSpec, taint: V1Taint): boolean {
  return WELL_KNOWN_STARTUP_TAINT.test(taint.key) || startupTaints.some((other) => taintKey(other) === taintKey(taint));
}

export function registrationTaints({ taints, startupTaints }: TaintSpec): V1Taint[] {
  return [...new Map([...taints, ...startupTaints].map((taint) => [taintKey(taint), taint])).values()];
}

export function lastingTaints(spec: TaintSpec): V1Taint[] {
  return spec.taints.filter((taint) => !isStartupTaint(spec, taint));
}

/** The pool's taints that would evict pods if they were put on this Node now. */
export function evictingTaints(spec: TaintSpec, node: V1Node): V1Taint[] {
  return lastingTaints(spec).filter(
    (taint) => taint.effect === "NoExecute" && !node.spec?.taints?.some((other) => isSameTaint(taint, other)),
  );
}

/** The lasting taints, where each that would evict pods is left as the Node has it. */
export function harmlessTaints(spec: TaintSpec, node: V1Node): V1Taint[] {
  const evicting = evictingTaints(spec, node);
  const lasting = lastingTaints(spec);
  const owned = stateOf(node).taints;
  // Where only the effect changes, the old one keeps other pods off until the Node's turn.
  const isDropped = (other: V1Taint) =>
    owned.includes(taintKey(other)) && !lasting.some((taint) => taintKey(taint) === taintKey(other));
  const standsFor = (taint: V1Taint, other: V1Taint) =>
    other.key === taint.key && (other.effect === taint.effect || isDropped(other));
  return lasting.flatMap((taint) =>
    evicting.includes(taint) ? (node.spec?.taints?.filter((other) => standsFor(taint, other)) ?? []) : [taint],
  );
}

export function toleratesNewTaints(spec: TaintSpec, node: V1Node, pod: V1Pod): boolean {
  return evictingTaints(spec, node).every((taint) =>
    pod.spec?.tolerations?.some((toleration) => tolerates(toleration, taint)),
  );
}

export const isConditionTaint = ({ key }: V1Taint): boolean => key.startsWith("node.kubernetes.io/");

/** A run or the node controller takes these off again. */
export const isPassing = ({ key }: V1Taint): boolean => /^(muster|node\.kubernetes\.io)\//.test(key);
