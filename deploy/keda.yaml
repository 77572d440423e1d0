# Scales the Deployment `llama` to what Tailmark says that the route `chat` needs. See docs/scaling.md.
# kubectl create secret generic tailmark --from-literal=token=READ_TOKEN
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: tailmark
spec:
  secretTargetRef:
    - {parameter: token, name: tailmark, key: token}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: llama
spec:
  scaleTargetRef:
    name: llama
  pollingInterval: 5
  # Tailmark says 0 only for a route with `min_replicas: 0`, and has waited already.
  minReplicaCount: 0
  cooldownPeriod: 30
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 0
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://tailmark.default.svc:4318/api/v1/scaling
        # A dot in a route's name needs a backslash: routes.llama-3\.3.desired_replicas
        valueLocation: routes.chat.desired_replicas
        targetValue: "1"
        authMode: bearer
      authenticationRef:
        name: tailmark
