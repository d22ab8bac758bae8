import type { ComputeManagementClientOptionalParams, ComputeManagementContext } from "@azure/arm-compute/api";
import type { TokenCredential } from "@azure/identity";
import { isRecord } from "../../inputs/parse.js";
import { lazily } from "../../support/concurrency.js";
import { messageOf } from "../../support/log.js";
import { ProviderError } from "../builtIn.js";
import { scrub } from "../cloud/scrub.js";
import { type Pace, pollUntil } from "../cloud/waiting.js";
import type { MachineRequest } from "../contract.js";
import type { Account } from "./account.js";
import { classify, type Fault, faultIn, faultInResponse, saysAbsent } from "./faults.js";
import { secretsOf, signIn } from "./signIn.js";

/** Azure allows 36 reads of a machine at once and 12 a minute after that. The fast polls at the start use 9. */
export const PACE: Pace = { firstMs: 250, longestMs: 6000 };
const REQUEST_TIMEOUT_MS = 60_000;

/** What the clients of both SDKs have in common. */
export type Client = ComputeManagementContext;
export type Connect = (
  credential: TokenCredential,
  subscriptionId: string,
  options: ComputeManagementClientOptionalParams,
) => Promise<Client>;

export interface Call {
  /** Completes "Azure could not …". */
  action: string;
  signal: AbortSignal;
  /** What an error must not quote. */
  join?: MachineRequest["join"];
}

/** The address at which a long-running operation reports, unless Azure finished at once. */
export type Operation = string | undefined;

export function operationIn(headers: Record<string, string> | undefined): Operation {
  return headers?.["azure-asyncoperation"] ?? headers?.location;
}

/** Holds no request and no `cause`, so it is safe to print. */
export class AzureError extends ProviderError {
  readonly status?: number;
  readonly absent: boolean;

  constructor(fault: Fault, { action, join }: Call, account: Account) {
    const { code, advice } = classify(fault);
    const label = fault.codes.join(", ") || (fault.status ? `HTTP ${fault.status}` : "no code");
    const said = scrub(`(${label}): ${fault.message}`, join, secretsOf(account));
    super(`Azure could not ${action} ${said}${advice ? ` ${advice}` : ""}`, code, fault.retryAfterMs);
    this.status = fault.status;
    this.absent = saysAbsent(fault);
  }
}

/** For `.catch`: turns "there is no such thing" into nothing. */
export function ignoreAbsent(error: unknown): undefined {
  if (error instanceof AzureError && error.absent) return undefined;
  throw error;
}

class Refusal extends Error {
  constructor(readonly fault: Fault) {
    super(fault.message);
  }
}

/** Azure Resource Manager, through an SDK that is loaded on first use. */
export class ResourceManager {
  private readonly client = lazily(() => this.open());

  constructor(
    private readonly account: Account,
    private readonly connect: Connect,
  ) {}

  /** Runs SDK calls. Any answer but a success becomes an `AzureError`. */
  async call<T>(call: Call, work: (client: Client) => Promise<T>): Promise<T> {
    call.signal.throwIfAborted();
    const client = await this.client();
    try {
      return await work(client);
    } catch (error) {
      call.signal.throwIfAborted();
      if (error instanceof ProviderError) throw error;
      if (error instanceof Refusal) throw this.error(error.fault, call);
      const message = `${this.account.endpoint} gave no valid response. ${messageOf(error)}`;
      throw this.error({ codes: ["Unreachable"], message }, call);
    }
  }

  error(fault: Fault, call: Call): AzureError {
    return new AzureError(fault, call, this.account);
  }

  /**
   * Resolves once an operation has ended, with its fault if it failed. The SDK's own poller drops the fault's code. One
   * that Azure has forgotten, or that we may not read, counts as ended: callers watch the machine afterwards.
   */
  async outcomeOf(operation: Operation, call: Call): Promise<Fault | undefined> {
    if (!operation) return undefined;
    const look = async () => {
      const response = await this.call(call, async (client) =>
        client.pathUnchecked(operation).get({ abortSignal: call.signal }),
      ).catch((error: unknown) => {
        if (!(error instanceof AzureError && (error.status === 404 || error.status === 403))) throw error;
      });
      const body: Record<string, unknown> = isRecord(response?.body) ? response.body : {};
      const status = typeof body.status === "string" ? body.status.toLowerCase() : undefined;
      if (status === "failed" || status === "canceled") return { fault: faultIn(body.error) };
      return (status ? status === "succeeded" : response?.status !== "202") ? {} : undefined;
    };
    return (await pollUntil<{ fault?: Fault }>(look, PACE, call.signal)).fault;
  }

  /** Resolves once an operation has succeeded. */
  async finish(operation: Operation, call: Call): Promise<void> {
    const fault = await this.outcomeOf(operation, call);
    if (fault) throw this.error(fault, call);
  }

  private async open(): Promise<Client> {
    const { endpoint, subscriptionId, scope, caCertificate } = this.account;
    const client = await this.connect(await signIn(this.account), subscriptionId, {
      endpoint,
      credentials: { scopes: [scope] },
      userAgentOptions: { userAgentPrefix: "pulumi-muster" },
      ...(caCertificate && { tlsOptions: { ca: caCertificate } }),
    });
    // Outside the SDK's retries, so it sees only the last answer.
    client.pipeline.addPolicy(
      {
        name: "muster",
        async sendRequest(request, next) {
          // Links to pages and operations are absolute. The token goes to the endpoint, whatever host they name.
          const { pathname, search } = new URL(request.url);
          request.url = `${new URL(endpoint).origin}${pathname}${search}`;
          request.timeout = REQUEST_TIMEOUT_MS;
          const response = await next(request);
          if (response.status < 300) return response;
          const body = parseJson(response.bodyAsText);
          throw new Refusal(faultInResponse(response.status, body, response.headers.get("retry-after")));
        },
      },
      { phase: "Serialize" },
    );
    return client;
  }
}

function parseJson(text: string | null | undefined): unknown {
  try {
    return JSON.parse(text ?? "");
  } catch {
    return undefined;
  }
}
