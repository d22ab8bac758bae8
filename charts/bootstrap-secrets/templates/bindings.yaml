{{- /* RBAC only adds, so under names of their own these can stand beside kubeadm's and a NodePool's. */}}
{{- $certificates := "system:certificates.k8s.io:certificatesigningrequests" }}
{{- range list
  (dict "name" "request-certificates" "group" "system:bootstrappers" "role" "system:node-bootstrapper")
  (dict "name" "approve-first-certificates" "group" "system:bootstrappers" "role" (print $certificates ":nodeclient"))
  (dict "name" "approve-renewals" "group" "system:nodes" "role" (print $certificates ":selfnodeclient"))
}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster:{{ $.Release.Name }}:{{ .name }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .role }}
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ .group }}
{{- end }}
