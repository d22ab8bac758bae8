const assert = require("node:assert/strict");
const { execFile, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const path = require("node:path");
const { promisify } = require("node:util");
const { stateFolder } = require("../../dist/providers/local/cluster/record");
const { ROOT } = require("../support/engine");
const { NO_TRACES, tracesOf } = require("./traces");

describe("scripts/demo", () => {
  it("upgrades with no failed request, and with --rollback returns to the same machines", async () => {
    const { stdout } = await promisify(execFile)(path.join(ROOT, "scripts/demo"), ["--rollback"]);
    assert.match(
      stdout,
      /^upgraded 3 nodes .* 0 failed\nrolled back to the same 3 nodes .* 6 of 6 pods answer again$/m,
    );
  });

  it("removes everything on Ctrl-C", async () => {
    const demo = spawn(path.join(ROOT, "scripts/demo"), { detached: true, stdio: ["ignore", "pipe", "inherit"] });
    const exited = once(demo, "exit");
    const joining = new Promise((resolve) => demo.stdout.on("data", (text) => /to join/.test(text) && resolve()));
    await Promise.race([joining, exited]);
    assert.equal(demo.exitCode, null);

    const folder = path.join(stateFolder(), "demo", String(demo.pid));
    const record = JSON.parse(fs.readFileSync(fs.globSync(`${folder}/clusters/*/cluster.json`)[0], "utf8"));
    const running = tracesOf(record);
    // A terminal signals the whole process group.
    process.kill(-demo.pid, "SIGINT");
    assert.deepEqual(await exited, [130, null]);
    assert.notDeepEqual(running.cgroups, []);
    assert.deepEqual(tracesOf(record), NO_TRACES);
    assert.ok(!fs.existsSync(folder));
  });
});
