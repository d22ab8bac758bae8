import type { V1Status } from "@kubernetes/client-node";
import type { Kind, KubeObject } from "./kinds.js";

export interface KubeRequest {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** Absent for `/version`. */
  kind?: Kind;
  namespace?: string;
  name?: string;
  subresource?: string;
  query?: Record<string, string | undefined>;
  /** For PATCH, a JSON merge patch. */
  body?: unknown;
}

export interface WatchEvent<T extends KubeObject = KubeObject> {
  type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  object: T;
}

/** One attempt at a request, with no retries. After a 401, the next one logs in again. A simulated cluster stands in here. */
export interface Transport {
  /** `onDate` gets the server's time, if the answer has it. */
  request(request: KubeRequest, signal: AbortSignal, onDate?: (date: number) => void): Promise<unknown>;
  /** Resolves when the server ends the stream. */
  watch(request: KubeRequest, onEvent: (event: WatchEvent) => void, signal: AbortSignal): Promise<void>;
  close(): void;
}

/** The API server's refusal, or with status 0, a failure to reach it. */
export class KubeError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly details: V1Status["details"] = {},
  ) {
    super(message);
  }

  /** The message of one of the causes that the server gave. */
  causeOf(reason: string): string | undefined {
    const cause = this.details?.causes?.find((entry) => entry.reason === reason);
    return cause && (cause.message ?? this.message);
  }
}

/** A proxy's failure to reach the API server. */
export class BadGateway extends KubeError {
  constructor(message: string) {
    super(502, message);
  }
}

/** No credential could be obtained, or the server rejected a new one. Trying again will not help. */
export class LoginError extends KubeError {
  constructor(reason: string) {
    super(401, `login failed: ${reason}`);
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is KubeError {
  return error instanceof KubeError && statuses.includes(error.status);
}

/** For `.catch()`: turns the given answers into `undefined`. */
export function ignoring(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasStatus(error, ...statuses)) throw error;
    return undefined;
  };
}

export function isTransient(error: unknown): error is KubeError {
  return hasStatus(error, 0, 429, 500, 502, 503, 504);
}

const NETWORK_CODES = /^(ECONN[A-Z]+|E(HOST|NET)(UNREACH|DOWN)|EADDRNOTAVAIL|EPIPE|ETIMEDOUT|ENOTFOUND|EAI_AGAIN)$/;

/** Whether a socket's error comes from the network, and not from TLS. */
export function isNetworkCode(error: unknown): boolean {
  return error instanceof Error && "code" in error && NETWORK_CODES.test(String(error.code));
}

/** Whether the API server could not be reached at all, as opposed to a failed login, a bad certificate or a refusal. */
export function isNetworkFailure(error: unknown): boolean {
  if (error instanceof KubeError) return error.status === 0;
  return error instanceof Error && isNetworkFailure(error.cause);
}
