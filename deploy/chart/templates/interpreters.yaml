{{- if .Values.interpreters }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-interpreters
data: {{ include "s3diode.interpreterFiles" . }}
{{- end }}
