name: muster-cluster-with-charts
description: A local cluster whose nodes need a network chart, then the nodes, then a chart that runs on them
runtime: nodejs
