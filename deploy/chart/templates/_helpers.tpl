{{- define "s3diode.gateway" -}}
app.kubernetes.io/name: s3diode
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "s3diode.sandboxNamespaces" -}}
{{ .Values.sandboxNamespaces | default (list .Release.Namespace) | uniq | toJson }}
{{- end }}

{{/* The secret with the control port's certificate. Empty for plain HTTP, which the string "false" must not turn on. */}}
{{- define "s3diode.controlSecret" -}}
{{- if ne (toString .Values.tls.plainControl) "true" }}
{{- .Values.tls.controlSecret | default (printf "%s-control-tls" .Release.Name) }}
{{- else if .Values.tls.controlSecret }}
{{- fail "tls.plainControl and tls.controlSecret exclude each other; remove one" }}
{{- end }}
{{- end }}

{{- define "s3diode.controlScheme" -}}
{{ if include "s3diode.controlSecret" . }}https{{ else }}http{{ end }}
{{- end }}

{{- define "s3diode.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "s3diode.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "s3diode.test" -}}
helm.sh/hook: test
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{/* Not empty if there can be sandbox pods, unless the operator has said false in so many words. */}}
{{- define "s3diode.requiresGate" -}}
{{ if and (include "s3diode.servesRuns" .) (ne (toString .Values.requireGate) "false") }}true{{ end }}
{{- end }}

{{/* Not empty if the replicas have a data port. With hosted conversations alone, nothing would use one. */}}
{{- define "s3diode.servesRuns" -}}
{{ if or .Values.allowIn .Values.allowOut (not .Values.interpreters) }}true{{ end }}
{{- end }}

{{/* Not empty if the replicas forward requests to each other. */}}
{{- define "s3diode.hasPeers" -}}
{{ if and .Values.interpreters (gt (int .Values.replicas) 1) }}true{{ end }}
{{- end }}

{{/* The contents of /run/interpreters, as JSON. */}}
{{- define "s3diode.interpreterFiles" -}}
{{- $files := deepCopy (.Values.interpreterFiles | default dict) }}
{{- range $name, $text := .Values.interpreters }}
{{- if not (kindIs "string" $text) }}
{{- fail (printf "interpreters.%s is not the text of a file; in --set-file, write each dot of a name as \\." $name) }}
{{- end }}
{{- $_ := set $files (printf "%s.toml" $name) $text }}
{{- end }}
{{- toJson $files }}
{{- end }}
