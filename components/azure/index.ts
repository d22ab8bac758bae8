export { AzureNodePool, type AzureNodePoolArgs } from "./azureNodePool.js";
export type { InboundRule, RoleGrant } from "./inputs.js";
