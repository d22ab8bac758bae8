import type { compute_v1, MethodOptions } from "@googleapis/compute";
import { untilAborted } from "../../support/clock.js";
import { lazily } from "../../support/concurrency.js";
import { scrub } from "../cloud/scrub.js";
import { type Pace, pause } from "../cloud/waiting.js";
import type { MachineRequest } from "../contract.js";
import { type Credentials, signerFor } from "./credentials.js";
import { errorFor, type Fault, faultOfCall } from "./errors.js";

export const PACE: Pace = { firstMs: 100, longestMs: 5000 };
const RETRY_PAUSES_MS = [100, 400, 1500];
// Waiting for an operation may take two minutes.
const TIMEOUT_MS = 150_000;

/** One piece of work, which may take several calls. */
export interface Task {
  /** Completes "Cannot …" in an error. */
  action: string;
  signal: AbortSignal;
  /** What an error must not quote. */
  join?: MachineRequest["join"];
}

type Send<Data> = (compute: compute_v1.Compute, options: MethodOptions) => Promise<{ data: Data }>;

/** The Compute Engine API of one project. No error of the SDK gets past it. */
export class ComputeApi {
  private readonly compute: () => Promise<compute_v1.Compute>;

  constructor(
    readonly project: string,
    private readonly credentials: Credentials,
    endpoint?: string,
  ) {
    this.compute = lazily(async () => {
      const sdk = await import("../sdks/gcp.js");
      return sdk.compute({ version: "v1", rootUrl: endpoint, auth: signerFor(sdk.auth, credentials, project) });
    });
  }

  /** Sends a request, and retries if the service is unavailable. Every write must carry a `requestId`. */
  async call<Data>(task: Task, send: Send<Data>): Promise<Data> {
    const { signal } = task;
    const compute = await this.compute();
    for (let tries = 0; ; tries++) {
      signal.throwIfAborted();
      try {
        // The SDK's own retries leave out POST, and neither they nor its requests for a token can be aborted.
        const { data } = await untilAborted(send(compute, { signal, timeout: TIMEOUT_MS, retry: false }), signal);
        // A proxy's page would otherwise read as a list with no machine in it.
        if (typeof data === "object" && data !== null) return data;
      } catch (cause) {
        signal.throwIfAborted();
        const error = this.errorFor(task, faultOfCall(cause));
        const pauseMs = RETRY_PAUSES_MS[tries];
        if (error.code !== "Unavailable" || pauseMs === undefined) throw error;
        await pause(pauseMs, signal);
        continue;
      }
      throw this.errorFor(task, {
        reasons: [],
        message: "the response is not JSON, so it did not come from Compute Engine",
      });
    }
  }

  /** Every page of a list. A page may be empty and still have a successor. */
  async pages<Page extends { nextPageToken?: string | null }>(
    task: Task,
    sendFrom: (pageToken: string | undefined) => Send<Page>,
  ): Promise<Page[]> {
    const pages: Page[] = [];
    let pageToken: string | undefined;
    do {
      const page = await this.call(task, sendFrom(pageToken));
      pages.push(page);
      pageToken = page.nextPageToken ?? undefined;
    } while (pageToken);
    return pages;
  }

  errorFor({ action, join }: Task, fault: Fault) {
    return errorFor(action, fault, (text) => scrub(text, join, [this.credentials.accessToken]));
  }
}
