// A program for each preset, and the pool inputs that it comes to under Pulumi's mocks.
const fs = require("node:fs");
const path = require("node:path");
const { EksNodePool } = require("pulumi-muster/aws");
const { AzureNodePool } = require("pulumi-muster/azure");
const { GcpNodePool } = require("pulumi-muster/gcp");
const { IMAGES } = require("../aws/fakeEc2");
const awsMocks = require("../aws/presetMocks");
const { SSH_KEY, SUBNET_ID } = require("../azure/fakeCompute");
const { GROUP } = require("../azure/fakeResourceManager");
const azureMocks = require("../azure/presetMocks");
const gcpMocks = require("../gcp/presetMocks");
const { declareUnderMocks } = require("./mocks");

const AUTHORITY = fs.readFileSync(path.join(__dirname, "authority.pem"), "base64");
const prefixed = (settings = {}) =>
  Object.fromEntries(Object.entries(settings).map(([key, value]) => [`muster:${key}`, value]));

/** `declare(program, settings)` takes the project's configuration. */
const PRESETS = {
  aws: {
    Component: EksNodePool,
    args: { clusterName: "production", version: "1.34", instanceTypes: ["m5.large"], subnetIds: ["subnet-00000001"] },
    declare: (program, settings) =>
      awsMocks.declare(program, {
        config: prefixed(settings),
        image: IMAGES.first,
        cluster: { certificateAuthorities: [{ data: AUTHORITY }] },
      }),
  },
  gcp: {
    Component: GcpNodePool,
    args: { version: "1.34.3", subnetwork: "regions/europe-west4/subnetworks/nodes", machineTypes: ["e2-medium"] },
    declare: (program, settings) => declareUnderMocks(program, { ...gcpMocks, config: prefixed(settings) }),
  },
  azure: {
    Component: AzureNodePool,
    args: {
      version: "1.34.3",
      resourceGroup: GROUP,
      subnetId: SUBNET_ID,
      sshPublicKey: SSH_KEY,
      sizes: ["Standard_D4s_v5"],
    },
    declare: azureMocks.declare,
  },
};

function declarePreset(cloud, changes) {
  const { Component, args, declare } = PRESETS[cloud];
  return declare(() => new Component("workers", { size: 0, ...args, ...changes }));
}

module.exports = { PRESETS, declarePreset };
