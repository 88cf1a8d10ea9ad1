# The numbers here and in serve.go depend on one another; a test checks them.
#
# Shutdown
#   Kubernetes takes a terminating pod out of its endpoints without waiting for
#   a probe. The drain delay, 5s, is the time allowed for that news to reach every
#   kube-proxy and ingress; raise it if yours are slower. It is followed by 2s
#   without a request.
#   The drain ends within 25s, which leaves 5s of the 30s before SIGKILL.
#   No preStop sleep is needed: the delay is that sleep.
#
# Losing etcd
#   The check tolerates 30s, and fails within 5s + 30s + 2 x 3s = 41s.
#   The kubelet adds up to 2 failures x 2s + 1s timeout = 5s,
#   so traffic stops 30s to 46s into an outage.
#   Tolerance belongs in the grace, not in failureThreshold, which would delay
#   every other reason to leave as well.
#
# Restarts
#   Startup may take 60 x 1s. Liveness does not depend on etcd, and restarts
#   the container after 3 failures x 10s.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: server
          image: server:dev
          args: ["-http=:8080", "-grpc=:9090"] # add -etcd=etcd:2379 to check etcd
          env:
            - name: ERROR_TOKEN
              valueFrom:
                secretKeyRef: {name: server, key: error-token, optional: true}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 9090}
          startupProbe:
            httpGet: {path: /startupz, port: http}
            periodSeconds: 1
            timeoutSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 1
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 3
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector: {app: server}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: grpc, port: 9090, targetPort: grpc}
