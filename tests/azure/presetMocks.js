// What Azure's Pulumi provider would answer to AzureNodePool.
const { declareUnderMocks } = require("../clouds/mocks");
const { GROUP_ID } = require("./fakeResourceManager");

const IDENTITY_ID = `${GROUP_ID}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/workers`;
const SECURITY_GROUP_ID = `${GROUP_ID}/providers/Microsoft.Network/networkSecurityGroups/workers`;
const ANSWERS = {
  UserAssignedIdentity: { id: IDENTITY_ID, state: { principalId: "principal", location: "northeurope" } },
  NetworkSecurityGroup: { id: SECURITY_GROUP_ID },
};

function declare(program, settings = {}) {
  const config = Object.fromEntries(Object.entries(settings).map(([key, value]) => [`muster:${key}`, value]));
  return declareUnderMocks(program, { resource: (kind) => ANSWERS[kind], slow: /RoleAssignment/, config });
}

module.exports = { IDENTITY_ID, SECURITY_GROUP_ID, declare };
