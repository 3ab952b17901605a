apiVersion: v2
name: clipmill
description: Workers that caption and tag video clips, from Kafka to vLLM.
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.27.0-0"
