apiVersion: v2
name: dormouse
description: Development and test environments that sleep when unused and wake on the first connection
type: application
version: 0.1.0
kubeVersion: ">=1.31.0-0"
