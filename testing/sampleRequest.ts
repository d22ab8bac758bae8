import { randomBytes } from "node:crypto";
import type { MachineRequest } from "../providers/contract.js";

export function randomHex(length: number): string {
  return randomBytes(length).toString("hex").slice(0, length);
}

/** A request such as a pool makes, with a new name, owner, attempt and token. Its user data joins nothing. */
export function sampleRequest(overrides: Partial<MachineRequest> = {}): MachineRequest {
  const token = `${randomHex(6)}.${randomHex(16)}`;
  return {
    name: `sample-${randomHex(5)}`,
    owner: randomHex(16),
    revision: randomHex(10),
    version: "1.34.3",
    attempt: randomHex(12),
    join: {
      server: "https://127.0.0.1:1",
      caCertificate: "",
      token,
      userData: `#!/bin/sh\n# A real pool would join with ${token}\n`,
      script: "true\n",
      labels: {},
      taints: [],
    },
    ...overrides,
  };
}
