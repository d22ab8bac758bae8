import type { V1Node, V1NodeCondition } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { timeOf } from "../../kube/kinds.js";
import { conditionOf, isReady } from "../../kube/nodes.js";
import type { Health, MachineInfo } from "../../providers/contract.js";
import type { HealthSpec } from "../model/spec.js";

export function badConditions(node: V1Node | undefined, spec: HealthSpec): V1NodeCondition[] {
  const listed = spec.conditions.flatMap((entry) => {
    const [type = "", badStatus = "True"] = entry.split("=");
    const condition = conditionOf(node, type);
    return type !== "Ready" && condition?.status === badStatus ? [condition] : [];
  });
  const unready = isReady(node) ? [] : [conditionOf(node, "Ready") ?? { type: "Ready", status: "Unknown" }];
  return [...unready, ...listed];
}

/** The default check. A bad condition is `unknown` until it has lasted `unhealthyAfter`. */
export function judgeNode(machine: MachineInfo, node: V1Node | undefined, spec: HealthSpec, now: number): Health {
  if (machine.state === "stopped" && !isReady(node)) {
    return { status: "unhealthy", reason: "MachineStopped", message: "the machine is stopped" };
  }
  if (!node) return { status: "unhealthy", reason: "NodeMissing", message: "its Node no longer exists" };

  const [worst] = badConditions(node, spec)
    .map(({ type, status, lastTransitionTime }) => {
      const since = timeOf(lastTransitionTime ?? node.metadata?.creationTimestamp) ?? now;
      return { type, status, lasted: Math.max(0, now - since) };
    })
    .sort((a, b) => b.lasted - a.lasted);
  if (!worst) return { status: "healthy" };
  return {
    status: worst.lasted >= spec.unhealthyAfter ? "unhealthy" : "unknown",
    reason: worst.type === "Ready" ? "NodeNotReady" : worst.type,
    message: `${worst.type} has been ${worst.status} for ${formatDuration(worst.lasted)}`,
  };
}

export function describeHealth({ status, reason, message }: Health): string {
  return [status, message ?? reason].filter(Boolean).join(": ");
}
