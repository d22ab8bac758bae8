name: muster-azure
description: Azure virtual machines as the workers of a kubeadm cluster that exists
runtime: nodejs
