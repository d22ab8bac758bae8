// On the real engine, which decides the order of deletions, with stand-ins for Google's provider and controller.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { ManagedMesh } = require("pulumi-muster");
const { parse } = require("yaml");
const { Namespaces } = require("../../dist/kube/kinds");
const { Revisions } = require("../../dist/lifecycle/mesh/revision");
const { startControlPlane } = require("../support/controlPlane");
const { engineEnvironment, newStack } = require("../support/engine");
const { startGoogle } = require("./standIn");

describe("a mesh's fleet resources", () => {
  let plane, stack, folder, first;
  const inFleet = () => fs.readdirSync(folder).map((id) => `${id}: ${fs.readFileSync(path.join(folder, id), "utf8")}`);
  const use = (revision) =>
    plane.api.patch(Namespaces, { name: "shop" }, { metadata: { labels: { "istio.io/rev": revision } } });
  const program = (name, fleet, inputs) => async () => {
    const cluster = { name, location: "europe-west1", project: "apps" };
    new ManagedMesh("mesh", { kubeconfig: plane.kubeconfig, cluster, fleet, ...inputs });
  };

  before(async () => {
    folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-fleet-"));
    const PATH = [path.join(__dirname, "bin"), engineEnvironment(folder).PATH].join(path.delimiter);
    [plane, stack] = await Promise.all([startControlPlane(), newStack({ env: { FAKE_FLEET: folder, PATH } })]);
    await startGoogle(plane.api, "provisioned");
    for (const name of ["istio-system", "shop"]) await plane.api.create(Namespaces, { metadata: { name } });
    await assert.rejects(stack.up(program("blue", undefined, { timeout: "1s" })), /not ready after 1s/);
    await plane.api.create(Revisions, { metadata: { name: "asm-managed", namespace: "istio-system" } });
    first = inFleet();
  });
  beforeEach(() => use("asm-managed"));
  after(async () => {
    stack?.remove();
    fs.rmSync(folder, { recursive: true, force: true });
    await plane?.stop();
  });

  it("stay with a mesh that came up after its first run had timed out", async () => {
    await assert.rejects(
      stack.up(async () => {}),
      /not turned off, since it is used by namespace shop\. The program no longer has/,
    );
    assert.deepEqual(inFleet(), first);
  });

  it("are not dropped by a switch while the mesh is in use", async () => {
    await assert.rejects(
      stack.up(program("blue", { setManagement: false })),
      /not turned off, since it is used by namespace shop\. .* set fleet\.setManagement to true/,
    );
    assert.deepEqual(inFleet(), first);
  });

  it("are not replaced for another cluster and fleet while it is in use, even without a preview", async () => {
    await assert.rejects(
      stack.up(program("green", { project: "fleet" })),
      /not turned off, since it is used by namespace shop\. .* replace the fleet resources of \S+\/blue/,
    );
    assert.deepEqual(inFleet(), first);
  });

  // Pulumi works out what a target's replacement would take with it, in the same way as before a real one.
  it("let a targeted run pass once the change is reverted", async () => {
    await stack.up(program("blue"), { target: ["**:Membership::mesh"] });
  });

  it("move to another cluster once it is unused, with a new mesh setting for a membership of the same id", async () => {
    await use(null);
    const { summary } = await stack.up(program("green", { membership: "blue-membership" }));
    assert.equal(summary.resourceChanges.replace, 2);
    assert.match(inFleet().join(), /clusters\/green/);
  });

  it("go in a destroy although it is in use, but for the shared feature", async () => {
    await stack.destroy();
    assert.deepEqual(fs.readdirSync(folder), ["Feature apps"]);
  });

  it("stay after a first run that could not reach the cluster, which a destroy or a working kubeconfig ends", async () => {
    const config = parse(plane.kubeconfig);
    config.users[0].user = { token: "expired" };
    const fleet = { createFeature: false };
    const lockedOut = program("blue", fleet, { kubeconfig: JSON.stringify(config), mode: "revision" });
    const dropping = () => stack.up(async () => {});
    await assert.rejects(stack.up(lockedOut), /Unauthorized/);
    await assert.rejects(dropping(), /not turned off, since Muster cannot tell what uses it/);
    assert.equal(inFleet().length, 3);
    assert.match((await stack.refresh()).stdout, /The mesh was not refreshed/);
    await stack.destroy();

    await assert.rejects(stack.up(lockedOut), /Unauthorized/);
    const { summary } = await stack.up(program("blue", fleet, { mode: "revision" }));
    assert.deepEqual([summary.resourceChanges.update, summary.resourceChanges.replace], [1, undefined]);
    await assert.rejects(dropping(), /not turned off, since it is used by namespace shop/);
  });
});
