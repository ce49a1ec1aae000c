apiVersion: v2
name: sluice
description: Serves open language models over OpenAI-style HTTP and gRPC
type: application
version: 0.1.0
appVersion: "0.1.0"
# For a disruption budget's unhealthyPodEvictionPolicy.
kubeVersion: ">=1.27.0-0"
keywords: [inference, llm, grpc]
