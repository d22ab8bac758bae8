// What Google's Pulumi provider would answer to GcpNodePool.
const pulumi = require("@pulumi/pulumi");
const assert = require("node:assert/strict");
const { ORIGIN, PROJECT } = require("./fakeProject.js");

function call({ token, inputs }) {
  if (token.endsWith(":getClientConfig")) return { project: PROJECT, accessToken: pulumi.secret("ya29.declarative") };
  assert.equal(token, "gcp:compute/getSubnetwork:getSubnetwork");
  const { project, region = "us-central1", name } = inputs;
  return {
    project,
    region,
    selfLink: `${ORIGIN}/projects/${project}/regions/${region}/subnetworks/${name}`,
    network: `${ORIGIN}/projects/${project}/global/networks/vpc`,
    ipCidrRange: "10.164.0.0/20",
    secondaryIpRanges: [{ rangeName: "pods", ipCidrRange: "10.200.0.0/14" }],
  };
}

function resource(kind, _, { project, accountId, namePrefix }) {
  const template = `${ORIGIN}/projects/${project}/global/instanceTemplates/${namePrefix}1?uniqueId=42`;
  const states = {
    Account: { email: `${accountId}@${project}.iam.gserviceaccount.com` },
    InstanceTemplate: { selfLinkUnique: template },
  };
  return { state: states[kind] };
}

module.exports = { call, resource };
