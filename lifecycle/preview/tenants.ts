// The cluster's pods as the scheduler sees them. The drains' own cache keeps too little of a pod for that.
import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Pods } from "../../kube/kinds.js";
import { wasCreatedWithNodeName } from "../../kube/managedFields.js";
import { requestsOf, type Resources } from "../../kube/scheduling.js";
import { hasCustomController } from "../drain/controllers.js";
import { isFinished, isPerNode, isTerminating } from "../drain/podRules.js";

export interface Tenant {
  /** With only what decides where it may run. */
  pod: V1Pod;
  requests: Resources;
  /** Whether each Node has one of its own. */
  isPerNode: boolean;
  /** Whether its template sets `nodeName`. An operator that sets it may choose another Node next time. */
  namesNode: boolean;
}

export async function readTenants(api: KubeApi): Promise<Tenant[]> {
  const tenants: Tenant[] = [];
  await api.list(Pods, {}, (pod) => {
    const { nodeName, nodeSelector, tolerations, affinity } = pod.spec ?? {};
    const { name, namespace, ownerReferences } = pod.metadata ?? {};
    if (!nodeName || isFinished(pod) || isTerminating(pod)) return {};
    const { nodeAffinity } = affinity ?? {};
    const spec = { containers: [], nodeName, nodeSelector, tolerations, affinity: { nodeAffinity } };
    tenants.push({
      pod: { metadata: { name, namespace, ownerReferences }, spec },
      requests: requestsOf(pod.spec),
      isPerNode: isPerNode(pod),
      namesNode: wasCreatedWithNodeName(pod) && !hasCustomController(pod),
    });
    return {};
  });
  return tenants;
}
