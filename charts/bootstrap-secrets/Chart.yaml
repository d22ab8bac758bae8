apiVersion: v2
name: bootstrap-secrets
description: What a kubelet needs in order to join by TLS bootstrap
version: 1.0.0
