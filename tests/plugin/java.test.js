const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { version } = require("../../package.json");
const { run, scratchFolder } = require("../package/installed.js");
const { ROOT, engineEnvironment } = require("../support/engine.js");
const { condaPrograms, oldPulumi } = require("./project.js");

const works = (program) =>
  run(program, ["--version"]).then(
    () => true,
    () => false,
  );

async function javaEnvironment() {
  if ((await works("javac")) && (await works("mvn"))) return process.env;
  // conda-forge's Maven brings a JDK.
  const programs = await condaPrograms("maven", "3.9");
  const JAVA_HOME = path.join(programs, "../lib/jvm");
  return { ...process.env, JAVA_HOME, PATH: `${programs}${path.delimiter}${process.env.PATH}` };
}

describe("the generated Java SDK", () => {
  it("compiles, with the Java example", async () => {
    const cwd = scratchFolder();
    fs.cpSync(path.join(ROOT, "examples/java"), cwd, { recursive: true });
    // This CLI has the Java generator built in. The current one leaves it to the Java language host.
    const generate = ["package", "gen-sdk", path.join(ROOT, "schema.json"), "--language", "java"];
    await run(path.join(oldPulumi(), "pulumi"), generate, { cwd, env: { ...process.env, ...engineEnvironment(cwd) } });
    await run("mvn", ["--batch-mode", "--quiet", "compile"], { cwd, env: await javaEnvironment() });

    const classes = path.join(cwd, "target/classes");
    for (const name of ["example/App", "com/pulumi/muster/ChartSequence", "com/pulumi/muster/inputs/AwsMachineArgs"]) {
      assert.ok(fs.existsSync(path.join(classes, `${name}.class`)), name);
    }
    assert.equal(fs.readFileSync(path.join(classes, "com/pulumi/muster/version.txt"), "utf8").trim(), version);
  });
});
