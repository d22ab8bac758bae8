export { Machine } from "./machine.js";
export { NodePool } from "./nodePool.js";
export type { HealthHook, HookEvent, Hooks, MachineHook } from "../../lifecycle/pool/hooks.js";
export type { MachineStatus } from "../../lifecycle/pool/status.js";
