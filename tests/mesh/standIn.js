// Stands in for Google: the CRD, and a controller that reports what a test tells it to.
const { Informer } = require("../../dist/kube/informer");
const { defineKind, nameOf, uidOf } = require("../../dist/kube/kinds");
const { Revisions } = require("../../dist/lifecycle/mesh/revision");
const { eventually } = require("../support/eventually");

const text = { type: "string" };
const object = (properties) => ({ type: "object", properties });
const DEFINITION = {
  metadata: { name: "controlplanerevisions.mesh.cloud.google.com" },
  spec: {
    group: "mesh.cloud.google.com",
    scope: "Namespaced",
    names: { kind: "ControlPlaneRevision", plural: "controlplanerevisions" },
    versions: [
      {
        name: "v1beta1",
        served: true,
        storage: true,
        subresources: { status: {} },
        schema: {
          openAPIV3Schema: object({
            spec: object({
              type: { ...text, enum: ["managed_service"] },
              channel: { ...text, enum: ["rapid", "regular", "stable"] },
            }),
            status: object({
              conditions: { type: "array", items: object({ type: text, status: text, reason: text, message: text }) },
            }),
          }),
        },
      },
    ],
  },
};

const CONDITIONS = {
  provisioned: [
    { type: "Reconciled", status: "True", reason: "Provisioned" },
    { type: "Stalled", status: "False", reason: "NotStalled" },
  ],
  stalled: [
    { type: "Reconciled", status: "False", reason: "NotProvisioned" },
    { type: "Stalled", status: "True", reason: "PreconditionFailed", message: "Workload Identity is off" },
  ],
};

/** Installs the CRD. Each new revision then gets the conditions that `outcome` names. */
async function startGoogle(api, outcome) {
  await api.create(defineKind("apiextensions.k8s.io/v1", "CustomResourceDefinition"), DEFINITION);
  const revisions = await eventually("the CRD is served", () => new Informer(api, Revisions).start());
  const seen = new Set();
  const google = {
    outcome,
    report: (name, result) =>
      api.patch(
        Revisions,
        { name, namespace: "istio-system" },
        { status: { conditions: CONDITIONS[result] } },
        "status",
      ),
  };
  const reconcile = (revision) => {
    if (!revision || seen.has(uidOf(revision))) return;
    seen.add(uidOf(revision));
    void google.report(nameOf(revision), google.outcome);
  };
  revisions.all().forEach(reconcile);
  revisions.subscribe(reconcile);
  return google;
}

module.exports = { startGoogle };
