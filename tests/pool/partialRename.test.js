// The engine can delete a renamed pool without ever mentioning the new one to the provider.
const assert = require("node:assert/strict");
const pulumi = require("@pulumi/pulumi");
const { NodePool } = require("pulumi-muster");
const { newStack } = require("../support/engine");
const { usePoolFixture } = require("./fixture");
const { addWorkload } = require("./pods");

describe("a rename whose new pool the real engine leaves out", () => {
  const world = usePoolFixture();
  const poolNamed = (name, options) => new NodePool(name, world.args({ size: 1, drain: { timeout: "3s" } }), options);
  let stack, before;
  beforeEach(async () => {
    stack = await newStack({ name: `rename-${process.pid}` });
    await stack.up(async () => void poolNamed("blue"));
    before = world.names();
    await addWorkload(world, "Deployment", "web");
  });
  afterEach(() => stack.remove());

  async function assertKeepsMachine(run) {
    await assert.rejects(run, /evicted pod not running again/);
    assert.deepEqual(world.names(), before);
  }

  it("keeps the old pool under --continue-on-error, when a dependency has failed", () => {
    const program = async () => {
      const role = new pulumi.dynamic.Resource({ create: () => Promise.reject(new Error("denied")) }, "role", {});
      poolNamed("green", { dependsOn: [role] });
    };
    return assertKeepsMachine(stack.up(program, { continueOnError: true }));
  });

  it("keeps it under --exclude, and lets it go once the program has no pool", async () => {
    await assertKeepsMachine(stack.up(async () => void poolNamed("green"), { exclude: ["**:Pool::green"] }));
    await stack.up(async () => {});
    assert.deepEqual(world.names(), []);
  });
});
