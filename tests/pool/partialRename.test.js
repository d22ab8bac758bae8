// The engine can delete a renamed pool without ever mentioning the new one to the provider.
const assert = require("node:assert/strict");
const pulumi = require("@pulumi/pulumi");
const { NodePool } = require("pulumi-muster");
const { hosts } = require("../options/hosts");
const { newStack } = require("../support/engine");
const { usePoolFixture } = require("./fixture");
const { addWorkload } = require("./pods");

describe("a rename whose new pool the real engine leaves out", () => {
  const world = usePoolFixture();
  const args = () => world.args({ size: 1, drain: { timeout: "3s" } });
  const poolNamed = (name, options) => new NodePool(name, args(), options);
  let stack, before;
  beforeEach(async () => (stack = await newStack({ name: `rename-${process.pid}` })));
  afterEach(() => stack.remove());

  async function startWithBlue(declare = hosts.Node()) {
    await stack.up(declare(args(), { name: "blue" }));
    before = world.names();
    await addWorkload(world, "Deployment", "web");
  }

  async function assertKeepsMachine(run) {
    await assert.rejects(run, /evicted pod not running again/);
    assert.deepEqual(world.names(), before);
  }

  it("keeps the old pool under --continue-on-error, when a dependency has failed", async () => {
    await startWithBlue();
    const program = async () => {
      const role = new pulumi.dynamic.Resource({ create: () => Promise.reject(new Error("denied")) }, "role", {});
      poolNamed("green", { dependsOn: [role] });
    };
    await assertKeepsMachine(stack.up(program, { continueOnError: true }));
  });

  it("keeps it under --exclude, and lets it go once the program has no pool", async () => {
    await startWithBlue();
    await assertKeepsMachine(stack.up(async () => void poolNamed("green"), { exclude: ["**:Pool::green"] }));
    await stack.up(async () => {});
    assert.deepEqual(world.names(), []);
  });

  it("keeps it under --exclude in a YAML program, where the plugin declares the new pool", async () => {
    const declare = hosts.YAML(stack);
    await startWithBlue(declare);
    await assertKeepsMachine(stack.up(declare(args(), { name: "green" }), { exclude: ["**:Pool::green"] }));
    await stack.destroy();
    assert.deepEqual(world.names(), []);
  });
});
