import type { MachineProvider } from "../contract.js";

export function createProvider(): MachineProvider {
  throw new Error("machine.ssh is not available yet");
}
