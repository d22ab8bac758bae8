name: muster-aws
description: Self-managed nodes for an EKS cluster that exists
runtime: nodejs
