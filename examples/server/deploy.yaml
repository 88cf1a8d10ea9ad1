# The numbers here agree with the defaults of package service; a test checks them.
#
# Ports
#   The probes, the witness and the history are on 8081, which only the kubelet and
#   the peers need to reach. The application has every path of 8080.
#
# Shutdown
#   Kubernetes takes a terminating pod out of its endpoints without waiting for
#   a probe. The drain delay, 5s, is the time allowed for that news to reach every
#   kube-proxy and ingress; raise it if yours are slower. It is followed by 2s
#   without a request.
#   The drain ends within 25s, which leaves 5s of the 30s before SIGKILL. If you change
#   terminationGracePeriodSeconds, set HEALTH_KILL_AFTER to the same number.
#   No preStop sleep is needed: the delay is that sleep.
#
# Losing etcd
#   Without peers, the check tolerates 30s,
#   and fails within 5s + 30s + 2 x 3s = 41s.
#   The kubelet adds up to 2 failures x 2s + 1s timeout = 5s,
#   so traffic stops 30s to 46s into an outage.
#   With peers, the grace begins once they have shown that the fault is this
#   pod's own, which takes 5s to 20s more. If they fail too, every pod stays.
#   Tolerance belongs in the grace, not in failureThreshold, which would delay
#   every other reason to leave as well.
#
# Rollouts (docs/rollouts.md)
#   HEALTH_VERSION changes with the pod template. One pod of a new version turns ready, and the
#   others wait until its requests have proved no worse than the old pods'. With maxUnavailable 0
#   and maxSurge 1, a bad version costs one old pod. A trial takes 180s at most, so the deadline
#   of 240s is missed only by a version that is held. Kubernetes counts it anew when one pod
#   tries again after two minutes, so "kubectl rollout status" fails after about six.
#
# Restarts
#   Startup may take 60 x 1s. Liveness does not depend on etcd, and restarts
#   the container after 3 failures x 10s.
#
# Secrets
#   Make these first. Without them there is no view of the fleet, and no error text.
#     kubectl create secret generic server --from-literal=witness-token="$(openssl rand -hex 16)" --from-literal=error-token="$(openssl rand -hex 16)"
#
# On call (docs/runbook.md)
#   The ConfigMap steers every pod, and the annotation health-maintenance one.
#   Both reach the server as files, which change while it runs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  replicas: 3
  progressDeadlineSeconds: 240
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
          args: # add -etcd=etcd:2379 to check etcd
            - -http=:8080
            - -grpc=:9090
          terminationMessagePolicy: FallbackToLogsOnError # keeps the end of a post-mortem
          volumeMounts: # never with subPath, which is not updated
            - {name: fleet, mountPath: /etc/health/fleet, readOnly: true}
            - {name: pod, mountPath: /etc/health/pod, readOnly: true}
          env:
            - {name: HEALTH_PROBE_ADDR, value: ":8081"}
            - {name: HEALTH_PEERS, value: "server-peers:8081"}
            - name: HEALTH_VERSION
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['pod-template-hash']"}
            - {name: HEALTH_DIRS, value: "/etc/health/fleet,/etc/health/pod"}
            - name: ERROR_TOKEN
              valueFrom:
                secretKeyRef: {name: server, key: error-token, optional: true}
            - name: HEALTH_PEER_TOKEN
              valueFrom:
                secretKeyRef: {name: server, key: witness-token, optional: true}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 9090}
            - {name: probes, containerPort: 8081}
          startupProbe:
            httpGet: {path: /startupz, port: probes}
            periodSeconds: 1
            timeoutSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 1
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /livez, port: probes}
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 3
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: fleet
          configMap: {name: server-health, optional: true}
        - name: pod
          downwardAPI:
            items:
              - path: HEALTH_MAINTENANCE
                fieldRef: {fieldPath: "metadata.annotations['health-maintenance']"}
---
# A node drain waits until an evicted pod's replacement is ready.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: server
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: server}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: server-health
data: {} # such as HEALTH_ETCD_MODE: observe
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
---
# How the replicas find one another. It must list the unready ones too. The "tcp-" in the
# port's name tells Istio to pass on a request that is addressed to one pod.
apiVersion: v1
kind: Service
metadata:
  name: server-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: server}
  ports:
    - {name: tcp-probes, port: 8081, targetPort: probes}
