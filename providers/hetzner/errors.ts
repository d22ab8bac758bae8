import { z } from "zod";
import { ProviderError } from "../builtIn.js";

/** The error of a refused request or of a failed action. */
export const fault = z.object({
  code: z.string(),
  message: z.string(),
  details: z
    .object({ fields: z.array(z.object({ name: z.string(), messages: z.array(z.string()).default([]) })) })
    .optional()
    .catch(undefined),
});

export type Fault = z.output<typeof fault>;

/** Our code for each of Hetzner's. Any other is `Refused`. */
const CODES: Record<string, string> = {
  resource_unavailable: "NoCapacity",
  placement_error: "NoCapacity",
  invalid_server_type: "NoCapacity",
  rate_limit_exceeded: "Throttled",
  resource_limit_exceeded: "QuotaExceeded",
  unauthorized: "AccessDenied",
  token_readonly: "AccessDenied",
  not_found: "NotFound",
  locked: "Locked",
  protected: "Protected",
  conflict: "Unavailable",
  timeout: "Unavailable",
  bad_gateway: "Unavailable",
  server_error: "Unavailable",
  unavailable: "Unavailable",
};

function codeOf({ code, message }: Fault): string {
  // A type may be retired while a run is under way.
  if (code === "invalid_input" && /unsupported location|server type.* deprecated/i.test(message)) return "NoCapacity";
  // Shared and dedicated cores have separate limits, and a smaller type may still fit.
  if (code === "resource_limit_exceeded" && /core limit/i.test(message)) return "NoCapacity";
  return CODES[code] ?? "Refused";
}

/** `action` completes "Cannot …". `hide` takes secrets out of Hetzner's own words. */
export function errorFor(action: string, fault: Fault, tokenSource: string, hide: (text: string) => string) {
  const code = codeOf(fault);
  const advice: Record<string, string> = {
    AccessDenied: `Check that ${tokenSource} is a token of the project, with read and write access.`,
    Protected: "Turn off the server's delete protection, and run again.",
    QuotaExceeded: "Ask Hetzner to raise the limit, or set rollout.maxSurge to 0 and rollout.maxUnavailable to 1.",
    Throttled: "Everything in the project shares one rate limit, including the cloud controller and the CSI driver.",
  };
  const fields = fault.details?.fields.map(({ name, messages }) => `; ${name}: ${messages.join(", ")}`) ?? [];
  const cause = hide(`${fault.message}${fields.join("")} (${fault.code})`);
  return new ProviderError(`Cannot ${action}: ${cause}. ${advice[code] ?? ""}`.trim(), code);
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof ProviderError && codes.includes(error.code);
}

/** For `catch`, where the absence of the thing asked for is an answer. */
export function unlessNotFound(error: unknown): undefined {
  if (hasCode(error, "NotFound")) return undefined;
  throw error;
}
