import type { MachineProvider } from "../contract.js";

export function createProvider(): MachineProvider {
  throw new Error("machine.aks is not available yet");
}
