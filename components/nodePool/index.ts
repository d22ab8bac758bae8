export { Machine } from "./machine.js";
export { NodePool } from "./nodePool.js";
export type { HealthHook, HookEvent, Hooks, MachineHook } from "../../lifecycle/model/hooks.js";
export type { MachineStatus } from "../../lifecycle/state/status.js";
