import type { MachineProvider } from "../contract.js";

export function createProvider(): MachineProvider {
  throw new Error("machine.gcp is not available yet");
}
