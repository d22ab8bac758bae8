import type { V1Node } from "@kubernetes/client-node";
import type { KubeApi } from "../kube/api.js";
import { Nodes } from "../kube/kinds.js";

const CONTROL_PLANE_ROLES = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/**
 * A node that is cordoned or not Ready does not count. It takes no pod, and it may itself be waiting for a later chart,
 * or for the repair that its pool starts once the sequence is done.
 */
export function isWorker({ metadata, spec, status }: V1Node): boolean {
  const marks = [...Object.keys(metadata?.labels ?? {}), ...(spec?.taints ?? []).map(({ key }) => key)];
  return (
    !marks.some((mark) => CONTROL_PLANE_ROLES.includes(mark)) &&
    !spec?.unschedulable &&
    !metadata?.deletionTimestamp &&
    !status?.conditions?.some((condition) => condition.type === "Ready" && condition.status !== "True")
  );
}

export async function hasWorker(api: KubeApi): Promise<boolean> {
  const slim = (node: V1Node) => ({ ...node, status: { conditions: node.status?.conditions } });
  return (await api.list(Nodes, {}, slim)).items.some(isWorker);
}
