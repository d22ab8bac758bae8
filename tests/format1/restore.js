// Puts what the first release wrote into a new cluster, cloud and backend. Only their addresses are changed.
const { createCipheriv, createDecipheriv } = require("node:crypto");
const { gunzipSync, gzipSync } = require("node:zlib");
const { defineKind } = require("../../dist/kube/kinds");
const snapshot = require("./snapshot.json");

const RECORD_KEY = "record.json.gz";

/** Format 1's sealed settings: AES-256-GCM, as 12 bytes of IV, 16 of tag, and the text. */
function reseal(text, key, change) {
  const bytes = Buffer.from(text, "base64");
  const iv = bytes.subarray(0, 12);
  const decipher = createDecipheriv("aes-256-gcm", key, iv).setAuthTag(bytes.subarray(12, 28));
  const plain = Buffer.concat([decipher.update(bytes.subarray(28)), decipher.final()]).toString();
  const cipher = createCipheriv("aes-256-gcm", key, iv);
  const body = Buffer.concat([cipher.update(change(plain)), cipher.final()]);
  return Buffer.concat([iv, cipher.getAuthTag(), body]).toString("base64");
}

async function restore({ api, fake, stack, place }) {
  const now = { ...place, clusterUid: await api.clusterUid() };
  const moved = (text) =>
    Object.entries(snapshot.recordedOn).reduce((result, [key, was]) => result.replaceAll(was, now[key]), text);
  const { state, instances, ...objects } = JSON.parse(moved(JSON.stringify({ ...snapshot, recordedOn: undefined })));

  for (const { metadata, binaryData } of objects.ConfigMap) {
    const { outputs } = state.deployment.resources.find((it) => it.outputs?.owner === metadata.labels["muster/pool"]);
    const key = Buffer.from(JSON.parse(outputs.vault.plaintext).key, "base64");
    const record = JSON.parse(gunzipSync(Buffer.from(binaryData[RECORD_KEY], "base64")));
    for (const [id, text] of Object.entries(record.sealed)) record.sealed[id] = reseal(text, key, moved);
    binaryData[RECORD_KEY] = gzipSync(JSON.stringify(record)).toString("base64");
  }
  for (const [kind, all] of Object.entries(objects)) {
    const apiVersion = kind === "Lease" ? "coordination.k8s.io/v1" : "v1";
    for (const object of all) await api.create(defineKind(apiVersion, kind), object);
  }
  // The fake hands out ids in order, and new instances must not get those of the restored ones.
  while (BigInt(fake.project.newId()) < BigInt(instances.at(-1).id));
  fake.project.instances.push(...instances);
  await stack.importStack(state);
}

module.exports = { restore, snapshot };
