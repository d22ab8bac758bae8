import type { MachineProvider } from "../contract.js";

export function createProvider(): MachineProvider {
  throw new Error("machine.azure is not available yet");
}
