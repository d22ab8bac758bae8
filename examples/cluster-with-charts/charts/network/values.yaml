image: busybox
