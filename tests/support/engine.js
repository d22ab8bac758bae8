// The real Pulumi engine, on a file backend in a folder of its own.
const { LocalWorkspace } = require("@pulumi/pulumi/automation");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

const ROOT = path.resolve(__dirname, "../..");

/** Keeps Pulumi off the network and out of the user's home folder. */
function engineEnvironment(folder) {
  return {
    PATH: `${path.join(ROOT, "scripts/bin")}${path.delimiter}${process.env.PATH}`,
    PULUMI_HOME: path.join(folder, "home"),
    PULUMI_BACKEND_URL: `file://${folder}`,
    PULUMI_CONFIG_PASSPHRASE: "test",
    PULUMI_SKIP_UPDATE_CHECK: "true",
    PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
    PULUMI_IGNORE_AMBIENT_PLUGINS: "false",
  };
}

/**
 * A new stack. `up` and `preview` take the program, so a test changes it between runs. Each call resolves to Pulumi's
 * result, and rejects with an error whose message holds all the output.
 */
async function newStack({ name = "test", env = {}, cwd = ROOT, pulumiCommand } = {}) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-stack-"));
  const workDir = path.join(folder, "project");
  fs.mkdirSync(workDir);
  fs.writeFileSync(path.join(workDir, "Pulumi.yaml"), JSON.stringify({ name: "muster", runtime: "nodejs", main: cwd }));
  const stack = await LocalWorkspace.createStack(
    { stackName: name, workDir },
    { envVars: { ...engineEnvironment(folder), ...env }, pulumiCommand },
  );
  // Showing secrets costs a key derivation, about half a second, in each command that does it.
  const plain = { color: "never", showSecrets: false };
  return {
    stack,
    folder,
    up: (program, options) => stack.up({ ...plain, program, ...options }),
    preview: (program, options) => stack.preview({ ...plain, program, ...options }),
    refresh: (options) => stack.refresh({ ...plain, ...options }),
    destroy: (options) => stack.destroy({ ...plain, ...options }),
    /** The state as it is on disk, where secrets are encrypted. */
    stateText: () => fs.readFileSync(path.join(folder, ".pulumi/stacks/muster", `${name}.json`), "utf8"),
    remove: () => fs.rmSync(folder, { recursive: true, force: true }),
  };
}

module.exports = { ROOT, engineEnvironment, newStack };
