export { EksNodePool } from "./eksNodePool.js";
export type { EksIngressArgs, EksNodePoolArgs } from "./inputs.js";
