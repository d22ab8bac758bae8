// Where Muster adds to Helm, it must destroy nothing that Helm would keep, and finish what Helm would finish.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { parse } = require("yaml");
const { readHistory } = require("../../dist/lifecycle/charts/history");
const { Informer } = require("../../dist/kube/informer");
const { ConfigMaps, Pods, refOf } = require("../../dist/kube/kinds");
const { handler } = require("../../dist/resources/release/handler");
const { startControlPlane } = require("../support/controlPlane");
const { eventually } = require("../support/eventually");
const { drive } = require("./driver");
const fixtures = require("./fixtures");

const { annotated, configMap, core, crd, deployment, handedTo, job, ofKind, refused, secret, volumeClaim, widget } =
  fixtures;
const [HELM_3, HELM_4] = fixtures.HELM_VERSIONS;

describe("a release's safety", () => {
  let plane, pods, box, chart, restoreEnvironment, namespace, cluster;
  let count = 0;
  before(async () => {
    [plane, box] = await Promise.all([startControlPlane(), fixtures.helmSandbox(HELM_3)]);
    pods = await fixtures.runPods(plane.api);
    chart = box.chart("any");
    restoreEnvironment = fixtures.setEnvironment(box.env);
  });
  beforeEach(async () => {
    cluster = fixtures.objectsIn(plane.api, (namespace = `case-${++count}`));
    await cluster.create(core("Namespace", namespace));
  });
  after(async () => {
    restoreEnvironment?.();
    box?.remove();
    await plane?.stop();
  });

  const release = (inputs) =>
    drive(handler, { kubeconfig: plane.kubeconfig, name: "app", namespace, chart, ...inputs }, `urn:${namespace}`);
  const holding = (...objects) => ({ values: { objects } });
  const handOver = (object) => cluster.create(handedTo("app", namespace, object));
  const statuses = async () =>
    (await readHistory(plane.api, { name: "app", namespace })).map(({ status }) => status).reverse();
  const present = (...objects) => Promise.all(objects.map(async (object) => Boolean(await cluster.get(object))));
  const hook = (object, events) => annotated(object, { "helm.sh/hook": events });

  describe("when a failed change is undone", () => {
    it("keeps what an install took over, with what that mounts, and runs no delete hook", async () => {
      const group = `${namespace}.test`;
      const mounting = deployment("old", "ready");
      await handOver(crd(group));
      await Promise.all([cluster.create(widget(group, "data")), handOver(configMap("settings")), handOver(mounting)]);
      mounting.spec.template.spec.volumes = [{ name: "login", secret: { secretName: "login" } }];
      const items = [configMap("settings"), configMap("made")];
      const rest = [crd(group), mounting, secret("login", {}), hook(configMap("wipe"), "pre-delete")];
      const objects = [{ apiVersion: "v1", kind: "List", items }, ...rest, hook(refused, "post-install")];
      await assert.rejects(
        release({ wait: false }).up(holding(...objects)),
        /It was uninstalled again\. These stay, .*ConfigMap settings/,
      );
      assert.deepEqual(await present(widget(group, "data"), items[0], ...rest.slice(0, 3)), Array(5).fill(true));
      assert.deepEqual([await present(items[1], rest[3]), await statuses()], [[false, false], []]);
    });

    it("keeps a claim that has a volume, and removes one that has none", async () => {
      const spec = { capacity: { storage: "1Gi" }, accessModes: ["ReadWriteOnce"], hostPath: { path: "/data" } };
      await cluster.create(core("PersistentVolume", namespace, { spec }));
      const claims = [volumeClaim("bound"), volumeClaim("pending", { storageClassName: "typo" })];
      const hooks = [job("first", "slow", "post-install"), hook(refused, "post-install")];
      const running = release({ wait: false }).up(holding(...claims, ...hooks));
      await eventually("it is bound", async () => (await cluster.get(claims[0]))?.status.phase === "Bound");
      await pods.finish("first");
      await assert.rejects(running, /may hold data: PersistentVolumeClaim bound\./);
      await eventually("the other is gone", async () => !(await cluster.get(claims[1])));
      assert.equal((await cluster.get(claims[0])).metadata.deletionTimestamp, undefined);
    });

    it("keeps the owner of a claim that was there before, and the password of a database whose claim stays", async () => {
      const spec = { capacity: { storage: "1Gi" }, accessModes: ["ReadWriteOnce"], hostPath: { path: "/data" } };
      const store = (name, whenDeleted) => {
        const { metadata, spec: claim } = volumeClaim("data", { storageClassName: namespace });
        const volumeClaimTemplates = [{ metadata, spec: claim }];
        const set = deployment(name, "ready", {
          volumeClaimTemplates,
          persistentVolumeClaimRetentionPolicy: { whenDeleted },
        });
        set.spec.template.spec.containers[0].envFrom = [{ secretRef: { name: `${name}-login` } }];
        return ofKind("StatefulSet", set);
      };
      for (const n of [1, 2]) {
        const volume = core("PersistentVolume", `${namespace}-${n}`, {
          spec: { ...spec, storageClassName: namespace },
        });
        await cluster.create(volume);
      }
      const [older, newer] = ["data-heir-0", "data-db-0"].map((name) =>
        volumeClaim(name, { storageClassName: namespace }),
      );
      await cluster.create(older);
      const spared = [store("heir", "Delete"), secret("db-login", {})];
      const removed = [store("db", "Retain"), secret("unused", {})];
      const hooks = [job("last", "slow", "post-install"), hook(refused, "post-install")];
      const running = release({ wait: false }).up(holding(...spared, ...removed, ...hooks));
      await eventually("it has an owner", async () => (await cluster.get(older)).metadata.ownerReferences);
      await eventually("it is bound", async () => (await cluster.get(newer))?.status.phase === "Bound");
      await pods.finish("last");
      await assert.rejects(running, /These stay, .*: Secret db-login, StatefulSet heir\./);
      assert.deepEqual(await present(...spared, ...removed), [true, true, false, false]);
      assert.equal((await cluster.get(older)).metadata.deletionTimestamp, undefined);
    });

    it("keeps what others made meanwhile, what an operator holds, and the owners of older pods and new data", async () => {
      const group = `${namespace}.test`;
      const spec = { capacity: { storage: "1Gi" }, accessModes: ["ReadWriteOnce"], hostPath: { path: "/data" } };
      const pod = core("Pod", "orphan", { spec: { containers: [{ name: "main", image: "ready" }] } });
      const volume = core("PersistentVolume", namespace, { spec: { ...spec, storageClassName: namespace } });
      for (const object of [crd(group), volume, pod, secret("key", {})]) await cluster.create(object);
      await eventually("a second has passed", async () => {
        const { metadata } = await cluster.get(secret("key"));
        return Date.now() >= Date.parse(metadata.creationTimestamp) + 1000;
      });
      const widgets = ["database", "workload", "sealed", "held", "idle"].map((name) => widget(group, name));
      const [database, workload, sealed, held] = widgets;
      const hooks = [job("first", "slow", "post-install"), hook(refused, "post-install")];
      const running = release({ wait: false }).up(holding(configMap("shared"), ...widgets, ...hooks));
      await pods.started("first");

      const giveTo = async (owner, object) => {
        const { apiVersion, kind, metadata } = await cluster.get(owner);
        const ownerReferences = [{ apiVersion, kind, name: metadata.name, uid: metadata.uid }];
        await cluster.patch(object, { metadata: { ownerReferences } });
      };
      const [between, claim] = [configMap("between"), volumeClaim("data", { storageClassName: namespace })];
      await cluster.delete(configMap("shared"));
      for (const object of [between, claim, handedTo("other", namespace, configMap("shared"))])
        await cluster.create(object);
      await Promise.all([giveTo(database, between), giveTo(between, claim)]);
      await Promise.all([giveTo(workload, pod), giveTo(sealed, secret("key"))]);
      await cluster.patch(held, { metadata: { finalizers: ["test.muster/operator"] } });
      await eventually("it is bound", async () => (await cluster.get(claim)).status.phase === "Bound");
      await pods.finish("first");
      await assert.rejects(running, /It was uninstalled again\. These stay/);
      assert.deepEqual(await present(configMap("shared"), ...widgets), [true, true, true, true, true, false]);
      assert.equal((await cluster.get(held)).metadata.deletionTimestamp, undefined);
    });

    it("never goes back to a revision that was not ready, although a failed rollback calls it superseded", async () => {
      const subject = release();
      await subject.up(holding(configMap("app", { n: "1" })));
      const frozen = { ...configMap("app", { n: "2" }), immutable: true };
      const lax = deployment("lax", "missing", { strategy: { rollingUpdate: { maxUnavailable: 1 } } });
      // Helm has to see the new ReplicaSet in this time, and looks only every 2 s.
      const lenient = { timeout: "7s", ...holding(frozen, lax) };
      await assert.rejects(subject.up(lenient), /not ready after 7s[^]*Rolling back to revision 1 failed too/);
      assert.deepEqual(await statuses(), ["superseded", "superseded", "failed"]);
      await cluster.delete(frozen);
      await assert.rejects(subject.up({ timeout: "3s", ...holding(refused) }), /It was rolled back to revision 1\./);
    });

    it("keeps what an upgrade took over, and what an interrupted install had", async () => {
      await handOver(configMap("before"));
      const subject = release();
      const stopping = new AbortController();
      const running = subject.up(holding(configMap("before"), job("hang", "slow")), stopping.signal);
      await pods.started("hang");
      stopping.abort(new Error("stopped"));
      await assert.rejects(running, /stopped/);
      await subject.up(holding(configMap("app")));

      await handOver(configMap("later"));
      await assert.rejects(
        subject.up(holding(configMap("later"), configMap("made"), refused)),
        /rolled back .*ConfigMap later/,
      );
      assert.deepEqual(await present(...["before", "app", "later", "made"].map((name) => configMap(name))), [
        true,
        true,
        true,
        false,
      ]);
    });
  });

  it("upgrades over a failed upgrade, without first deleting what that had made", async () => {
    const subject = release();
    await subject.up(holding(configMap("app")));
    const objects = `--set-json=objects=${JSON.stringify([configMap("app"), configMap("made"), refused])}`;
    await assert.rejects(
      box.helm("upgrade", "app", chart, objects, "--kubeconfig", plane.kubeconfigPath, "-n", namespace),
    );
    const { metadata } = await cluster.get(configMap("made"));
    await subject.up(holding(configMap("app"), configMap("made")));
    assert.equal((await cluster.get(configMap("made"))).metadata.uid, metadata.uid);
  });

  it("keeps nothing of an interrupted upgrade that the next one no longer asks for", async () => {
    const subject = release({ timeout: "20s" });
    const interrupt = async (name, ...objects) => {
      const stopping = new AbortController();
      const running = subject.up(holding(...objects, job(name, "slow", "post-upgrade")), stopping.signal);
      await pods.started(name);
      stopping.abort(new Error("stopped"));
      await assert.rejects(running, /stopped/);
    };
    await subject.up(holding(deployment("web", "ready")));
    await interrupt("halting", deployment("web", "ready", { replicas: 0 }), configMap("stray"));
    await subject.up(holding(deployment("web", "ready"), configMap("new")));
    assert.equal((await cluster.get(deployment("web"))).spec.replicas, 1);
    assert.deepEqual(await present(configMap("stray")), [false]);

    await interrupt("resumed", configMap("made", { n: "1" }));
    await subject.up(holding(configMap("made", { n: "2" })));
    assert.doesNotMatch(subject.statuses.join(), /rolling back/, "an upgrade that overwrites it all needs no rollback");
  });

  it("is not taken for ready when the program goes back to a revision whose rollback was not ready", async () => {
    const lax = (image) => deployment("lax", image, { strategy: { rollingUpdate: { maxUnavailable: 1 } } });
    const subject = release(holding(lax("once")));
    const installing = subject.up();
    const status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
    await plane.api.patch(Pods, refOf(await pods.started("lax")), { status }, "status");
    await installing;
    await assert.rejects(subject.up({ timeout: "7s", ...holding(lax("missing")) }), /failed too: it was not ready/);
    await assert.rejects(subject.up({ timeout: "1s" }), /Deployment case-\d+\/lax: 0 of 1 pods/);
  });

  describe("when another release has taken one of its objects over", () => {
    const [moved, own] = [volumeClaim("moved"), configMap("own")];
    let subject;
    beforeEach(async () => {
      subject = release({ wait: false, ...holding(moved, own) });
      await subject.up();
      await cluster.patch(moved, handedTo("heir", namespace, moved));
    });
    const isIntact = async () => (await cluster.get(moved))?.metadata.deletionTimestamp === undefined;

    it("leaves it in an uninstall, as after a rename", async () => {
      await release({ name: "heir", wait: false }).up(holding(moved));
      await subject.drop();
      assert.deepEqual([await present(moved, own), await isIntact()], [[true, false], true]);
    });

    it("leaves it in an upgrade, and warns of no loss", async () => {
      await release({ name: "heir", wait: false }).up(holding(moved));
      await subject.preview(holding(own));
      const { warnings } = subject;
      await subject.up(holding(own));
      assert.deepEqual([await present(moved, own), await isIntact(), warnings], [[true, true], true, []]);
    });

    it("is left as it is by a chart that does not render", async () => {
      await assert.rejects(subject.up({ values: { objects: "no list" } }));
      await subject.up();
      assert.deepEqual(await statuses(), ["deployed"]);
    });

    it("does not take it back in a rollback, nor then pass for the revision that had it", async () => {
      await assert.rejects(subject.up(holding(own, refused)), /rolled back/);
      assert.equal((await cluster.get(moved)).metadata.annotations["meta.helm.sh/release-name"], "heir");
      await assert.rejects(subject.up(), /invalid ownership metadata/);
    });
  });

  it("does not uninstall a release that someone else has since installed under its name", async () => {
    const subject = release(holding(configMap("app")));
    await subject.up();
    const byHand = (...args) => box.helm(...args, "--kubeconfig", plane.kubeconfigPath, "-n", namespace);
    await byHand("uninstall", "app");
    await byHand("install", "app", chart, `--set-json=objects=${JSON.stringify([configMap("theirs")])}`);
    await subject.drop();
    assert.deepEqual([await present(configMap("theirs")), await statuses()], [[true], ["deployed"]]);
    assert.match(subject.warnings.join(), /stays, since it was not installed by Muster/);
  });

  it("is not uninstalled to make way for itself in another namespace, if a claim would go with its owner", async () => {
    const role = { apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole", metadata: { name: namespace } };
    const store = deployment("store", "ready", {
      volumeClaimTemplates: [{ metadata: { name: "data" }, spec: volumeClaim("data").spec }],
      persistentVolumeClaimRetentionPolicy: { whenDeleted: "Delete" },
    });
    const subject = release({ wait: false, ...holding(role, ofKind("StatefulSet", store)) });
    await subject.up();
    const claim = volumeClaim("data-store-0");
    await eventually("it has an owner", async () => (await cluster.get(claim))?.metadata.ownerReferences);
    await subject.preview({ namespace: "elsewhere" });
    const { warnings } = subject;
    await assert.rejects(subject.up({ namespace: "elsewhere" }), /cannot move .* PersistentVolumeClaim .*data-store-0/);
    assert.match(warnings.join(), /The run then fails/);
  });

  describe("when it moves to another namespace with a claim that has a volume", () => {
    let claim, role, moved;
    async function installed(...objects) {
      const storageClassName = namespace;
      const spec = { capacity: { storage: "1Gi" }, accessModes: ["ReadWriteOnce"], hostPath: { path: "/data" } };
      await cluster.create(core("PersistentVolume", namespace, { spec: { ...spec, storageClassName } }));
      claim = volumeClaim("data", { storageClassName });
      const subject = release({ wait: false, ...holding(claim, ...objects) });
      await subject.up();
      await eventually("it is bound", async () => (await cluster.get(claim)).status.phase === "Bound");
      return subject;
    }
    beforeEach(() => {
      role = { apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole", metadata: { name: namespace } };
      moved = { name: "app", namespace: `${namespace}-new` };
    });

    for (const order of ["last", "first"]) {
      it(`is refused until the claim is kept, where the old release goes ${order}`, async () => {
        const subject = await installed(...(order === "first" ? [role] : []));
        await assert.rejects(subject.up(moved), /cannot move .* PersistentVolumeClaim data \(with its data\)/);
        assert.deepEqual([await statuses(), await readHistory(plane.api, moved)], [["deployed"], []]);
        await cluster.patch(claim, annotated({}, { "helm.sh/resource-policy": "keep" }));
        assert.equal(await subject.up(moved), "replace");
        assert.deepEqual([await statuses(), (await cluster.get(claim)).metadata.deletionTimestamp], [[], undefined]);
      });
    }

    it("is refused without the secret in an object's name, and while the claim cannot be read", async () => {
      const subject = await installed(core("Namespace", "correct-horse"));
      const secretPaths = [["values", "objects", 1, "metadata", "name"]];
      await assert.rejects(subject.preview({ ...moved, secretPaths }), /would delete Namespace \[hidden\]/);

      const rules = [{ apiGroups: [""], resources: ["secrets"], verbs: ["list"] }];
      const roleRef = { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: namespace };
      await cluster.create({ ...role, rules });
      await cluster.create({
        ...role,
        kind: "ClusterRoleBinding",
        roleRef,
        subjects: [{ kind: "User", name: "half" }],
      });
      const config = parse(plane.kubeconfig);
      config.users[0].user.as = "half";
      const inputs = { ...subject.stored.inputs, ...moved, kubeconfig: JSON.stringify(config) };
      const operation = { signal: new AbortController().signal, componentUrn: "urn:half" };
      await assert.rejects(handler.diff(subject.stored, inputs, operation), /"half" cannot get resource/);
    });

    it("goes ahead once the claim is being deleted", async () => {
      const subject = await installed(role);
      await cluster.patch(claim, { metadata: { finalizers: ["example.com/in-use"] } });
      await cluster.delete(claim);
      assert.equal(await subject.up(moved), "replace");
    });
  });

  it("keeps its objects when a delete hook has refused and the program still wants it", async () => {
    const subject = release(holding(configMap("data"), hook(refused, "pre-delete")));
    await subject.up();
    const { metadata } = await cluster.get(configMap("data"));
    await assert.rejects(subject.destroy(), /--no-hooks/);
    assert.equal(await subject.up(), "update");
    assert.equal((await cluster.get(configMap("data"))).metadata.uid, metadata.uid);
    assert.deepEqual(await statuses(), ["superseded", "deployed"]);
  });

  it("is not uninstalled to make way for itself in another namespace, if that would delete a CRD", async () => {
    const subject = release({ wait: false, ...holding(crd(`${namespace}.test`)) });
    await subject.up();
    await assert.rejects(subject.up({ namespace: "elsewhere" }), /cannot move .* CustomResourceDefinition widgets/);
    assert.deepEqual(await statuses(), ["deployed"]);
  });

  describe("when one of its kinds is no longer served", () => {
    let subject, restore;
    beforeEach(async () => {
      const definition = crd(`${namespace}.test`);
      await cluster.create(definition);
      const [object, farewell] = ["one", "farewell"].map((name) => widget(definition.spec.group, name));
      subject = release(holding(configMap("app"), object, hook(farewell, "pre-delete,pre-rollback")));
      await subject.up();
      await cluster.delete(definition);
      await eventually("the kind is gone", async () => !(await cluster.isServed(definition, "v1")));
      restore = fixtures.setEnvironment({ KUBECACHEDIR: `${box.folder}/${namespace}` });
    });
    afterEach(() => restore?.());

    it("is removed, without the hooks of that kind", async () => {
      await subject.destroy();
      assert.deepEqual([await present(configMap("app")), await statuses()], [[false], []]);
    });

    it("is rolled back after a failed upgrade", async () => {
      await assert.rejects(subject.up(holding(configMap("app"), refused)), /It was rolled back to revision 1\./);
    });
  });

  it("is removed at once under an operator that remakes its children, whose pods are then waited for", async () => {
    const subject = release({ timeout: "2s", ...holding(configMap("owner")) });
    await subject.up();
    const owned = (object, { apiVersion, kind, metadata: { name, uid } }, more) => {
      const ownerReferences = [{ apiVersion, kind, name, uid, controller: true, blockOwnerDeletion: true }];
      return { ...object, metadata: { ...object.metadata, ownerReferences, ...more } };
    };
    let remade = 0;
    const reconcile = async () => {
      const owner = await cluster.get(configMap("owner"));
      return owner && cluster.create(owned(configMap("child"), owner));
    };
    const child = await reconcile();
    const pod = core("Pod", "slow", { spec: { containers: [{ name: "main", image: "ready" }] } });
    await cluster.create(owned(pod, child, { finalizers: ["test.muster/slow"] }));
    (await new Informer(plane.api, ConfigMaps, { namespace }).start()).subscribe((current, previous) => {
      if (previous?.metadata.name === "child" && !current) void reconcile().then((made) => made && remade++);
    });
    await subject.destroy();
    assert.equal(remade, 0);
    assert.match(subject.warnings.join(), /have not stopped: Pod case-\d+\/slow \(held by finalizer test.muster\/slow/);
    assert.deepEqual(await statuses(), []);
  });

  it("goes on waiting in the next run, if it was stopped after Helm had called it deployed", async () => {
    const lax = deployment("lax", "slow", { strategy: { rollingUpdate: { maxUnavailable: 1 } } });
    const subject = release(holding(lax));
    const stopping = new AbortController();
    const running = subject.up({}, stopping.signal);
    await eventually("Helm is done", async () => (await statuses())[0] === "deployed");
    stopping.abort(new Error("stopped"));
    await assert.rejects(running, /stopped/);
    await assert.rejects(subject.up({ timeout: "1s" }), /Deployment case-\d+\/lax: 0 of 1 pods[^]*wait: false/);
  });

  it("is not taken for ready after a refresh, if the run that upgraded it was stopped while waiting", async () => {
    const subject = release({ timeout: "1s", ...holding(configMap("app")) });
    await subject.up();
    const [latest] = await readHistory(plane.api, { name: "app", namespace });
    await cluster.patch(secret(latest.secret.metadata.name), { metadata: { labels: { "muster/ready": "false" } } });
    subject.stored.outputs = await subject.refresh();
    assert.equal(await subject.preview(), "update");
  });

  it("before nodes, keeps the Namespace that a hook makes, with the release's objects in it", async () => {
    const own = core("Namespace", `${namespace}-own`);
    await cluster.create(own);
    const inside = configMap("inside", {}, { namespace: own.metadata.name });
    const hooks = [hook(own, "pre-install"), job("later", "slow", "post-install")];
    await release({ beforeNodes: true, timeout: "20s" }).up(holding(inside, ...hooks));
    assert.deepEqual(await present(inside), [true]);
  });

  it("before nodes, waits for a DaemonSet on the live Nodes and not on a dead one", async () => {
    const nodes = ["live-a", "live-b", "dead"].map((name) => core("Node", name));
    const report = (node, status) => {
      const allocatable = { cpu: "1", memory: "1Gi", pods: "10" };
      return cluster.patch(node, { status: { allocatable, conditions: [{ type: "Ready", status }] } }, "status");
    };
    let deadNode;
    const kubelets = new Informer(plane.api, Pods, { namespace });
    kubelets.subscribe((pod) => {
      if (!pod?.spec.nodeName || pod.spec.nodeName === deadNode) return;
      const isReady = pod.spec.containers[0].image !== "broken";
      const status = { phase: "Running", conditions: [{ type: "Ready", status: isReady ? "True" : "False" }] };
      if (pod.metadata.deletionTimestamp) plane.api.delete(Pods, refOf(pod), { gracePeriodSeconds: 0 }).catch(() => {});
      else if (pod.status.phase === "Pending")
        cluster.patch(core("Pod", pod.metadata.name), { status }, "status").catch(() => {});
    });
    await kubelets.start();
    const agent = (image, maxUnavailable) => {
      const set = ofKind(
        "DaemonSet",
        deployment("agent", image, { updateStrategy: { rollingUpdate: { maxUnavailable } } }),
      );
      set.spec.template.spec.tolerations = [{ operator: "Exists" }];
      return holding(set);
    };
    const imagesOnLiveNodes = () =>
      kubelets.all().flatMap(({ spec }) => (spec.nodeName === deadNode ? [] : spec.containers[0].image));
    try {
      for (const node of nodes) await cluster.create(node).then(() => report(node, "True"));
      const subject = release({ beforeNodes: true, timeout: "1m" });
      await subject.up(agent("one", 1));
      await eventually(
        "all pods run",
        () => kubelets.all().filter(({ status }) => status.phase === "Running").length === 3,
      );
      deadNode = "dead";
      await report(nodes[2], "Unknown");
      const stranded = kubelets.all().find(({ spec }) => spec.nodeName === deadNode);
      await cluster.patch(
        core("Pod", stranded.metadata.name),
        { status: { conditions: [{ type: "Ready", status: "False" }] } },
        "status",
      );

      await assert.rejects(subject.up({ ...agent("broken", 1), timeout: "3s" }), /DaemonSet case-\d+\/agent: /);
      await eventually("the old pods are back", () => imagesOnLiveNodes().join() === "one,one");
      await subject.up(agent("two", 1));
      assert.deepEqual(imagesOnLiveNodes().sort(), ["one", "two"]);
      assert.match(subject.warnings.join(), /NotReady: dead\. They block its rolling update/);
      await subject.up(agent("three", 2));
      assert.match(subject.warnings.join(), /NotReady: dead\.$/);
      assert.deepEqual(imagesOnLiveNodes(), ["three", "three"]);
      await assert.rejects(subject.up({ ...agent("broken", 2), timeout: "3s" }), /DaemonSet case-\d+\/agent: /);
    } finally {
      for (const node of nodes) await cluster.delete(node);
    }
  });

  it("with Helm 4 and no waiting, sees its own CRDs the first time, and makes none of a subchart that is off", async () => {
    const [group, unused] = [`${namespace}.test`, `unused.${namespace}.test`];
    const folder = box.chart("with-crds", {
      "Chart.yaml":
        "apiVersion: v2\nname: any\nversion: 1.0.0\ndependencies: [{name: extra, version: 1.0.0, condition: extra.enabled}]\n",
      "crds/widgets.yaml": JSON.stringify(crd(group)),
      "templates/seen.yaml": `{{ if .Capabilities.APIVersions.Has "${group}/v1" }}${JSON.stringify(widget(group, "seen"))}{{ end }}`,
      "charts/extra/Chart.yaml": "apiVersion: v2\nname: extra\nversion: 1.0.0\n",
      "charts/extra/crds/widgets.yaml": JSON.stringify(crd(unused)),
    });
    // It notes whether the kind is served as the install begins, since Helm 4 would not wait for it.
    const helm4 = await fixtures.helmSandbox(HELM_4);
    const probe = `"${helm4.program}" template x "${folder}" --set extra.enabled=false --dry-run=server > "$0.seen"`;
    const program = helm4.write("helm", `#!/bin/sh\n[ "$1" != install ] || ${probe}\nexec "${helm4.program}" "$@"\n`);
    fs.chmodSync(program, 0o755);
    const restore = fixtures.setEnvironment({ ...helm4.env, MUSTER_HELM: program });
    try {
      const values = { objects: [widget(group, "one")], extra: { enabled: false } };
      await release({ chart: folder, wait: false, values }).up();
      assert.match(fs.readFileSync(`${program}.seen`, "utf8"), /"seen"/);
      assert.deepEqual(await present(widget(group, "one"), widget(group, "seen"), crd(unused)), [true, true, false]);
    } finally {
      restore();
      helm4.remove();
    }
  });

  it("refuses a values file that is not valid text, but only warns while the release is unchanged", async () => {
    // An earlier Muster installed the replacement character for each bad byte.
    const subject = release({ valuesFiles: [box.write("latin.yaml", "a: 1\ntitle: M\ufffdller\n")] });
    await subject.up();
    box.write("latin.yaml", Buffer.from("a: 1\ntitle: Müller\n", "latin1"));
    const complaint = /valuesFiles\[0\]: .*latin\.yaml is not valid UTF-8 at line 2/;
    assert.equal(await subject.preview(), "same");
    assert.match(subject.warnings.join(), complaint);
    await subject.up({ timeout: "1m" });
    await assert.rejects(subject.up({ values: { b: 2 } }), complaint);
    await assert.rejects(release({ name: "new", valuesFiles: [`${box.folder}/latin.yaml`] }).preview(), complaint);
    assert.deepEqual(await statuses(), ["deployed"]);
  });
});
