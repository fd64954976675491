# One sandbox. The secret holds the `env` of its run; docs/deploy.md shows how to make it.
apiVersion: batch/v1
kind: Job
metadata:
  name: analysis
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      labels:
        # The chart's NetworkPolicy applies only with this. The value is the name of the Helm release.
        s3diode/sandbox: s3diode
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      # No lookup can succeed, so let each fail at once.
      dnsPolicy: None
      dnsConfig: {nameservers: [127.0.0.1]}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      # On some clusters, EKS among them, a new pod is open until its policy has arrived. This holds the code
      # back until the API server is blocked while the gateway answers, and fails the Job if that never happens.
      initContainers:
        - name: gate
          image: python:3.13-slim
          command: [python3, /gate/gate.py]
          # To test other addresses, set MUST_BE_BLOCKED to a list of IP:PORT that pods without the label reach.
          # On a dual-stack cluster you have to, and the list needs an IPv4 and an IPv6 address.
          envFrom: [{secretRef: {name: analysis}}]
          volumeMounts: [{name: gate, mountPath: /gate, readOnly: true}]
          resources:
            limits: {cpu: "1", memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      # The chart makes it in each sandbox namespace, under the name RELEASE-gate.
      volumes: [{name: gate, configMap: {name: s3diode-gate}}]
      containers:
        - name: code
          image: amazon/aws-cli
          command: [sh, -c, 'aws s3 ls "$S3DIODE_INPUT" | aws s3 cp - "${S3DIODE_OUTPUT}listing.txt"']
          env: [{name: HOME, value: /tmp}]
          envFrom: [{secretRef: {name: analysis}}]
          resources:
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
