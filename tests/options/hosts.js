// One stack's pools, declared by a Node program or by a YAML program through the plugin.
const fs = require("node:fs");
const path = require("node:path");
const muster = require("pulumi-muster");
const { ROOT } = require("../support/engine");

/** Given a stack, each returns a function from a pool's declaration to what `stack.up` takes. */
const hosts = {
  Node:
    () =>
    (properties, { name = "workers", ...options } = {}) =>
    async () =>
      void new muster.NodePool(name, properties, options),
  YAML(stack) {
    const { workDir, envVars } = stack.stack.workspace;
    const launcher = `#!/bin/sh\nexec node "${path.join(ROOT, "dist/plugin.js")}" "$@"\n`;
    fs.writeFileSync(path.join(stack.folder, "pulumi-resource-muster"), launcher, { mode: 0o755 });
    envVars.PATH = `${stack.folder}${path.delimiter}${envVars.PATH}`;
    return (properties, { name = "workers", ...options } = {}, explicit = false) => {
      const resources = {
        ...(explicit && { explicit: { type: "pulumi:providers:muster" } }),
        [name]: {
          type: "muster:NodePool",
          properties,
          options: { ...options, ...(explicit && { providers: ["${explicit}"] }) },
        },
      };
      const project = { name: "muster", runtime: "yaml", resources };
      fs.writeFileSync(path.join(workDir, "Pulumi.yaml"), JSON.stringify(project));
    };
  },
};

module.exports = { hosts };
