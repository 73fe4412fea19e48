# Only the query service gets the credential. Its pods hold no index, so their memory does not depend on the collections.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: query
spec:
  template:
    spec:
      containers:
        - name: service
          env:
            - name: LOOKALIKE_MILVUS_URL
              valueFrom:
                secretKeyRef: {name: milvus, key: url}
          resources:
            requests: {memory: 1536Mi}
            limits: {memory: 4Gi}
