export { GcpNodePool, type GcpNodePoolArgs } from "./gcpNodePool.js";
