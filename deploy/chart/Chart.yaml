apiVersion: v2
name: s3diode
description: An S3 gateway that is the only thing that sandboxes can reach
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
