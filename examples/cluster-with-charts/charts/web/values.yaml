image: busybox
replicas: 2
