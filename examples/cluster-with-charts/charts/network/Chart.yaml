apiVersion: v2
name: network
description: Gives each node of a LocalCluster its CNI configuration
version: 1.0.0
