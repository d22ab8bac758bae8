// Also shows that the packed tarball runs an upgrade from a Node program.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { ROOT, engineEnvironment } = require("../support/engine.js");
const { packedProject, run, scratchFolder } = require("./installed.js");

describe("the waves example, on the packed tarball", () => {
  let cwd, env;
  const waves = (...args) => run(process.execPath, ["--experimental-strip-types", "index.mts", ...args], { cwd, env });
  const pulumi = (...args) => run("pulumi", args, { cwd, env });

  before(async () => {
    cwd = fs.mkdtempSync(path.join(await packedProject(), "waves-"));
    fs.cpSync(path.join(ROOT, "examples/waves"), cwd, { recursive: true });
    env = { ...process.env, ...engineEnvironment(scratchFolder()) };
  });

  after(() => cwd && waves("destroy", "dev,staging"));

  it("makes the clusters of one wave together", async () => {
    assert.equal(
      await waves("1.33.4", "dev,staging"),
      "dev: nodes at 1.33.4, 1.33.4, 1.33.4\nstaging: nodes at 1.33.4, 1.33.4, 1.33.4\n",
    );
  });

  it("upgrades wave by wave, and stops at the first failure", async () => {
    await pulumi("config", "set", "--stack", "staging", "size", "many");
    await assert.rejects(waves("1.34.3", "dev", "staging", "prod-a,prod-b"), ({ message }) => {
      assert.match(message, /^dev: nodes at 1\.34\.3, 1\.34\.3, 1\.34\.3\nstaging: failed$/m);
      assert.match(message, /size: expected a whole number/);
      assert.match(message, /^Stopped\. Not touched: prod-a,prod-b$/m);
      return true;
    });
    const stacks = JSON.parse(await pulumi("stack", "ls", "--json"));
    assert.deepEqual(
      stacks.map(({ name }) => name),
      ["dev", "staging"],
    );
  });
});
