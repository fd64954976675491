{{- $name := printf "%s-verify" .Release.Name }}
{{- $namespaces := include "s3diode.sandboxNamespaces" . | fromJsonArray }}
{{- if not (include "s3diode.servesRuns" .) }}{{ $namespaces = list }}{{ end }}
{{- $image := .Values.verify.image | default .Values.image }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  annotations:
    {{- include "s3diode.test" . | nindent 4 }}
    {{- range $key, $value := .Values.verify.serviceAccountAnnotations }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
{{- range $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  annotations: {{- include "s3diode.test" $ | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  annotations: {{- include "s3diode.test" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "1"
    # It stays for its log, which is the report.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {s3diode/controller: {{ quote .Release.Name }}}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: {{- include "s3diode.podSecurity" . | nindent 8 }}
      containers:
        - name: verify
          image: {{ quote $image }}
          command: [python3, -c, {{ .Files.Get "files/verify.py" | toJson }}]
          {{- $pod := dict "automountServiceAccountToken" false "enableServiceLinks" false "imagePullSecrets" .Values.imagePullSecrets }}
          {{- $_ := set $pod "dnsPolicy" "None" }}
          {{- $_ := set $pod "dnsConfig" (dict "nameservers" (list "127.0.0.1")) }}
          {{- $_ := set $pod "securityContext" (include "s3diode.podSecurity" . | fromYaml) }}
          {{- with .Values.verify.runtimeClassName }}{{ $_ := set $pod "runtimeClassName" . }}{{ end }}
          {{- $plan := dict "release" .Release.Name "image" $image "namespaces" $namespaces "canaries" .Values.verify.canaries "wait" .Values.verify.wait "pod" $pod }}
          {{- $_ := set $plan "security" (include "s3diode.containerSecurity" . | fromYaml) }}
          {{- $_ := set $plan "launcher" (.Files.Get "files/launch.py") }}
          {{- $_ := set $plan "pods" (int (.Values.verify.pods | default 3)) }}
          {{- $_ := set $plan "gate" (not (empty (include "s3diode.requiresGate" .))) }}
          {{- $_ := set $plan "interpreters" (keys (.Values.interpreters | default dict) | sortAlpha) }}
          {{- $_ := set $plan "converser" (.Files.Get "files/converse.py") }}
          {{- $_ := set $plan "mustBeBlocked" (.Values.verify.mustBeBlocked | default list) }}
          {{- $_ := set $plan "control" (printf "%s://%s.%s.svc:7734" (include "s3diode.controlScheme" .) .Release.Name .Release.Namespace) }}
          args: [{{ toJson $plan | quote }}]
          env:
            - {name: HOME, value: /tmp}
            - {name: TOKEN, valueFrom: {secretKeyRef: {name: {{ quote .Values.tokenSecret }}, key: token}}}
            {{- with include "s3diode.controlSecret" . }}
            - {name: CA, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: ca.crt, optional: true}}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          securityContext: {{- include "s3diode.containerSecurity" . | nindent 12 }}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {}}]
