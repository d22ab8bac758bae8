{{- range .Values.tokens }}
{{- $name := print "bootstrap-token-" .id }}
{{- $existing := lookup "v1" "Secret" "kube-system" $name }}
{{- if and $existing (not (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing)) }}
{{- /* kubeadm or a person made this token, and it stays theirs. */}}
{{- if ne (dig "data" "token-secret" "" $existing) (b64enc .secret) }}
{{- fail (print "the cluster already has a token with the id " .id " and another secret") }}
{{- end }}
{{- else }}
---
apiVersion: v1
kind: Secret
type: bootstrap.kubernetes.io/token
metadata:
  name: {{ $name }}
  namespace: kube-system
data:
  token-id: {{ b64enc .id | quote }}
  token-secret: {{ b64enc .secret | quote }}
  usage-bootstrap-authentication: {{ b64enc "true" }}
  usage-bootstrap-signing: {{ b64enc "true" }}
  {{- with .description }}
  description: {{ b64enc . | quote }}
  {{- end }}
  {{- with .expiration }}
  expiration: {{ b64enc . | quote }}
  {{- end }}
  {{- with .groups }}
  auth-extra-groups: {{ join "," . | b64enc | quote }}
  {{- end }}
{{- end }}
{{- end }}
