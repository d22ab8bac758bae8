name: muster-go
description: A local cluster with a pool of workers.
runtime: go
