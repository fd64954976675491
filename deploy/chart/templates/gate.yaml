{{- range include "s3diode.sandboxNamespaces" . | fromJsonArray }}
---
# For the init container that holds a sandbox's code back until its NetworkPolicy is in force.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-gate
  namespace: {{ quote . }}
data:
  gate.py: {{ $.Files.Get "files/gate.py" | toJson }}
{{- end }}
{{- if include "s3diode.requiresGate" . }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "requireGate needs Kubernetes 1.30 or later; set requireGate=false only if new pods never start open" }}
{{- end }}
{{- $policy := printf "%s.%s.s3diode" .Release.Name .Release.Namespace }}
---
# The chart's test can miss a short opening, and says nothing of pods that are unlike its own. So the
# cluster refuses every sandbox that could run code before its NetworkPolicy, or without it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ include "s3diode.sandboxNamespaces" . }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      # A Job's author sees this refusal at once. The refusal of its pod would only be an event.
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
  variables:
    - name: pod
      expression: "request.kind.kind == 'Job' ? dyn(object).spec.template : dyn(object)"
    - name: isOther
      expression: "variables.pod.?metadata.?labels[?'s3diode/sandbox'].orValue('') != '{{ .Release.Name }}'"
    - name: first
      expression: "variables.pod.spec.?initContainers.orValue([{}])[0]"
  validations:
    # With a restartPolicy the gate would be a sidecar, for whose end nothing waits.
    - expression: >-
        variables.isOther || (
          variables.first.?command.orValue([]) == ['python3', '/gate/gate.py'] &&
          !has(variables.first.restartPolicy) &&
          variables.first.?volumeMounts.orValue([]).exists(mount, mount.mountPath == '/gate' &&
            variables.pod.spec.?volumes.orValue([]).exists(volume, volume.name == mount.name &&
              volume.?configMap.?name.orValue('') == '{{ .Release.Name }}-gate')))
      message: "the sandbox could start before its NetworkPolicy; make the gate of deploy/job.yaml its first init container"
    - expression: "variables.isOther || !variables.pod.spec.?hostNetwork.orValue(false)"
      message: "no NetworkPolicy applies to the sandbox; remove hostNetwork"
    - expression: "variables.isOther || request.kind.kind == 'Job' || has(object.metadata.ownerReferences)"
      message: "some network plugins give no policy to a pod without an owner; start the sandbox as a Job"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- end }}
