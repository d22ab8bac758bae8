name: muster-hetzner
description: Hetzner Cloud servers as workers of a kubeadm cluster that exists
runtime: nodejs
