import type { MachineProvider } from "../contract.js";

export function createProvider(): MachineProvider {
  throw new Error("machine.local is not available yet");
}
