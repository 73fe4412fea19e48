# KEDA reads the backlog from the catalogue, by way of the gateway. The length of a Redis queue would say nothing,
# because its messages are only wake-up calls. A target is the waiting work for each pod.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: status
spec:
  secretTargetRef:
    - {parameter: token, name: scaling, key: key}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: extract
spec:
  scaleTargetRef: {name: extract}
  minReplicaCount: 1
  maxReplicaCount: 20
  triggers:
    - type: metrics-api
      name: extract
      authenticationRef: {name: status}
      metadata:
        url: http://gateway.lookalike:8400/v1/status?limit=0
        authMode: bearer
        valueLocation: 'backlog.#(stage=="extract").waiting'
        targetValue: "2000"
    - type: metrics-api
      name: reindex
      authenticationRef: {name: status}
      metadata:
        url: http://gateway.lookalike:8400/v1/status?limit=0
        authMode: bearer
        valueLocation: 'backlog.#(stage=="reindex").waiting'
        targetValue: "2000"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: ingest
spec:
  scaleTargetRef: {name: ingest}
  # Never none: this service also runs the sweeper and reads the inbox.
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: metrics-api
      name: fetch
      authenticationRef: {name: status}
      metadata:
        url: http://gateway.lookalike:8400/v1/status?limit=0
        authMode: bearer
        valueLocation: 'backlog.#(stage=="fetch").waiting'
        targetValue: "2000"
    - type: metrics-api
      name: unpack
      authenticationRef: {name: status}
      metadata:
        url: http://gateway.lookalike:8400/v1/status?limit=0
        authMode: bearer
        valueLocation: 'backlog.#(stage=="unpack").waiting'
        targetValue: "2"
    - type: metrics-api
      name: deliver
      authenticationRef: {name: status}
      metadata:
        url: http://gateway.lookalike:8400/v1/status?limit=0
        authMode: bearer
        valueLocation: 'backlog.#(stage=="deliver").waiting'
        targetValue: "2000"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: watch
spec:
  scaleTargetRef: {name: watch}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: metrics-api
      name: watch
      authenticationRef: {name: status}
      metadata:
        url: http://gateway.lookalike:8400/v1/status?limit=0
        authMode: bearer
        valueLocation: 'backlog.#(stage=="watch").waiting'
        # A new pod first builds the indexes of the watched collections, which a short backlog does not repay.
        targetValue: "10000"
