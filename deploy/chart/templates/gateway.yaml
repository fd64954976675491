{{- $name := .Release.Name }}
{{- $scheme := include "s3diode.controlScheme" . }}
{{- $controlSecret := include "s3diode.controlSecret" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
# For new runs and freezes. Every later request goes to the replica that answered.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {{- include "s3diode.gateway" . | nindent 4 }}
  ports: [{name: control, port: 7734}]
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-replicas
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  # A replica that takes no new runs still owns its old ones.
  publishNotReadyAddresses: true
  selector: {{- include "s3diode.gateway" . | nindent 4 }}
  ports: [{name: control, port: 7734}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "s3diode.gateway" . | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "s3diode.gateway" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "s3diode.gateway" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds .Values.releaseSeconds }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        {{- include "s3diode.podSecurity" . | nindent 8 }}
        fsGroup: 65532
        # Held runs are for their owner alone.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: gateway
          image: {{ required "set image to one that you built from the Dockerfile" .Values.image | quote }}
          args:
            - serve
            - --listen=$(POD_IP):7733
            # On a dual-stack cluster, a service may send callers to either address of the pod.
            - --control=$(POD_IPS):7734
            - --advertise-control={{ $scheme }}://$(POD_NAME).{{ $name }}-replicas.{{ .Release.Namespace }}.svc:7734
            - --token-file=/run/secrets/token/token
            - --drain={{ .Values.drainSeconds | int }}s
            {{- range .Values.allowIn }}
            - {{ printf "--allow-in=%s" . | quote }}
            {{- end }}
            {{- range .Values.allowOut }}
            - {{ printf "--allow-out=%s" . | quote }}
            {{- end }}
            {{- with .Values.stage }}
            - {{ printf "--stage=%s" . | quote }}
            {{- end }}
            {{- if .Values.tls.dataSecret }}
            - --tls-cert=/run/secrets/data/tls.crt
            - --tls-key=/run/secrets/data/tls.key
            {{- end }}
            {{- if $controlSecret }}
            - --control-tls-cert=/run/secrets/control/tls.crt
            - --control-tls-key=/run/secrets/control/tls.key
            {{- else }}
            - --allow-plain-control
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: data, containerPort: 7733}
            - {name: control, containerPort: 7734}
          livenessProbe:
            httpGet: {path: /healthz, port: control, scheme: {{ upper $scheme }}}
            # A restart ends every open run.
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: control, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "s3diode.containerSecurity" . | nindent 12 }}
          {{- $token := required "set tokenSecret to a secret with the key token" .Values.tokenSecret }}
          {{- $secrets := dict "token" $token "data" .Values.tls.dataSecret "control" $controlSecret }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/s3diode}
            {{- range $volume, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $volume }}, mountPath: /run/secrets/{{ $volume }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        {{- range $volume, $secret := $secrets }}{{ if $secret }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}}
        {{- end }}{{ end }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
