const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { copyCheckout, run, scratchFolder } = require("../package/installed.js");
const { ROOT, engineEnvironment, newStack } = require("../support/engine.js");

function assertPool(machines) {
  assert.deepEqual(
    machines.map((machine) => machine.replace(/^workers-\w+ /, "")),
    ["1.33.4", "1.33.4", "1.33.4"],
  );
}

describe("the quick start", () => {
  it("runs as an inline program", async () => {
    const stack = await newStack();
    await stack.stack.setConfig("simulated", { value: "true" });
    try {
      const { outputs } = await stack.up(async () => require("../../examples/quickStart/index.js"));
      assertPool(outputs.machines.value);
    } finally {
      await stack.destroy();
      stack.remove();
    }
  });

  it("runs with a plain pulumi up in a clone", async function () {
    if (!process.env.PATH.split(path.delimiter).some((to) => fs.existsSync(path.join(to, "pulumi-language-nodejs")))) {
      this.test.title += " (skipped: pulumi-language-nodejs is not on PATH)";
      this.skip();
    }
    const backend = scratchFolder();
    const cwd = await copyCheckout(path.join(backend, "clone"));
    fs.symlinkSync(path.join(ROOT, "node_modules"), path.join(cwd, "node_modules"));
    fs.cpSync(path.join(ROOT, "dist"), path.join(cwd, "dist"), { recursive: true });
    const pulumi = (...args) => run("pulumi", args, { cwd, env: { ...process.env, ...engineEnvironment(backend) } });
    await pulumi("stack", "init", "test");
    try {
      await pulumi("up", "--yes", "--config", "simulated=true");
      assertPool(JSON.parse(await pulumi("stack", "output", "--json")).machines);
    } finally {
      await pulumi("destroy", "--yes");
    }
  });
});
