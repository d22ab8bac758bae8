import { isRecord } from "../../inputs/parse.js";

/** What Azure said went wrong, from a response, a failed operation or a failed machine. */
export interface Fault {
  /** Outermost first: AKS and failed operations wrap the real cause. */
  codes: string[];
  message: string;
  status?: number;
  retryAfterMs?: number;
}

interface FaultClass {
  code: string;
  matches(fault: Fault): boolean;
  advice?: string;
}

const hasCode = ({ codes }: Fault, ...wanted: string[]) =>
  codes.some((code) => wanted.some((other) => other.toLowerCase() === code.toLowerCase()));

/** The first match wins. */
const CLASSES: FaultClass[] = [
  { code: "Throttled", matches: (fault) => fault.status === 429 || hasCode(fault, "TooManyRequests") },
  {
    code: "NoCapacity",
    matches: (fault) =>
      hasCode(
        fault,
        "AllocationFailed",
        "ZonalAllocationFailed",
        "OverconstrainedAllocationRequest",
        "OverconstrainedZonalAllocationRequest",
        "SkuNotAvailable",
        "SpotPriceGreaterThanProvidedMaxPrice",
        "VMSizeNotSupported",
        "AvailabilityZoneNotSupported",
      ) ||
      (hasCode(fault, "BadRequest") &&
        /is not supported for subscription|is not allowed in your subscription/.test(fault.message)),
  },
  // Each family of sizes has a quota of its own, and so has spot.
  {
    code: "NoCapacity",
    matches: (fault) =>
      hasCode(fault, "QuotaExceeded", "OperationNotAllowed") && /Family Cores|LowPriorityCores/i.test(fault.message),
    advice: "Raise the quota, or list sizes of another family.",
  },
  {
    code: "QuotaExceeded",
    matches: (fault) =>
      hasCode(fault, "QuotaExceeded") ||
      (hasCode(fault, "OperationNotAllowed") && /Total Regional Cores/i.test(fault.message)),
    advice: "Raise the quota, or lower rollout.maxSurge.",
  },
  {
    code: "SubnetFull",
    matches: (fault) => hasCode(fault, "SubnetIsFull", "InsufficientSubnetSize"),
    advice: "The subnet needs room for the pool's size plus rollout.maxSurge.",
  },
  {
    code: "BadImage",
    matches: (fault) => hasCode(fault, "PlatformImageNotFound", "GalleryImageNotFound"),
    advice: "Check that the image exists in this region.",
  },
  {
    code: "Unauthorized",
    matches: (fault) => (fault.status === 401 || fault.status === 403) && !hasCode(fault, "RequestDisallowedByPolicy"),
    advice: "Check who is signed in, and their role assignments.",
  },
  // The resource is busy, which is temporary, like a rate limit.
  {
    code: "Throttled",
    matches: (fault) =>
      fault.status !== undefined &&
      (hasCode(fault, "AnotherOperationInProgress", "RetryableError") ||
        (fault.status === 409 && /in[ -]progress/i.test(fault.message))),
  },
];

/** The code that tells the pool what to do, and advice for the user if there is any. */
export function classify(fault: Fault): { code: string; advice?: string } {
  const { code = fault.codes[0] ?? "AzureError", advice } = CLASSES.find((known) => known.matches(fault)) ?? {};
  return { code, advice };
}

/** Reads Resource Manager's error format: a code and a message, with more of the same under `details`. */
export function faultIn(error: unknown): Fault {
  const levels = flatten(error);
  const texts = (key: string) => [...new Set(levels.map((level) => level[key]).filter(isText))];
  return { codes: texts("code"), message: texts("message").join(" ") || "Azure gave no reason." };
}

export function faultInResponse(status: number, body: unknown, retryAfter?: string): Fault {
  const fault = faultIn(isRecord(body) ? (body.error ?? body) : undefined);
  const ms = /^\d+$/.test(retryAfter ?? "") ? Number(retryAfter) * 1000 : Date.parse(retryAfter ?? "") - Date.now();
  return { ...fault, status, ...(ms >= 0 && { retryAfterMs: ms }) };
}

/** Whether Azure says that the thing asked for is not there. A proxy's 404, or an unknown subscription, does not. */
export function saysAbsent(fault: Fault): boolean {
  return (
    fault.status === 404 &&
    hasCode(fault, "ResourceNotFound", "ResourceGroupNotFound", "ParentResourceNotFound", "NotFound")
  );
}

function flatten(error: unknown): Record<string, unknown>[] {
  if (!isRecord(error)) return [];
  return [error, ...(Array.isArray(error.details) ? error.details.flatMap(flatten) : [])];
}

function isText(value: unknown): value is string {
  return typeof value === "string" && value !== "";
}
