// One whole `pulumi preview` or `pulumi up`, of a ChartSequence or of nothing.
const { LocalWorkspace } = require("@pulumi/pulumi/automation");

const { workDir, name, verb, sequence } = JSON.parse(process.argv[2]);

async function program() {
  if (sequence) new (require("pulumi-muster").ChartSequence)("platform", sequence);
}

LocalWorkspace.selectStack({ stackName: name, workDir }).then((stack) =>
  stack[verb]({ program, color: "never", expectNoChanges: verb === "preview" }),
);
