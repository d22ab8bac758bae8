name: muster-java
description: A local cluster with a pool of workers.
runtime: java
