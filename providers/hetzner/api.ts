import { z } from "zod";
import { systemClock, withDeadline } from "../../support/clock.js";
import { messageOf } from "../../support/log.js";
import { ProviderError } from "../builtIn.js";
import { scrub } from "../cloud/scrub.js";
import { pause } from "../cloud/waiting.js";
import type { MachineRequest } from "../contract.js";
import type { Access } from "./access.js";
import { errorFor, type Fault, fault, hasCode } from "./errors.js";

/** A project gets one request back each second, so a shorter pause would not help a throttled one. */
const RETRY_PAUSES_MS = [1000, 2000, 4000];
const TIMEOUT_MS = 25_000;
const PAGE_SIZE = "50";

/** One piece of work, which may take several requests. */
export interface Task {
  /** Completes "Cannot …" in an error. */
  action: string;
  signal: AbortSignal;
  /** What an error must not quote. */
  join?: MachineRequest["join"];
}

type Method = "GET" | "POST" | "PUT" | "DELETE";

const refusal = z.object({ error: fault });
const paged = z.object({
  meta: z.object({ pagination: z.object({ next_page: z.number().nullable(), total_entries: z.number().nullish() }) }),
});

/** The API of the token's project. */
export class HetznerApi {
  // A private field, so that printing this object shows no token.
  readonly #access: Access;

  constructor(access: Access) {
    this.#access = access;
  }

  /** Retries while the API is throttled or unavailable. A repeated create fails on its name, and so makes nothing. */
  async call<Data>(task: Task, method: Method, path: string, shape: z.ZodType<Data>, body?: object): Promise<Data> {
    for (let tries = 0; ; tries++) {
      try {
        return this.read(task, shape, await this.send(task, method, path, body));
      } catch (error) {
        const pauseMs = RETRY_PAUSES_MS[tries];
        if (pauseMs === undefined || !hasCode(error, "Throttled", "Unavailable")) throw error;
        await pause(pauseMs, task.signal);
      }
    }
  }

  /** Every page of a list, such as `servers` or `servers/1/actions`. */
  async list<Item>(task: Task, path: string, item: z.ZodType<Item>, query: [string, string][] = []): Promise<Item[]> {
    const items: Item[] = [];
    let before = 0;
    for (let page: number | null = 1; page !== null;) {
      const parameters: URLSearchParams = new URLSearchParams([...query, ["page", `${page}`], ["per_page", PAGE_SIZE]]);
      const body = await this.call(task, "GET", `${path}?${parameters.toString()}`, z.record(z.string(), z.unknown()));
      const { pagination } = this.read(task, paged, body).meta;
      const total: number = pagination.total_entries ?? before;
      // Pages are offsets, so a deletion moves an entry onto a page that has been read. The caller asks again.
      if (total < before) throw new ProviderError(`Cannot ${task.action}: the list keeps changing`, "Throttled");
      items.push(...this.read(task, z.array(item), body[path.replace(/.*\//, "")]));
      [page, before] = [pagination.next_page, total];
    }
    return items;
  }

  errorFor({ action, join }: Task, fault: Fault): ProviderError {
    const { token, tokenSource } = this.#access;
    return errorFor(action, fault, tokenSource, (text) => scrub(text, join, [token]));
  }

  private async send(task: Task, method: Method, path: string, body?: object): Promise<unknown> {
    const { endpoint, token } = this.#access;
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json", "user-agent": "muster" };
    const exchange = async (signal: AbortSignal) => {
      const options = { method, headers, signal, body: JSON.stringify(body), redirect: "manual" as const };
      const response = await fetch(`${endpoint}/${path}`, options);
      return { status: response.status, json: parseJson(await response.text()) };
    };
    const late = () => new Error("it did not answer in time");
    const scope = { clock: systemClock, signal: task.signal };
    const { status, json } = await withDeadline(scope, TIMEOUT_MS, late, exchange).catch((error: unknown) => {
      task.signal.throwIfAborted();
      const cause = error instanceof Error && error.cause ? error.cause : error;
      throw this.errorFor(task, { code: "unavailable", message: `${endpoint}: ${messageOf(cause)}` });
    });
    if (status < 300) return json;
    // A proxy's own 404 must not read as a server that is gone.
    const code = status === 429 ? "rate_limit_exceeded" : status >= 500 ? "unavailable" : "not_the_api";
    const bare = { code, message: `${endpoint} answered with HTTP ${status}` };
    throw this.errorFor(task, refusal.safeParse(json).data?.error ?? bare);
  }

  private read<Data>(task: Task, shape: z.ZodType<Data>, json: unknown): Data {
    const { success, data, error } = shape.safeParse(json);
    if (success) return data;
    const field = error.issues[0]?.path.join(".") || "its body";
    throw new ProviderError(
      `Cannot ${task.action}: the response is not as Hetzner documents it, in ${field}`,
      "Refused",
    );
  }
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
