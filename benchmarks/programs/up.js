// One whole `pulumi up`, of a NodePool or of nothing.
const { LocalWorkspace } = require("@pulumi/pulumi/automation");

const { workDir, name, pool } = JSON.parse(process.argv[2]);

async function program() {
  if (pool) new (require("pulumi-muster").NodePool)("workers", pool);
}

LocalWorkspace.selectStack({ stackName: name, workDir }).then((stack) => stack.up({ program, color: "never" }));
