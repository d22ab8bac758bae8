// The Node that a machine's user data would register, without a host to boot it on.
const { execFileSync } = require("node:child_process");
const { quote } = require("../../dist/lifecycle/join/shell");

/** Runs the join's provider-id step in a real shell, with a cloud-init that knows `metaData`. */
function providerIdIn(userData, metaData = {}) {
  const step = /^begin provider-id\n(.*?)\n\n/ms.exec(userData)?.[1] ?? "";
  const answer = (key) => `echo ${quote(metaData[key] ?? "null")}`;
  const script = `set -eu
put() { cat; }
query() { case $2 in v1.instance_id) ${answer("instance-id")} ;; v1.availability_zone) ${answer("availability-zone")} ;; esac; }
${step.replaceAll("cloud-init query", "query query")}`;
  return /--provider-id=(.*)/.exec(execFileSync("sh", { input: script, encoding: "utf8", stdio: "pipe" }))?.[1];
}

function nodeOf({ name, userData, metaData }) {
  const [labelList] = /[\w./=,-]*muster\/machine=[\w./=,-]*/.exec(userData);
  const pairs = labelList.replace("--node-labels=", "").split(",");
  // nodeadm finds the provider id by itself.
  const providerID = userData.includes("kind: NodeConfig")
    ? `aws:///${metaData["availability-zone"]}/${metaData["instance-id"]}`
    : providerIdIn(userData, metaData);
  return { metadata: { name, labels: Object.fromEntries(pairs.map((pair) => pair.split("="))) }, spec: { providerID } };
}

module.exports = { nodeOf, providerIdIn };
