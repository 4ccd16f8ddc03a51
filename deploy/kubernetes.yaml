# Three gateways on a Redis and a PostgreSQL that you run. Build the image from the Dockerfile, then:
#   kubectl create secret generic tidegate --from-literal=ADMIN_TOKEN=... --from-literal=DATABASE_URL=postgres://...
#   kubectl apply -f deploy/kubernetes.yaml
#   kubectl port-forward deploy/tidegate 8081      # the dashboard
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate
data:
  gateway.yaml: |
    admin:
      token: ${ADMIN_TOKEN}
      probe-port: 8082
    redis: {host: redis}
    database: ${DATABASE_URL}
    routes:
      - id: users
        uri: http://users:8080
        predicates: [Path=/api/users/**]
        filters: [TokenBucket=100/s]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate
spec:
  replicas: 3
  selector:
    matchLabels: {app: tidegate}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: tidegate}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8082"
    spec:
      # server.shutdown-delay and server.drain-timeout, and a little more.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      # With the container's own, this meets the restricted Pod Security level.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # Lets the gateway, and nobody else, read the files of `keys`.
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tidegate
          image: tidegate:0.2.0
          envFrom:
            - secretRef: {name: tidegate}
          ports:
            - {name: http, containerPort: 8080}
            - {name: probes, containerPort: 8082}
          startupProbe:
            httpGet: {path: /actuator/health/liveness, port: probes}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /actuator/health/liveness, port: probes}
          readinessProbe:
            httpGet: {path: /actuator/health/readiness, port: probes}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Mounted as a folder, so that an edit of the ConfigMap reloads the routes.
            - {name: config, mountPath: /etc/tidegate}
            # The files of the secret `tidegate-keys`, if there is one, such as /etc/tidegate-keys/tls.key.
            - {name: keys, mountPath: /etc/tidegate-keys, readOnly: true}
            # The last good copies of shared routes and remote configuration.
            - {name: data, mountPath: /var/lib/tidegate}
            # For the answer to an import.
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: tidegate}
        - name: keys
          # 288 is 0440, which YAML parsers read in different ways.
          secret: {secretName: tidegate-keys, optional: true, defaultMode: 288}
        - name: data
          emptyDir: {}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tidegate
spec:
  selector: {app: tidegate}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tidegate}
