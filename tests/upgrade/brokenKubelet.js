/** A kubelet that passes for the version, and then does what `body` says. */
const brokenKubelet = (version, body = 'echo "cannot start: broken on purpose" >&2; exit 1') =>
  Buffer.from(`#!/bin/sh\nif [ "$1" = --version ]; then echo "Kubernetes v${version}"; exit; fi\n${body}\n`);

module.exports = { brokenKubelet };
