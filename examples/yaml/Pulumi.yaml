name: muster-yaml
description: A local cluster, the charts that its nodes need, a pool of workers, and the charts that need the nodes.
runtime: yaml

config:
  size:
    type: integer
    default: 3
  version:
    type: string
    default: 1.33.4

resources:
  dev:
    type: muster:LocalCluster
    properties:
      cni: false # The network chart brings it.

  base:
    type: muster:ChartSequence
    properties:
      kubeconfig: ${dev.kubeconfig}
      beforeNodes: true
      bootstrap: {}
      charts:
        - name: network
          chart: ../cluster-with-charts/charts/network
          namespace: kube-system
          values:
            image: ${dev.image}

  workers:
    type: muster:NodePool
    properties:
      kubeconfig: ${base.kubeconfig} # Resolves once `base` is installed.
      size: ${size}
      version: ${version}
      machine:
        local: {}
      labels:
        node-role.kubernetes.io/worker: ""
      rollout:
        maxSurge: 1
        maxUnavailable: 0

  platform:
    type: muster:ChartSequence
    properties:
      kubeconfig: ${workers.kubeconfig} # Installed after the nodes, and removed before them.
      charts:
        - name: web
          chart: ../cluster-with-charts/charts/web
          namespace: web
          values:
            image: ${dev.image}

outputs:
  kubeconfigPath: ${dev.kubeconfigPath}
  machines: ${workers.machines}
