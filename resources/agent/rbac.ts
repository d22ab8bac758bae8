// All that the agent may do. docs/rbac*.yaml say what each permission is for.
import type { V1PolicyRule } from "@kubernetes/client-node";
import { SYSTEM_NAMESPACE } from "../../kube/kinds.js";
import { SPEC_NAMESPACE } from "../pool/publishedSpec.js";

export interface AgentRole {
  /** Absent for the ClusterRole. */
  namespace?: string;
  rules: V1PolicyRule[];
}

const RBAC = "rbac.authorization.k8s.io";
const CERTIFICATES = "certificates.k8s.io";
const CSR_ROLES = `system:${CERTIFICATES}:certificatesigningrequests`;

function rule(group: string, resources: string, verbs: string, ...resourceNames: string[]): V1PolicyRule {
  const named = resourceNames.length > 0 && { resourceNames };
  return { apiGroups: [group], resources: resources.split(" "), verbs: verbs.split(" "), ...named };
}

const CLUSTER = [
  rule("", "namespaces", "get", SYSTEM_NAMESPACE),
  rule("", "nodes", "get list watch patch delete"),
  rule("", "pods", "list watch delete patch"),
  rule("", "pods/eviction", "create"),
  rule("policy", "poddisruptionbudgets", "list watch"),
  rule("apps", "daemonsets replicasets deployments statefulsets", "get"),
  rule("batch", "jobs", "get"),
  rule("", "persistentvolumeclaims", "get"),
  rule("", "persistentvolumes", "get list watch"),
  rule("storage.k8s.io", "volumeattachments", "list watch"),
  rule("longhorn.io", "replicas", "list"),
  rule("", "services", "list"),
  rule("networking.k8s.io", "networkpolicies", "list"),
  rule("", "configmaps", "get", "cluster-info"),
  rule("", "services", "get", "kube-dns"),
  // The agent makes the first machine of a pool that starts at size 0.
  rule(RBAC, "clusterrolebindings", "list create"),
  rule(
    RBAC,
    "clusterroles",
    "bind",
    "system:node-bootstrapper",
    `${CSR_ROLES}:nodeclient`,
    `${CSR_ROLES}:selfnodeclient`,
  ),
];

const SYSTEM = [
  rule("", "configmaps", "get list watch create update delete"),
  rule("coordination.k8s.io", "leases", "get list watch create update patch delete"),
  rule("", "secrets", "get list watch create patch delete"),
  rule("", "events", "create"),
];

const IN_PLACE = [rule("batch", "jobs", "create list delete"), rule("", "events", "list")];

const SERVING_CERTIFICATES = [
  rule(CERTIFICATES, "certificatesigningrequests", "list watch"),
  rule(CERTIFICATES, "certificatesigningrequests/approval", "patch"),
  rule(CERTIFICATES, "signers", "approve", "kubernetes.io/kubelet-serving"),
  rule("", "services", "get", "kubernetes"),
];

export function agentRoles({ allowInPlace = false, allowServingCertificates = false } = {}): AgentRole[] {
  return [
    { rules: [...CLUSTER, ...(allowServingCertificates ? SERVING_CERTIFICATES : [])] },
    { namespace: SYSTEM_NAMESPACE, rules: [...SYSTEM, ...(allowInPlace ? IN_PLACE : [])] },
    { namespace: SPEC_NAMESPACE, rules: [rule("", "secrets", "list watch")] },
    { namespace: "default", rules: [rule("", "events", "create")] },
    { namespace: "kube-node-lease", rules: [rule("coordination.k8s.io", "leases", "get")] },
  ];
}
