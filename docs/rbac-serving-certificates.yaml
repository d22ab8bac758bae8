# What kubelet.approveServingCertificates needs, beside rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: muster-serving-certificates }
rules:
  - { apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch] }
  - { apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [patch] }
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving]
    verbs: [approve]
  # The API server's own address, which no Node may claim.
  - { apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: muster-serving-certificates }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-serving-certificates }
subjects: [{ kind: ServiceAccount, name: muster, namespace: kube-system }]
