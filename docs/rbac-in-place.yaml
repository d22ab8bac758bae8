# What an in-place upgrade through a privileged pod needs, beside rbac.yaml. SSH hosts and local machines need none of it.
# Whoever can create a Job in kube-system can become root on any Node.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: muster-in-place, namespace: kube-system }
rules:
  - { apiGroups: [batch], resources: [jobs], verbs: [create, list, delete] }
  # Why admission refused the pod.
  - { apiGroups: [""], resources: [events], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: muster-in-place, namespace: kube-system }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-in-place }
subjects: [{ kind: ServiceAccount, name: muster, namespace: kube-system }]
