const { execFile } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { promisify } = require("node:util");
const { Informer } = require("../../dist/kube/informer");
const { defineKind, Pods, refOf, uidOf } = require("../../dist/kube/kinds");
const { condaPrefix } = require("../../dist/providers/local/conda");
const { eventually } = require("../support/eventually");

const HELM_VERSIONS = ["3.19.0", "4.2.0"];
const Jobs = defineKind("batch/v1", "Job");

/** A folder for one suite, and an environment in which Helm keeps its own files there. */
async function helmSandbox(version) {
  const program = path.join(await condaPrefix("kubernetes-helm", version), "bin/helm");
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-charts-"));
  const env = { MUSTER_HELM: program };
  for (const name of ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR", "DOCKER_CONFIG"]) {
    env[name] = path.join(folder, name);
  }
  const helmWith = (more, ...args) => promisify(execFile)(program, args, { env: { ...process.env, ...env, ...more } });
  return {
    version,
    program,
    folder,
    env,
    /** Helm, as a person would run it. */
    helm: (...args) => helmWith({}, ...args),
    helmWith,
    write(name, content) {
      const file = path.join(folder, name);
      fs.mkdirSync(path.dirname(file), { recursive: true });
      fs.writeFileSync(file, content);
      return file;
    },
    /** A chart that installs whatever its value `objects` lists. */
    chart(name, files = {}, version = "1.0.0") {
      const all = {
        "Chart.yaml": `apiVersion: v2\nname: any\nversion: ${version}\n`,
        "templates/objects.yaml": "{{- range .Values.objects }}\n---\n{{ toJson . }}\n{{- end }}\n",
        ...files,
      };
      for (const [file, content] of Object.entries(all)) this.write(path.join(name, file), content);
      return path.join(folder, name);
    },
    remove: () => fs.rmSync(folder, { recursive: true, force: true }),
  };
}

const configMap = (name, data = {}, metadata = {}) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, ...metadata },
  data,
});

/** `image` tells `runPods` what becomes of the pod. */
function podTemplate(name, image, spec) {
  return { metadata: { labels: { app: name } }, spec: { containers: [{ name: "main", image }], ...spec } };
}

function deployment(name, image, spec = {}) {
  const own = { selector: { matchLabels: { app: name } }, template: podTemplate(name, image), ...spec };
  return { apiVersion: "apps/v1", kind: "Deployment", metadata: { name }, spec: own };
}

function job(name, image, hook) {
  const metadata = { name, ...(hook && { annotations: { "helm.sh/hook": hook } }) };
  return {
    apiVersion: "batch/v1",
    kind: "Job",
    metadata,
    spec: { template: podTemplate(name, image, { restartPolicy: "Never" }) },
  };
}

const core = (kind, name, rest) => ({ apiVersion: "v1", kind, metadata: { name }, ...rest });
const secret = (name, stringData) => core("Secret", name, { stringData });
const volumeClaim = (name, spec) =>
  core("PersistentVolumeClaim", name, {
    spec: { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } }, ...spec },
  });
/** The API server refuses it, so a release fails at once, after the kinds that Helm applies before Services. */
const refused = core("Service", "refused", { spec: { ports: [{ port: 70000 }] } });
const ofKind = (kind, object) => ({ ...object, kind });

function annotated(object, annotations) {
  return { ...object, metadata: { ...object.metadata, annotations } };
}

/** As someone would prepare an object for Helm to take over. */
function handedTo(release, namespace, object) {
  const owner = { "meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": namespace };
  const labels = { "app.kubernetes.io/managed-by": "Helm" };
  return annotated({ ...object, metadata: { ...object.metadata, labels } }, owner);
}

/** Defines the kind Widget in a group. */
function crd(group, ...versions) {
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `widgets.${group}` },
    spec: {
      group,
      scope: "Namespaced",
      names: { kind: "Widget", plural: "widgets" },
      versions: ["v1", ...versions].map((name) => ({ name, served: true, storage: name === "v1", schema })),
    },
  };
}

const widget = (group, name, version = "v1") => ({
  apiVersion: `${group}/${version}`,
  kind: "Widget",
  metadata: { name },
});

/** Reaches the objects of a manifest, as kubectl would in a namespace. */
function objectsIn(api, namespace) {
  const CLUSTER_WIDE = /^(Cluster.*|CustomResourceDefinition|Namespace|Node|PersistentVolume)$/;
  const kindOf = ({ apiVersion, kind }) => defineKind(apiVersion, kind);
  const ref = ({ kind, metadata }) => ({
    name: metadata.name,
    namespace: CLUSTER_WIDE.test(kind) ? undefined : (metadata.namespace ?? namespace),
  });
  const isServed = ({ spec }, version) =>
    api.get({ apiVersion: `${spec.group}/${version}`, plural: "" }, {}).then(Boolean);
  return {
    isServed,
    get: (object) => api.get(kindOf(object), ref(object)),
    patch: (object, patch, subresource) => api.patch(kindOf(object), ref(object), patch, subresource),
    delete: (object) => api.delete(kindOf(object), ref(object)),
    async create(object) {
      const made = await api.create(kindOf(object), { ...object, metadata: { ...object.metadata, ...ref(object) } });
      if (object.kind === "CustomResourceDefinition") await eventually("it is served", () => isServed(object, "v1"));
      return made;
    },
  };
}

const STATUS_OF_IMAGE = {
  ready: { phase: "Running", conditions: [{ type: "Ready", status: "True" }] },
  done: { phase: "Succeeded" },
  missing: {
    containerStatuses: [
      {
        name: "main",
        image: "missing",
        imageID: "",
        ready: false,
        restartCount: 0,
        state: { waiting: { reason: "ErrImagePull", message: "no such image" } },
      },
    ],
  },
};

/** Stands in for kubelets. A pod with another image than those above stays as it is until `finish` names its app. */
async function runPods(api) {
  const pods = new Informer(api, Pods);
  const seen = new Set();
  const report = (pod, status) => api.patch(Pods, refOf(pod), { status }, "status");
  pods.subscribe((pod) => {
    const status = pod && STATUS_OF_IMAGE[pod.spec.containers[0].image];
    if (!status || seen.has(uidOf(pod))) return;
    seen.add(uidOf(pod));
    report(pod, status).catch(() => {});
  });
  await pods.start();
  const find = (app) => pods.all().find((pod) => pod.metadata.labels?.app === app && pod.status.phase === "Pending");
  const started = (app) => pods.until(() => find(app), AbortSignal.timeout(60_000));
  return { started, finish: async (app) => report(await started(app), STATUS_OF_IMAGE.done) };
}

/** Sets variables of this process, and returns the way back. */
function setEnvironment(variables) {
  const before = Object.keys(variables).map((name) => [name, process.env[name]]);
  Object.assign(process.env, variables);
  return () =>
    before.forEach(([name, value]) => (value === undefined ? delete process.env[name] : (process.env[name] = value)));
}

module.exports = {
  annotated,
  core,
  crd,
  handedTo,
  objectsIn,
  ofKind,
  refused,
  secret,
  volumeClaim,
  widget,
  configMap,
  deployment,
  HELM_VERSIONS,
  helmSandbox,
  job,
  Jobs,
  runPods,
  setEnvironment,
};
