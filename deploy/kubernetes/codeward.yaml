# Needs Kubernetes 1.30, nodes with Landlock, the image from ../Dockerfile, and a token:
#   kubectl create secret generic codeward-tokens --from-literal=agents="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: codeward
# Put your own policy components under `binaryData`, and name them in codeward.toml.
# Changes to policies take effect without a restart.
data:
  codeward.toml: |
    [limits]
    concurrent_runs = 8
    queued_runs = 64
    sessions = 8
    memory_bytes = 268_435_456
    scratch_bytes = 67_108_864
    approval_timeout_seconds = 120

    [policies.imports]
    settings = { deny = ["random"] }

    [http]
    allowed_hosts = ["codeward", "codeward.default", "codeward.default.svc", "codeward.default.svc.cluster.local"]
    tokens.agents = { file = "/run/secrets/codeward/agents" }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: codeward
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: codeward }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: codeward }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause below, one approval and one run, with time to spare.
      terminationGracePeriodSeconds: 180
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      # The pause container then reaps whatever a tool's process leaves behind.
      shareProcessNamespace: true
      containers:
        - name: codeward
          image: codeward:0.1.0
          args: [mcp, --http, "0.0.0.0:8080", --config, /etc/codeward/codeward.toml]
          ports:
            - { name: http, containerPort: 8080 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            # Above (concurrent_runs + sessions) * (memory_bytes + scratch_bytes).
            limits: { memory: 6Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Lets the Service stop sending new calls before the drain starts to refuse them.
            preStop:
              sleep: { seconds: 5 }
          volumeMounts:
            # Whole folders: a file that is mounted by subPath never changes.
            - { name: config, mountPath: /etc/codeward, readOnly: true }
            - { name: tokens, mountPath: /run/secrets/codeward, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: codeward }
        - name: tokens
          secret: { secretName: codeward-tokens }
        - name: scratch
          emptyDir: { sizeLimit: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: codeward
spec:
  selector: { app.kubernetes.io/name: codeward }
  # Sessions and approvals live in one replica. If you use neither, remove this.
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: codeward
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: codeward }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: codeward
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: codeward }
