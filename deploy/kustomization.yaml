# kubectl apply -k deploy. docs/deployment.md lists the secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lookalike
resources:
  - kubernetes/services.yaml
  - kubernetes/proxy.yaml
  - kubernetes/scaling.yaml
images:
  - name: lookalike
    newName: registry.example/lookalike
    newTag: 0.1.0
configMapGenerator:
  - name: settings
    literals:
      - LOOKALIKE_S3_URL=s3://lookalike/files
      # A pod sees all of its node's cores, so this must match the cores that an extract pod requests.
      - LOOKALIKE_EXTRACT_WORKERS=2
  - name: proxy
    files:
      - default.conf=proxy.conf
patches:
  - path: kubernetes/every-service.yaml
    target:
      kind: Deployment
      labelSelector: app!=proxy
# To keep the index in Milvus (docs/milvus.md), uncomment:
# components: [kubernetes/milvus]
