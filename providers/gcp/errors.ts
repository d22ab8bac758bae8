import type { compute_v1 } from "@googleapis/compute";
import { z } from "zod";
import { isRecord } from "../../inputs/parse.js";
import { ProviderError } from "../builtIn.js";

/** What went wrong, in a refused call or a failed operation, and nothing of the request. */
export interface Fault {
  /** The HTTP status. There is none when no answer came. */
  status?: number;
  reasons: string[];
  message: string;
  retryAfterMs?: number;
}

// A refused call gives its reason in camel case and an operation in capitals, so both are compared as bare letters.
const CODES: [code: string, reasons: RegExp][] = [
  ["NoCapacity", /^((zone)?resourcepoolexhausted|ipspaceexhausted)(withdetails)?$/],
  ["Throttled", /^((user)?ratelimitexceeded|resourceoperationrateexceeded)$/],
  ["QuotaExceeded", /^quotaexceeded$/],
  ["AccessDenied", /^(permissionserror|autherror|forbidden|accessnotconfigured|insufficientpermissions)$/],
  ["AlreadyExists", /^(resource)?alreadyexists$/],
  ["NotFound", /^(resource)?notfound$/],
  ["Conflict", /^conditionnotmet$/],
  ["NotReady", /^resourcenotready$/],
];

const ADVICE: Record<string, string> = {
  QuotaExceeded: "Raise the quota, or set rollout.maxSurge to 0 and rollout.maxUnavailable to 1.",
  AccessDenied: "Check the credentials, their roles, and that the project has the Compute Engine API enabled.",
};

function codeOf({ status, reasons, message }: Fault): string {
  // Zones differ in the machine types they offer, and the next placement may have this one.
  if (/machine type .* does not exist in zone/i.test(message)) return "NoCapacity";
  // So may one of another family or market, which has a quota of its own. CPUS and CPUS_ALL_REGIONS cover them all.
  if (/Quota '(\w+_CPUS|PREEMPTIBLE_\w+|CPUS_PER_VM_FAMILY)' exceeded/.test(message)) return "NoCapacity";
  const bare = reasons.map((reason) => reason.replaceAll("_", "").toLowerCase());
  const code = CODES.find(([, pattern]) => bare.some((reason) => pattern.test(reason)))?.[0];
  // A missing project says nothing of whether a machine is gone.
  if (code === "NotFound" && /'projects\/[^/']+'/.test(message)) return "Refused";
  if (code) return code;
  if (status === 429) return "Throttled";
  if (status === 401 || status === 403) return "AccessDenied";
  if (reasons.includes("credentials")) return "AccessDenied";
  return status === undefined || status === 408 || status >= 500 ? "Unavailable" : "Refused";
}

/** `action` completes "Cannot …". `hide` takes secrets out of the cloud's own words. */
export function errorFor(action: string, fault: Fault, hide: (text: string) => string): ProviderError {
  const code = codeOf(fault);
  const label = fault.reasons.join(", ") || (fault.status && `HTTP ${fault.status}`);
  const cause = hide(`${fault.message.trim().replace(/\.$/, "")}${label ? ` (${label})` : ""}`);
  return new ProviderError(`Cannot ${action}: ${cause}. ${ADVICE[code] ?? ""}`.trim(), code, fault.retryAfterMs);
}

const errorBody = z.object({
  error: z.object({
    message: z.string(),
    errors: z.array(z.object({ reason: z.string().optional() })).default([]),
  }),
});

/** Reads an error of the SDK, which also holds the request with its user data and must go no further. */
export function faultOfCall(error: unknown): Fault {
  const { response, config, message } = isRecord(error) ? error : { message: error };
  if (error instanceof SyntaxError) return { reasons: ["credentials"], message: "the credentials file is not JSON" };
  // What fails before there is a request is the search for credentials, or signing with them.
  if (!isRecord(response)) return { reasons: config ? [] : ["credentials"], message: String(message) };
  // OAuth's token servers answer with a bare code, such as invalid_grant.
  if (isRecord(response.data) && typeof response.data.error === "string" && response.status === 400) {
    return { reasons: ["credentials"], message: String(message) };
  }
  const body = errorBody.safeParse(response.data).data?.error;
  // The SDK's own class of headers, which is not the global one.
  const retryAfter = Number((response.headers as Partial<Headers> | undefined)?.get?.("retry-after"));
  return {
    status: Number(response.status),
    reasons: [...new Set(body?.errors.flatMap(({ reason }) => reason ?? []))],
    message: body?.message ?? String(message),
    retryAfterMs: retryAfter > 0 ? retryAfter * 1000 : undefined,
  };
}

/** An operation that is done may still have failed. */
export function faultOfOperation(operation: compute_v1.Schema$Operation): Fault | undefined {
  const errors = operation.error?.errors ?? [];
  if (errors.length === 0 && (operation.httpErrorStatusCode ?? 0) < 400) return undefined;
  return {
    status: operation.httpErrorStatusCode ?? 400,
    reasons: [...new Set(errors.flatMap(({ code }) => code ?? []))],
    message: errors.map(({ message }) => message).join(" ") || operation.httpErrorMessage || "the operation failed",
  };
}

export function hasCode(error: unknown, code: string): boolean {
  return error instanceof ProviderError && error.code === code;
}

/** For `catch`, where the absence of the thing asked for is an answer. */
export function unlessNotFound(error: unknown): undefined {
  if (hasCode(error, "NotFound")) return undefined;
  throw error;
}
