const assert = require("node:assert/strict");
const { parseInputs } = require("../../dist/inputs/parse");
const { nodePoolInputs } = require("../../dist/resources/pool/inputs");
const { declareUnderMocks, exampleProgram } = require("../clouds/mocks");

describe("examples/ssh, under mocks", () => {
  it("declares a valid pool of the configured hosts", async () => {
    const config = {
      "muster:hosts": '["10.0.0.11", "10.0.0.12"]',
      "muster:user": "admin",
      "muster:version": "1.34.3",
    };
    const { pool } = await declareUnderMocks(exampleProgram("examples/ssh"), { config });
    const { size, machine, rollout } = parseInputs(nodePoolInputs, pool);
    assert.deepEqual([size, rollout.strategy], [2, "inPlace"]);
    assert.deepEqual(machine.ssh, { hosts: [{ address: "10.0.0.11" }, { address: "10.0.0.12" }], user: "admin" });
  });
});
