# What sets each service apart. every-service.yaml holds the rest.
# Workers have no liveness probe: it would restart them all whenever Redis is away.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  labels: {app: gateway}
spec:
  replicas: 2
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      containers:
        - name: service
          args: [serve, gateway]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          env:
            - name: LOOKALIKE_API_KEY
              valueFrom:
                secretKeyRef: {name: admin, key: key}
          ports:
            - {name: http, containerPort: 8400}
          # Not /readyz: uploads are accepted while the query service is away.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app: gateway}
  ports:
    - {name: http, port: 8400, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ingest
  labels: {app: ingest}
spec:
  selector:
    matchLabels: {app: ingest}
  template:
    metadata:
      labels: {app: ingest}
    spec:
      containers:
        - name: service
          args: [serve, ingest]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 3Gi}
          startupProbe:
            exec:
              command: [python, -m, lookalike.launcher.health, ingest]
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 120
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: extract
  labels: {app: extract}
spec:
  selector:
    matchLabels: {app: extract}
  template:
    metadata:
      labels: {app: extract}
    spec:
      containers:
        - name: service
          args: [serve, extract]
          resources:
            requests: {cpu: 2, memory: 1536Mi}
            limits: {memory: 6Gi}
          startupProbe:
            exec:
              command: [python, -m, lookalike.launcher.health, extract]
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 120
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: query
  labels: {app: query}
spec:
  replicas: 2
  selector:
    matchLabels: {app: query}
  template:
    metadata:
      labels: {app: query}
    spec:
      containers:
        - name: service
          args: [serve, query]
          resources:
            requests: {cpu: 2, memory: 2816Mi}
            limits: {memory: 8Gi}
          startupProbe:
            exec:
              command: [python, -m, lookalike.launcher.health, query]
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 720
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: feedback
  labels: {app: feedback}
spec:
  replicas: 1
  selector:
    matchLabels: {app: feedback}
  template:
    metadata:
      labels: {app: feedback}
    spec:
      containers:
        - name: service
          args: [serve, feedback]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          startupProbe:
            exec:
              command: [python, -m, lookalike.launcher.health, feedback]
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 120
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: watch
  labels: {app: watch}
spec:
  selector:
    matchLabels: {app: watch}
  template:
    metadata:
      labels: {app: watch}
    spec:
      containers:
        - name: service
          args: [serve, watch]
          resources:
            requests: {cpu: 1, memory: 1536Mi}
            limits: {memory: 8Gi}
          startupProbe:
            exec:
              command: [python, -m, lookalike.launcher.health, watch]
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 120
