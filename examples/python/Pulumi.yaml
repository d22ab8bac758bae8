name: muster-python
description: A local cluster with a pool of workers.
runtime:
  name: python
  options:
    virtualenv: venv
