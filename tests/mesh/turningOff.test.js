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
const { eventually } = require("../support/eventually");
const { startGoogle } = require("./standIn");

describe("a mesh's fleet resources", () => {
  let plane, stack, folder, first, google;
  const inFleet = () => fs.readdirSync(folder).map((id) => `${id}: ${fs.readFileSync(path.join(folder, id), "utf8")}`);
  const use = (revision) =>
    plane.api.patch(Namespaces, { name: "shop" }, { metadata: { labels: { "istio.io/rev": revision } } });
  const program = (name, fleet, inputs) => async () => {
    const cluster = { name, location: "europe-west1", project: "apps" };
    new ManagedMesh("mesh", { kubeconfig: plane.kubeconfig, cluster, fleet, ...inputs });
  };
  function expired() {
    const config = parse(plane.kubeconfig);
    config.users[0].user = { token: "expired" };
    return JSON.stringify(config);
  }

  before(async () => {
    folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-fleet-"));
    const PATH = [path.join(__dirname, "bin"), engineEnvironment(folder).PATH].join(path.delimiter);
    [plane, stack] = await Promise.all([startControlPlane(), newStack({ env: { FAKE_FLEET: folder, PATH } })]);
    google = await startGoogle(plane.api, "provisioned");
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
    const fleet = { createFeature: false };
    const lockedOut = program("blue", fleet, { kubeconfig: expired(), mode: "revision" });
    const dropping = () => stack.up(async () => {});
    await assert.rejects(stack.up(lockedOut), /Unauthorized/);
    await assert.rejects(dropping(), /not turned off, since Muster cannot tell what uses it/);
    assert.equal(inFleet().length, 3);
    assert.match((await stack.refresh()).stdout, /The mesh was not refreshed/);
    await stack.destroy();

    await assert.rejects(stack.up(lockedOut), /Unauthorized/);
    const { summary } = await stack.up(program("blue", fleet, { mode: "revision" }));
    assert.deepEqual([summary.resourceChanges.update, summary.resourceChanges.replace], [3, undefined]);
    await assert.rejects(dropping(), /not turned off, since it is used by namespace shop/);
  });

  it("go with `fleet` once it is unused, although the stored token has expired", async () => {
    const inRevisionMode = (fleet, kubeconfig) => program("blue", fleet, { mode: "revision", kubeconfig });
    await assert.rejects(stack.up(inRevisionMode({ createFeature: false }, expired())), /Unauthorized/);
    await use(null);
    await stack.up(inRevisionMode(undefined, plane.kubeconfig));
    assert.deepEqual(fs.readdirSync(folder), ["Feature apps"]);
  });

  describe("after a run that stopped before the mesh's own resource was stored", () => {
    const refusal = /not turned off, since it is used by namespace shop/;
    const dropping = (options) => stack.up(async () => {}, options);
    const mine = { createFeature: false };
    beforeEach(async () => {
      await stack.destroy();
      await plane.api
        .create(Revisions, { metadata: { name: "asm-managed", namespace: "istio-system" } })
        .catch(() => {});
    });

    it("stay if the mesh setting existed already", async () => {
      const setting = path.join(folder, "FeatureMembership apps blue-membership");
      fs.writeFileSync(setting, "{}");
      try {
        await assert.rejects(stack.up(program("blue", mine)), /already exists/);
        await assert.rejects(dropping(), refusal);
        assert.equal(inFleet().length, 3);
      } finally {
        fs.rmSync(setting);
      }
    });

    it("stay if it was killed while it waited for the mesh", async () => {
      google.outcome = "stalled";
      const waiting = program("blue", mine, { mode: "revision", channel: "rapid", timeout: "3s" });
      const running = assert.rejects(stack.up(waiting), /not ready after 3s/);
      await eventually("it waits", () =>
        plane.api.get(Revisions, { name: "asm-managed-rapid", namespace: "istio-system" }),
      );
      // A kill leaves the state as it is at that moment.
      const { latest } = JSON.parse(stack.stateText()).checkpoint;
      await running.finally(() => (google.outcome = "provisioned"));
      await stack.stack.importStack({ version: 3, deployment: latest });
      await assert.rejects(dropping(), refusal);
      await assert.rejects(dropping({ continueOnError: true }), refusal);
      await assert.rejects(stack.up(program("green", mine)), refusal);
      assert.equal(inFleet().length, 3);
    });

    it("stay if it had added them to a mesh that held none", async () => {
      const none = { ...mine, createMembership: false, setManagement: false };
      await stack.up(program("blue", none));
      await assert.rejects(
        stack.up(program("blue", { ...none, setManagement: true }, { kubeconfig: expired() })),
        /Unauthorized/,
      );
      const before = inFleet();
      await assert.rejects(stack.up(program("blue", none)), refusal);
      await assert.rejects(dropping(), /not turned off/);
      assert.deepEqual(inFleet(), before);
      await use(null);
      await stack.up(program("blue", none));
      assert.deepEqual(fs.readdirSync(folder), ["Feature apps"]);
    });

    it("are not made while the kubeconfig that their guards need may still fail to come", async () => {
      google.outcome = "stalled";
      const waiting = async () => {
        const source = { kubeconfig: plane.kubeconfig, mode: "revision", channel: "stable", timeout: "3s" };
        const kubeconfig = new ManagedMesh("source", source).revisionName.apply(() => plane.kubeconfig);
        await program("blue", { ...mine, createMembership: false }, { kubeconfig })();
      };
      await assert.rejects(stack.up(waiting), /not ready after 3s/).finally(() => (google.outcome = "provisioned"));
      assert.deepEqual(fs.readdirSync(folder), ["Feature apps"]);
    });

    it("are not made if the feature that a destroy left is in the way", async () => {
      await assert.rejects(stack.up(program("blue")), /already exists/);
      assert.deepEqual(fs.readdirSync(folder), ["Feature apps"]);
      await stack.up(program("blue", mine));
    });
  });
});
