import type { V1Node } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { nameOf, Nodes } from "../../kube/kinds.js";
import type { ReleaseSettings, Session } from "./release.js";

const CONTROL_PLANE_ROLES = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

export const readinessOf = ({ status }: V1Node) => status?.conditions?.find(({ type }) => type === "Ready");

const isNotReady = (node: V1Node) => (readinessOf(node)?.status ?? "True") !== "True";

/** Whether it is a worker as long as it is Ready. */
export function takesPods({ metadata, spec }: V1Node): boolean {
  const marks = [...Object.keys(metadata?.labels ?? {}), ...(spec?.taints ?? []).map(({ key }) => key)];
  return (
    !marks.some((mark) => CONTROL_PLANE_ROLES.includes(mark)) && !spec?.unschedulable && !metadata?.deletionTimestamp
  );
}

/**
 * A node that is cordoned or not Ready does not count. It takes no pod, and it may itself be waiting for a later chart,
 * or for the repair that its pool starts once the sequence is done.
 */
export const isWorker = (node: V1Node): boolean => takesPods(node) && !isNotReady(node);

export async function listNodes(api: KubeApi): Promise<V1Node[]> {
  const slim = (node: V1Node) => ({ ...node, status: { conditions: node.status?.conditions } });
  return (await api.list(Nodes, {}, slim)).items;
}

/** Whether pods are waited for. Without that, nothing may wait for a hook's pod either. */
export async function podsCanRun({ api }: Session, { beforeNodes }: ReleaseSettings): Promise<boolean> {
  return !beforeNodes || (await listNodes(api)).some(isWorker);
}

export async function notReadyNodes(api: KubeApi): Promise<Set<string>> {
  return new Set((await listNodes(api)).filter(isNotReady).map(nameOf));
}
