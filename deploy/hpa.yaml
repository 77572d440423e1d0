# Scales the Deployment `llama` to what Tailmark says that the route `chat` needs. See docs/scaling.md.
# Prometheus must scrape Tailmark's /metrics, and prometheus-adapter must have this rule:
#
#   externalRules:
#     - seriesQuery: tailmark_desired_replicas
#       metricsQuery: max(<<.Series>>{<<.LabelMatchers>>}) by (route)
#       resources: {namespaced: false}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: llama
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: llama}
  # To scale to zero, use keda.yaml.
  minReplicas: 1
  maxReplicas: 20
  metrics:
    - type: External
      external:
        metric:
          name: tailmark_desired_replicas
          selector:
            matchLabels: {route: chat}
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    scaleDown:
      # Tailmark has waited already.
      stabilizationWindowSeconds: 0
