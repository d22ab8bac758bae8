name: muster-gcp
description: Spot workers on Compute Engine for a kubeadm cluster that exists
runtime: nodejs
