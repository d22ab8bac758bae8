import type { KubeApi } from "../../kube/api.js";
import { ClusterRoleBindings } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { TOKEN_GROUP } from "./token.js";

const RBAC = "rbac.authorization.k8s.io";
const CSR_ROLES = "system:certificates.k8s.io:certificatesigningrequests";
const BOOTSTRAPPERS = [TOKEN_GROUP, "system:bootstrappers"];

const BINDINGS = [
  { name: "muster:request-node-certificates", role: "system:node-bootstrapper", groups: BOOTSTRAPPERS },
  { name: "muster:approve-node-certificates", role: `${CSR_ROLES}:nodeclient`, groups: BOOTSTRAPPERS },
  { name: "muster:renew-node-certificates", role: `${CSR_ROLES}:selfnodeclient`, groups: ["system:nodes"] },
];

/**
 * Lets a kubelet trade its token for a certificate and renew that. A binding that kubeadm made is enough. One from a
 * chart is not, since the chart may be removed while the pool stays.
 */
export async function ensureBootstrapRbac(api: KubeApi): Promise<void> {
  const lasting = (await api.list(ClusterRoleBindings)).items.filter(
    ({ metadata }) => metadata?.labels?.["app.kubernetes.io/managed-by"] !== "Helm",
  );
  for (const { name, role, groups } of BINDINGS) {
    const bound = lasting.some(
      ({ roleRef, subjects }) =>
        roleRef.name === role && subjects?.some((subject) => subject.kind === "Group" && groups.includes(subject.name)),
    );
    if (bound) continue;
    const binding = {
      metadata: { name, labels: { "app.kubernetes.io/managed-by": "muster" } },
      roleRef: { apiGroup: RBAC, kind: "ClusterRole", name: role },
      subjects: groups.slice(0, 1).map((group) => ({ apiGroup: RBAC, kind: "Group", name: group })),
    };
    await api.create(ClusterRoleBindings, binding).catch(ignoring(409));
  }
}
