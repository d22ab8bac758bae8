name: muster-aks
description: Machines in an AKS cluster that exists, through the preview Machine API
runtime: nodejs
