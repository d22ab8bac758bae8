name: muster-ssh
description: Your own hosts as the workers of a kubeadm cluster, upgraded in place
runtime: nodejs
