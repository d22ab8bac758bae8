const fs = require("node:fs");
const { condaPrefix } = require("../../dist/providers/local/conda");

/** A kubelet that passes for the version, and then does what `body` says. */
const brokenKubelet = (version, body = 'echo "cannot start: broken on purpose" >&2; exit 1') =>
  Buffer.from(`#!/bin/sh\nif [ "$1" = --version ]; then echo "Kubernetes v${version}"; exit; fi\n${body}\n`);

/** The real 1.34.3, made to report another version of as many characters and to lack one flag. */
async function patchedKubelet(version, flag) {
  const program = await fs.promises.readFile(`${await condaPrefix("kubernetes-node", "1.34.3")}/bin/kubelet`);
  for (const [from, to] of Object.entries({ "v1.34.3": `v${version}`, [flag]: flag.replace(/.$/, "0") })) {
    for (let at = 0; (at = program.indexOf(from, at)) >= 0; at++) program.write(to, at);
  }
  return program;
}

module.exports = { brokenKubelet, patchedKubelet };
