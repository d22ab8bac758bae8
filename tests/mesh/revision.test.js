// On a real API server, with a stand-in for Google's controller. Each test goes on from the one before.
const assert = require("node:assert/strict");
const { ManagedMesh } = require("pulumi-muster");
const { parse } = require("yaml");
const { planOf } = require("../../dist/cli/deletionPlans");
const { UNKNOWN } = require("../../dist/inputs/parse");
const { ConfigMaps, defineKind, nameOf, Namespaces, Pods, Secrets } = require("../../dist/kube/kinds");
const { listRevisions, Revisions } = require("../../dist/lifecycle/mesh/revision");
const { handler } = require("../../dist/resources/meshRevision/handler");
const { drive } = require("../charts/driver");
const { startControlPlane } = require("../support/controlPlane");
const { newStack } = require("../support/engine");
const { eventually } = require("../support/eventually");
const { startGoogle } = require("./standIn");

const CNI_LABEL = "mesh.cloud.google.com/managed-cni-enabled";
const at = (name) => ({ name, namespace: "istio-system" });

describe("a mesh in the cluster", () => {
  let plane, api, google, mesh;
  const settings = { cni: true, vpcServiceControls: "true", multiclusterMode: "connected" };
  const theirs = { ASM_OPTS: "CA=PRIVATECA;CNI=off", multicluster_mode: "manual", other: "kept" };
  const names = async () => (await listRevisions(api)).map(nameOf);
  const options = async () => (await api.get(ConfigMaps, at("asm-options")))?.data;
  const use = (revision) =>
    api.patch(Namespaces, { name: "shop" }, { metadata: { labels: { "istio.io/rev": revision } } });
  const shown = (lines, pattern) => eventually(`${pattern} is shown`, () => lines().some((line) => pattern.test(line)));

  function expiredKubeconfig() {
    const user = { name: "old", user: { token: "expired" } };
    const { clusters } = parse(plane.kubeconfig);
    const contexts = [{ name: "old", context: { cluster: clusters[0].name, user: "old" } }];
    return JSON.stringify({ clusters, users: [user], contexts, "current-context": "old" });
  }

  before(async () => {
    ({ api } = plane = await startControlPlane());
    mesh = drive(handler, { kubeconfig: plane.kubeconfig, mode: "revision" });
  });
  after(() => plane?.stop());

  it("needs istio-system when it may not make it", async () => {
    await assert.rejects(mesh.up({ createNamespace: false }), /createNamespace: is false, and there is no namespace/);
  });

  it("says that the CRD never came, and can be destroyed without it", async () => {
    await assert.rejects(
      mesh.up({ timeout: "1s" }),
      /after 1s: Google has not installed the CRD .*servicemesh feature/,
    );
    assert.deepEqual(await options(), { multicluster_mode: "manual" });
    await mesh.destroy();
    assert.equal(await options(), undefined);
  });

  it("waits for a late CRD, shows a stall at once, and succeeds when it clears", async () => {
    await api.create(ConfigMaps, { metadata: at("asm-options"), data: theirs });
    const running = mesh.up(settings);
    await shown(() => mesh.statuses, /not installed the CRD/);
    google = await startGoogle(api, "stalled");
    await shown(() => mesh.output, /asm-managed is Stalled: PreconditionFailed: Workload Identity is off/);
    await google.report("asm-managed", "provisioned");
    await running;

    assert.equal(mesh.stored.outputs.revisionName, "asm-managed");
    const { metadata, spec } = await api.get(Revisions, at("asm-managed"));
    assert.deepEqual(spec, { type: "managed_service", channel: "regular" });
    assert.deepEqual(
      [metadata.labels[CNI_LABEL], metadata.annotations["mesh.cloud.google.com/vpcsc"]],
      ["true", "true"],
    );
    assert.deepEqual(await options(), {
      ASM_OPTS: "CA=PRIVATECA;CNI=on",
      multicluster_mode: "connected",
      other: "kept",
    });
    assert.equal(await mesh.up(settings), "same");
  });

  it("sees drift and puts it right", async () => {
    google.outcome = "provisioned";
    const meddling = [
      [() => api.patch(Revisions, at("asm-managed"), { spec: { channel: "rapid" } }), /differs in spec\.channel/],
      [
        () => api.patch(Revisions, at("asm-managed"), { metadata: { labels: { [CNI_LABEL]: "false" } } }),
        /differs in .*cni/,
      ],
      [() => api.patch(ConfigMaps, at("asm-options"), { data: { ASM_OPTS: "CA=PRIVATECA" } }), /asm-options differs/],
      [() => api.delete(Revisions, at("asm-managed")), /there is no ControlPlaneRevision asm-managed/],
    ];
    for (const [meddle, report] of meddling) {
      await meddle();
      assert.equal(await mesh.preview(settings), "update");
      assert.match(mesh.output.join(), report);
      await mesh.up(settings);
      assert.equal(await mesh.preview(settings), "same");
    }
  });

  it("leaves the CNI label out rather than write false", async () => {
    await mesh.up({ cni: false });
    assert.equal((await api.get(Revisions, at("asm-managed"))).metadata.labels[CNI_LABEL], undefined);
    assert.deepEqual(await options(), { ...theirs, ASM_OPTS: "CA=PRIVATECA" });
  });

  it("keeps the old revision while a new channel stalls, and drops the new one on a revert", async () => {
    google.outcome = "stalled";
    await assert.rejects(
      mesh.up({ channel: "rapid", timeout: "2s" }),
      /after 2s: asm-managed-rapid is Stalled: .*Workload Identity/,
    );
    assert.deepEqual(await names(), ["asm-managed", "asm-managed-rapid"]);
    await mesh.up({ cni: false });
    assert.deepEqual(await names(), ["asm-managed"]);
  });

  it("removes the old revision once the new channel's is Reconciled", async () => {
    const running = mesh.up({ channel: "stable" });
    await shown(() => mesh.output, /asm-managed-stable is Stalled/);
    assert.deepEqual(await names(), ["asm-managed", "asm-managed-stable"]);
    await google.report("asm-managed-stable", "provisioned");
    await running;
    assert.deepEqual([await names(), mesh.stored.outputs.revisionName], [["asm-managed-stable"], "asm-managed-stable"]);
  });

  it("keeps the old revision until no namespace and no pod uses it", async () => {
    const both = ["asm-managed-rapid", "asm-managed-stable"];
    const revision = (name) => ({ "istio.io/rev": name });
    const labels = { "service.istio.io/canonical-name": "web" };
    const pod = { name: "web", namespace: "shop" };
    google.outcome = "provisioned";
    await api.create(Namespaces, { metadata: { name: "shop", labels: revision("asm-managed-stable") } });
    await mesh.up({ channel: "rapid" });
    assert.match(mesh.output.join(), /asm-managed-stable stays, since it is used by namespace shop/);
    assert.deepEqual(await names(), both);
    const { revisions, users } = (await planOf(api, "asm-managed-rapid")).data;
    assert.deepEqual([revisions, users], [both, ["namespace shop"]]);

    await api.patch(Namespaces, { name: "shop" }, { metadata: { labels: revision("asm-managed-rapid") } });
    const injected = { ...pod, labels, annotations: revision("asm-managed-stable") };
    const spec = { containers: [{ name: "web", image: "web" }] };
    await eventually("the pod is admitted", () => api.create(Pods, { metadata: injected, spec }).catch(() => {}));
    assert.deepEqual([await mesh.up({ channel: "rapid" }), await names()], ["same", both]);

    await api.delete(Pods, pod);
    await mesh.up({ channel: "rapid" });
    assert.deepEqual(await names(), ["asm-managed-rapid"]);
    await api.patch(Namespaces, { name: "shop" }, { metadata: { labels: revision(null) } });
    await mesh.up({ channel: "stable" });
  });

  it("keeps the old revision for a tag or a workload that has no pod", async () => {
    const labels = { "istio.io/rev": "asm-managed-stable" };
    const Webhooks = defineKind("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
    const CronJobs = defineKind("batch/v1", "CronJob");
    const tag = { name: "istio-revision-tag-default", labels: { ...labels, "istio.io/tag": "default" } };
    const report = { name: "report", namespace: "shop" };
    const template = {
      metadata: { labels },
      spec: { restartPolicy: "Never", containers: [{ name: "a", image: "a" }] },
    };
    // The revision's own injector is no tag.
    await api.create(Webhooks, { metadata: { name: "istiod-asm-managed-stable", labels } });
    await api.create(Webhooks, { metadata: tag });
    await api.create(CronJobs, {
      metadata: report,
      spec: { schedule: "@yearly", suspend: true, jobTemplate: { spec: { template } } },
    });
    await mesh.up({ channel: "rapid" });
    assert.match(
      mesh.warnings.join(),
      /stable stays, since it is used by revision tag default, CronJob shop\/report\./,
    );
    assert.deepEqual(await names(), ["asm-managed-rapid", "asm-managed-stable"]);

    await api.patch(Webhooks, { name: tag.name }, { metadata: { labels: { "istio.io/rev": "elsewhere" } } });
    await api.delete(CronJobs, report);
    await mesh.up({ channel: "rapid" });
    assert.deepEqual(await names(), ["asm-managed-rapid"]);
    await mesh.up({ channel: "stable" });
  });

  it("deletes a replaced resource's revision only once it is unused, or in a destroy", async () => {
    const old = drive(handler, { kubeconfig: plane.kubeconfig, mode: "revision", channel: "rapid" });
    await old.up();
    await use("asm-managed-rapid");
    await assert.rejects(
      old.drop(),
      /rapid was not deleted, since it is used by namespace shop.* at asm-managed-stable/,
    );
    assert.deepEqual(await names(), ["asm-managed-rapid", "asm-managed-stable"]);
    await old.destroy();
    assert.match(old.warnings.join(), /rapid is deleted although it is used by namespace shop/);

    await old.up();
    await use(null);
    await old.drop();
    assert.deepEqual(await names(), ["asm-managed-stable"]);
  });

  it("stays in an up that removes the cluster's only mesh while it is in use", async () => {
    await use("asm-managed-stable");
    await assert.rejects(
      mesh.drop(),
      /not deleted, since it is used by namespace shop\. Remove the istio\.io\/rev .* regardless/,
    );
    assert.deepEqual(await names(), ["asm-managed-stable"]);
    await use(null);
    await mesh.drop();
    assert.deepEqual(await names(), []);
    await mesh.up({ channel: "stable" });
  });

  it("is handed over when its resource is replaced, and on destroy leaves what others made", async () => {
    await api.create(Secrets, { metadata: at("cacerts") });
    const successor = drive(handler, {
      kubeconfig: plane.kubeconfig,
      mode: "revision",
      channel: "stable",
      ...settings,
    });
    await successor.up();
    await mesh.destroy();
    assert.deepEqual([await names(), (await options()).multicluster_mode], [["asm-managed-stable"], "connected"]);
    await successor.destroy();
    assert.deepEqual([await names(), await options()], [[], theirs]);
    assert.ok(await api.get(Secrets, at("cacerts")));
    assert.equal((await api.get(Namespaces, { name: "istio-system" })).status.phase, "Active");
  });

  it("refuses a kubeconfig file that has been switched to another cluster", async () => {
    google.outcome = "provisioned";
    await mesh.up();
    const { tie } = mesh.stored.outputs;
    mesh.stored.outputs.tie = { ...tie, uid: "another", server: "https://127.0.0.1:1" };
    await assert.rejects(mesh.preview(), /kubeconfig: now reaches .* another cluster/);
    await assert.rejects(mesh.destroy(), /another cluster/);
    assert.equal(await mesh.preview({ kubeconfig: plane.kubeconfigPath }), "replace");
    mesh.stored.outputs.tie = { ...tie, uid: "before the cluster was rebuilt" };
    assert.deepEqual([await mesh.preview(), await mesh.refresh()], ["replace", undefined]);
    mesh.stored.outputs.tie = tie;
    await mesh.destroy();
  });

  it("runs through the engine from a kubeconfig and a channel, with no Google provider", async () => {
    const stack = await newStack();
    try {
      const { outputs } = await stack.up(async () => ({
        name: new ManagedMesh("mesh", { kubeconfig: plane.kubeconfig, mode: "revision", channel: "rapid" })
          .revisionName,
      }));
      assert.deepEqual(outputs.name, { value: "asm-managed-rapid", secret: false });
      assert.doesNotMatch(stack.stateText(), /client-key-data|gcp/);
      await use("asm-managed-rapid");
      await assert.rejects(
        stack.up(async () => {}),
        /rapid was not deleted, since it is used by namespace shop/,
      );
      await stack.destroy();
      await use(null);
      assert.deepEqual(await names(), []);
    } finally {
      stack.remove();
    }
  });

  it("in automatic mode waits for the revision that Google makes, and changes nothing", async () => {
    const automatic = drive(handler, { kubeconfig: plane.kubeconfig });
    const running = automatic.up();
    await shown(() => automatic.statuses, /there is no ControlPlaneRevision/);
    const labels = { "app.kubernetes.io/created-by": "mesh.googleapis.com" };
    await api.create(Revisions, { metadata: { ...at("asm-managed-rapid"), labels }, spec: { channel: "rapid" } });
    await running;
    assert.equal(automatic.stored.outputs.revisionName, "asm-managed-rapid");
    await google.report("asm-managed-rapid", "stalled");
    assert.equal(await automatic.preview(), "update");
    await automatic.destroy();
    assert.deepEqual([await names(), await options()], [["asm-managed-rapid"], theirs]);
  });

  it("in automatic mode fails an up that would turn the mesh off while it is in use", async () => {
    const automatic = drive(handler, { kubeconfig: plane.kubeconfig, fleetResources: ["FeatureMembership"] });
    await google.report("asm-managed-rapid", "provisioned");
    await use("asm-managed-rapid");
    await automatic.up();
    await assert.rejects(
      automatic.drop(),
      /not turned off, since it is used by namespace shop[^]* destroy --target 'urn:/,
    );

    const { stored } = automatic;
    const replacing = { componentUrn: "urn:mesh", deployment: {}, programRan: async () => true };
    await handler.check(stored.inputs, replacing, stored.inputs);
    await handler.delete(stored, replacing);

    automatic.stored = { ...stored, inputs: { ...stored.inputs, context: "absent" } };
    await assert.rejects(automatic.drop(), /cannot tell what uses it: .*no context "absent"/);
    await automatic.destroy();

    await automatic.up({ fleetResources: [] });
    await automatic.drop();
    await automatic.up();
    await use(null);
    await automatic.drop();
  });

  it("refuses in a preview to drop a fleet resource that it holds, while it is in use", async () => {
    const automatic = drive(handler, { kubeconfig: plane.kubeconfig, fleetMember: "blue" });
    const both = ["Membership", "FeatureMembership"];
    await use("asm-managed-rapid");
    // As Muster 0.1.0 stored it.
    await automatic.up({ fleetMember: undefined });
    await automatic.up({ fleetResources: ["Membership"] });
    await automatic.up({ fleetResources: both });
    await automatic.preview({ fleetResources: UNKNOWN, fleetMember: UNKNOWN });
    await assert.rejects(automatic.preview({ fleetResources: ["FeatureMembership"] }), /createMembership to true/);
    await assert.rejects(
      automatic.preview({ mode: "revision", fleetMember: undefined }),
      /delete the cluster's Membership and FeatureMembership/,
    );
    await use(null);
    await automatic.up({ fleetResources: [] });
  });

  it("asks with the program's kubeconfig where the stored one has expired, if it reaches the same cluster", async () => {
    const automatic = drive(handler, { kubeconfig: plane.kubeconfig, fleetMember: "blue" });
    await automatic.up({ fleetResources: ["FeatureMembership"] });
    const expired = expiredKubeconfig();
    await use("asm-managed-rapid");
    await assert.rejects(automatic.preview({ kubeconfig: expired, fleetResources: [] }), /used by namespace shop/);
    automatic.stored.inputs.kubeconfig = expired;
    await assert.rejects(automatic.preview({ fleetResources: [] }), /used by namespace shop/);
    await use(null);
    await automatic.up({ fleetResources: [] });
  });

  it("keeps its state through a refresh whose stored token has expired", async () => {
    const automatic = drive(handler, { kubeconfig: plane.kubeconfig });
    await automatic.up();
    automatic.stored.inputs.kubeconfig = expiredKubeconfig();
    assert.deepEqual(await automatic.refresh(), automatic.stored.outputs);
    assert.match(automatic.warnings.join(), /The mesh was not refreshed: .*Unauthorized/);
    await assert.rejects(automatic.preview({ kubeconfig: expiredKubeconfig() }), /Unauthorized/);
  });

  it("deletes a replaced resource with the program's kubeconfig", async () => {
    const old = drive(handler, { kubeconfig: plane.kubeconfig, mode: "revision", channel: "stable" });
    await old.up();
    const { signal } = new AbortController();
    const log = { progress() {} };
    const run = { deployment: {}, programRan: async () => true, isDestroy: async () => false };
    const replacing = { signal, log, componentUrn: "urn:mesh", ...run };
    const { inputs } = old.stored;
    await handler.check({ ...inputs, channel: "rapid" }, replacing);
    await handler.delete({ ...old.stored, inputs: { ...inputs, kubeconfig: expiredKubeconfig() } }, replacing);
    assert.deepEqual(await names(), ["asm-managed-rapid"]);
  });

  it("knows after an update that timed out of a fleet resource that it added, or has not deleted yet", async () => {
    const automatic = drive(handler, { kubeconfig: plane.kubeconfig, fleetMember: "blue", fleetResources: [] });
    await automatic.up();
    await google.report("asm-managed-rapid", "stalled");
    await assert.rejects(automatic.up({ fleetResources: ["FeatureMembership"], timeout: "1s" }), /not ready/);
    await assert.rejects(automatic.up({ timeout: "1s" }), /not ready/);
    await google.report("asm-managed-rapid", "provisioned");
    await use("asm-managed-rapid");
    await assert.rejects(automatic.drop(), /not turned off/);
    await use(null);
  });

  it("keeps its fleet resources for the users of any channel, but not for a tag that nothing selects", async () => {
    const Webhooks = defineKind("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
    const tag = { name: "istio-revision-tag-default" };
    const inject = (value) =>
      api.patch(Namespaces, { name: "shop" }, { metadata: { labels: { "istio-injection": value } } });
    await api.patch(Webhooks, tag, { metadata: { labels: { "istio.io/rev": "asm-managed-stable" } } });
    for (const mode of ["revision", "automatic"]) {
      const subject = drive(handler, { kubeconfig: plane.kubeconfig, mode, fleetResources: ["Membership"] });
      await subject.up();
      await inject("enabled");
      await assert.rejects(subject.drop(), /not turned off, since it is used by namespace shop\./);
      assert.deepEqual((await planOf(api, "asm-managed-rapid")).data.users, ["namespace shop"]);
      await inject(null);
      await subject.drop();
    }
  });

  it("has a plan for its deletion, which names what uses it", async () => {
    assert.match((await planOf(api, "asm-managed-rapid")).text, /nothing uses it$/);
    await use("asm-managed-rapid");
    const { data, text } = await planOf(api, "asm-managed-rapid");
    assert.deepEqual(data, {
      format: 1,
      operation: "delete",
      revisions: ["asm-managed-rapid"],
      users: ["namespace shop"],
    });
    assert.match(text, /warning: These lose their control plane: namespace shop\./);
    await assert.rejects(planOf(api, "mesh"), /no pool "mesh".* give its revisionName: .*asm-managed-rapid/);
  });
});
