const assert = require("node:assert/strict");
const { noteDeployed, takeDeployed } = require("../../dist/resources/release/lastCheck");

describe("what a release's check hands to its diff", () => {
  const inputs = { name: "web", values: { replicas: 2 } };
  const deployed = { tie: { uid: "a" }, history: [] };

  it("serves one diff", () => {
    noteDeployed(inputs, deployed);
    assert.deepEqual([takeDeployed(structuredClone(inputs)), takeDeployed(inputs)], [deployed, undefined]);
  });

  it("serves no diff of other inputs", () => {
    noteDeployed(inputs, deployed);
    assert.equal(takeDeployed({ ...inputs, values: { replicas: 3 } }), undefined);
  });
});
