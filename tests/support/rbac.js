// The identity that the documented RBAC describes.
const fs = require("node:fs");
const path = require("node:path");
const yaml = require("yaml");
const { defineKind, Secrets } = require("../../dist/kube/kinds");
const { eventually } = require("./eventually");

const DOCS = path.resolve(__dirname, "../../docs");

/** Applies manifests, by their names under docs/ or their whole paths. */
async function grant({ api }, ...files) {
  for (const file of files) {
    for (const document of yaml.parseAllDocuments(fs.readFileSync(path.resolve(DOCS, file), "utf8"))) {
      const object = document.toJS();
      await api.create(defineKind(object.apiVersion, object.kind), object);
    }
  }
}

/** Applies the manifests, and resolves to a kubeconfig for their service account. */
async function kubeconfigUnder(cluster, ...files) {
  const { api, kubeconfig } = cluster;
  await grant(cluster, ...files);
  const annotations = { "kubernetes.io/service-account.name": "muster" };
  const metadata = { name: "muster", namespace: "kube-system", annotations };
  await api.create(Secrets, { metadata, type: "kubernetes.io/service-account-token" });
  const token = await eventually("the account has a token", async () => (await api.get(Secrets, metadata)).data?.token);
  const config = yaml.parse(kubeconfig);
  config.users[0].user = { token: atob(token) };
  return yaml.stringify(config);
}

module.exports = { grant, kubeconfigUnder };
