# Keeps the index in your Milvus cluster. Enable it under `components` in deploy/kustomization.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: query.yaml
