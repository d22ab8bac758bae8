const assert = require("node:assert/strict");
const { Nodes } = require("../../dist/kube/kinds");
const { KubeError } = require("../../dist/kube/transport");
const { allowingWarmUp } = require("../../dist/kube/warmUp");

/** The status that the last of these answers comes back with. Each is `[ms, status, kind]`. */
async function lastStatus(...answers) {
  let now, status, seen;
  const request = async () => (status === 200 ? {} : Promise.reject(new KubeError(status, "refused")));
  const transport = allowingWarmUp({ request }, { now: () => now });
  for (const answer of answers) {
    [now, status] = answer;
    seen = await transport.request({ kind: answer[2] }).then(
      () => 200,
      (error) => error.status,
    );
  }
  return seen;
}

describe("a 403 after a lost connection", () => {
  it("is retried for 15 seconds", async () => {
    assert.deepEqual([await lastStatus([0, 0], [14_000, 403]), await lastStatus([0, 0], [15_000, 403])], [503, 403]);
  });

  it("stands soon after another request was allowed, unless that read only the version", async () => {
    assert.equal(await lastStatus([0, 0], [100, 200, Nodes], [3000, 403]), 403);
    assert.equal(await lastStatus([0, 0], [100, 200], [3000, 403]), 503);
  });
});
