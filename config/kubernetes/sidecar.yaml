# keyweir as a native sidecar (Kubernetes 1.29 or later): it starts before the app and stops after it.
#
# Push the image that the Dockerfile builds and name it below, set the upstream, and then:
#
#   kubectl create secret generic keyweir --from-literal=mask-secret="$(openssl rand -hex 16)"
#   kubectl apply -f config/kubernetes/
#   kubectl exec -it deployment/shop -c keyweir -- keyweir top
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: keyweir
data:
  keyweir.toml: |
    upstream = "redis:6379"
    policy = "policy.toml"
    log_format = "json"
    data_dir = "/var/lib/keyweir/history"

    [scan]
    memory = "64mb"
  # An edit takes effect without a restart, once the kubelet has updated the volume.
  policy.toml: |
    [[rule]]
    name = "keys-by-scan"
    commands = ["KEYS"]
    action = "scan"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
        keyweir: sidecar
    spec:
      initContainers:
        - name: keyweir
          image: keyweir:0.2.0
          restartPolicy: Always
          args:
            - run
            - --config=/etc/keyweir/keyweir.toml
            # The pod's address, for probes and Prometheus, shows masked key names.
            - --admin=[$(POD_IP)]:9380
            # Loopback, for `kubectl exec` and `kubectl port-forward`, shows plain ones.
            - --admin=127.0.0.1:9380
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: KEYWEIR_MASK_SECRET
              valueFrom:
                secretKeyRef:
                  name: keyweir
                  key: mask-secret
          ports:
            - name: keyweir-admin
              containerPort: 9380
          # None of these depends on Redis, so an outage there restarts and unreadies no pod.
          startupProbe:
            httpGet: {path: /readyz, port: 9380}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: 9380}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 9380}
            timeoutSeconds: 5
          # No CPU limit: throttling keyweir would delay every request. docs/operations.md has the
          # arithmetic for memory.
          resources:
            requests: {cpu: 100m, memory: 32Mi}
            limits: {memory: 192Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            # The whole directory: a `subPath` mount is never updated.
            - name: keyweir
              mountPath: /etc/keyweir
              readOnly: true
            - name: keyweir-history
              mountPath: /var/lib/keyweir
      containers:
        - name: app
          image: shop:1.0.0
          env:
            - name: REDIS_URL
              value: redis://127.0.0.1:6380
      volumes:
        - name: keyweir
          configMap:
            name: keyweir
        # The history outlives a restart of the container, but not the pod. To keep it longer, use a
        # StatefulSet with a volume for each pod. The limit is above keyweir's own of 256 MiB, because
        # Kubernetes evicts a pod that passes it, and keyweir never deletes a damaged file.
        - name: keyweir-history
          emptyDir:
            sizeLimit: 1Gi
