name: muster-quick-start
description: A local cluster with a pool of workers. Change the version, run `pulumi up`, and watch it roll.
runtime:
  name: nodejs
  options:
    typescript: false
main: examples/quickStart/index.js
