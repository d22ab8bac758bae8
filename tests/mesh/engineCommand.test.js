const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const { promisify } = require("node:util");

const MODULE = JSON.stringify(require.resolve("../../dist/resources/hosts/engineCommand"));

/** A program that starts another, under the name `argv0`. */
const starting = (code, argv0) =>
  `child_process.spawnSync(process.execPath, ["-e", process.env.${code}], { argv0: "${argv0}", stdio: "inherit" })`;

for (const platform of ["linux", "darwin"]) {
  describe(`the engine's command line, read as on ${platform}`, () => {
    async function isDestroy(line, between) {
      const env = {
        PLUGIN: `Object.defineProperty(process, "platform", { value: "${platform}" });
          require(${MODULE}).isStartedByDestroy().then(console.log)`,
        BETWEEN: starting("PLUGIN", "node"),
      };
      const engine = between ? starting("BETWEEN", between) : env.BETWEEN;
      const { stdout } = await promisify(execFile)(process.execPath, ["-e", engine, "--", ...line.split(" ")], { env });
      return JSON.parse(stdout);
    }

    it("shows a destroy under any of its names, and after flags", async () => {
      for (const line of ["destroy --yes", "down", "-C infra dn"]) assert.equal(await isDestroy(line), true, line);
    });

    it("does not take a flag's value for one", async () => {
      for (const line of ["up -m destroy", "-s down update", "watch -C dn"])
        assert.equal(await isDestroy(line), false, line);
    });

    it("is found behind the language host, and behind nothing else", async () => {
      assert.equal(await isDestroy("destroy", "/opt/pulumi-language-nodejs"), true);
      assert.equal(await isDestroy("destroy", "launcher"), false);
    });
  });
}
