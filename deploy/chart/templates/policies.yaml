{{- $namespaces := include "s3diode.sandboxNamespaces" . | fromJsonArray }}
{{- range $namespaces }}
# A sandbox reaches the data port and nothing else, not even DNS. Nothing reaches it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-sandboxes
  namespace: {{ quote . }}
spec:
  podSelector:
    matchLabels: {s3diode/sandbox: {{ quote $.Release.Name }}}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "s3diode.gateway" $ | nindent 14 }}
      ports: [{protocol: TCP, port: 7733}]
---
{{- end }}
# Anyone else who could reach the data port with a run's key could talk to its sandbox through the outbox.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  podSelector:
    matchLabels: {{- include "s3diode.gateway" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}]
          podSelector:
            matchLabels: {s3diode/sandbox: {{ quote .Release.Name }}}
      ports: [{protocol: TCP, port: 7733}]
    - from:
        - podSelector:
            matchLabels: {s3diode/controller: {{ quote .Release.Name }}}
        {{- if include "s3diode.hasPeers" . }}
        - podSelector:
            matchLabels: {{- include "s3diode.gateway" . | nindent 14 }}
        {{- end }}
        {{- range .Values.controlFrom }}
        - {{ toJson . }}
        {{- end }}
      ports: [{protocol: TCP, port: 7734}]
