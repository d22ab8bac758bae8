# The minimal RBAC that NodePool, Machine and supervise need. Change the subjects to the identity that runs Pulumi.
apiVersion: v1
kind: ServiceAccount
metadata: { name: muster, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: muster }
rules:
  # The cluster's identity.
  - { apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete] }
  # Drains. delete is for drain.force and the deletion of the last pool; patch is for drain.startReplacementFirst.
  - { apiGroups: [""], resources: [pods], verbs: [list, watch, delete, patch] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch] }
  # How many replicas a workload wants, and so which evicted pods have a replacement to wait for.
  - { apiGroups: [apps], resources: [daemonsets, replicasets, deployments, statefulsets], verbs: [get] }
  - { apiGroups: [batch], resources: [jobs], verbs: [get] }
  # Local volumes, which block the deletion of their machine, and attached ones, which a drain waits for.
  - { apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get] }
  - { apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch] }
  - { apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch] }
  # Whether a Node that is down has the last replica of a Longhorn volume.
  - { apiGroups: [longhorn.io], resources: [replicas], verbs: [list] }
  # The Services that a delete or a kubelet's restart could disturb, and what selects a pod by its pod-template-hash.
  - { apiGroups: [""], resources: [services], verbs: [list] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list] }
  # Where machines join, and their DNS.
  - { apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get] }
  - { apiGroups: [""], resources: [services], resourceNames: [kube-dns], verbs: [get] }
  # TLS bootstrap. Where its bindings exist already, as under kubeadm, list is enough.
  - { apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], verbs: [list, create] }
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames:
      - system:node-bootstrapper
      - system:certificates.k8s.io:certificatesigningrequests:nodeclient
      - system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
    verbs: [bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: muster, namespace: kube-system }
rules:
  # The pool's record and the ConfigMap muster-evictions, the pool's lease, and each machine's bootstrap token.
  - { apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, delete] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update, patch, delete] }
  - { apiGroups: [""], resources: [secrets], verbs: [get, list, create, patch, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: muster, namespace: default }
rules:
  # Events on Nodes. Without this they are left out.
  - { apiGroups: [""], resources: [events], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: muster, namespace: kube-node-lease }
rules:
  # The heartbeat of an SSH host that was declared dead. Without this it is removed only once its Node is Unknown.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: muster }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster }
subjects: [{ kind: ServiceAccount, name: muster, namespace: kube-system }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: muster, namespace: kube-system }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster }
subjects: [{ kind: ServiceAccount, name: muster, namespace: kube-system }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: muster, namespace: default }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster }
subjects: [{ kind: ServiceAccount, name: muster, namespace: kube-system }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: muster, namespace: kube-node-lease }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster }
subjects: [{ kind: ServiceAccount, name: muster, namespace: kube-system }]
