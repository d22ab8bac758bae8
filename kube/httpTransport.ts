import type { V1Status } from "@kubernetes/client-node";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { untilAborted } from "../support/clock.js";
import { messageOf } from "../support/log.js";
import { forwardingOptions } from "./connection.js";
import { credentialsOf } from "./credentials.js";
import type { Kubeconfig } from "./kubeconfig.js";
import {
  BadGateway,
  isNetworkCode,
  KubeError,
  type KubeRequest,
  type Transport,
  type WatchEvent,
} from "./transport.js";
import { ProxyError } from "./tunnel.js";

const CONNECT_TIMEOUT_MS = 10_000;
const SILENCE_MS = 30_000;
// The server sends a bookmark each minute, so a watch that is quiet for longer has lost its connection.
const WATCH_SILENCE_MS = 90_000;
const CERTIFICATE_REFUSED = /alert (bad certificate|unknown ca|certificate (required|expired|revoked|unknown))/;

export function httpTransport(kubeconfig: Kubeconfig): Transport {
  const credentials = credentialsOf(kubeconfig);
  const server = `the API server at ${new URL(kubeconfig.server).host}`;

  async function send(request: KubeRequest, silenceMs: number, signal: AbortSignal): Promise<http.IncomingMessage> {
    const { agent, proxy, onUnauthorized, headers: identity } = await credentials.requestOptions(signal);
    const url = new URL(kubeconfig.server + pathOf(request));
    const forwarding = forwardingOptions(url, proxy);
    // As a string, the body would pass its encoding on to the headers.
    const body = request.body === undefined ? undefined : Buffer.from(JSON.stringify(request.body));
    const headers = {
      ...identity,
      ...forwarding.headers,
      Accept: "application/json, */*",
      "User-Agent": "muster",
      ...(body && {
        "Content-Type": request.method === "PATCH" ? "application/merge-patch+json" : "application/json",
        "Content-Length": body.length,
      }),
    };
    const answered = new Promise<http.IncomingMessage>((resolve, reject) => {
      const outgoing = (url.protocol === "http:" ? http : https).request(
        url,
        { ...forwarding, agent, method: request.method, headers, signal, timeout: CONNECT_TIMEOUT_MS },
        resolve,
      );
      outgoing.setTimeout(silenceMs, () =>
        outgoing.destroy(Object.assign(new Error("the request timed out"), { code: "ETIMEDOUT" })),
      );
      outgoing.on("error", reject).end(body);
    });
    const unauthorized = (reason: string) => {
      onUnauthorized();
      return new KubeError(401, `${server} refused ${credentials.description}: ${reason}`);
    };
    // A request that still waits for its tunnel ignores the signal.
    const response = await untilAborted(answered, signal).catch((error: unknown) => {
      const alert = CERTIFICATE_REFUSED.exec(messageOf(error))?.[1];
      throw alert ? unauthorized(`TLS alert "${alert}"`) : error;
    });
    const status = response.statusCode ?? 0;
    if (status < 300) return response;
    const refusal = refusalOf(status, await text(response), Number(response.headers["retry-after"]));
    throw status === 401 ? unauthorized(refusal.message) : refusal;
  }

  function failure(error: unknown, signal: AbortSignal): unknown {
    if (signal.aborted) return signal.reason;
    if (error instanceof KubeError) return error;
    const message = messageOf(error).trim();
    const isProxy = error instanceof ProxyError;
    if (!(isProxy ? error.transient : isNetworkCode(error))) return new Error(`cannot use ${server}: ${message}`);
    const reason = `cannot reach ${server}: ${message}`;
    return isProxy ? new BadGateway(reason) : new KubeError(0, reason);
  }

  return {
    async request(request, signal, onDate) {
      try {
        const response = await send(request, SILENCE_MS, signal);
        const date = Date.parse(response.headers.date ?? "");
        if (date) onDate?.(date);
        const body = await text(response);
        return request.subresource === "log" ? body : (JSON.parse(body) as unknown);
      } catch (error) {
        throw failure(error, signal);
      }
    },
    async watch(request, onEvent, signal) {
      try {
        const response = await send(request, WATCH_SILENCE_MS, signal);
        let rest = "";
        for await (const chunk of response.setEncoding("utf8") as AsyncIterable<string>) {
          const lines = (rest + chunk).split("\n");
          rest = lines.pop() ?? "";
          for (const line of lines.filter(Boolean)) {
            const event = JSON.parse(line) as WatchEvent | { type: "ERROR"; object: V1Status };
            if (event.type === "ERROR") throw new KubeError(event.object.code ?? 500, event.object.message ?? "");
            onEvent(event);
          }
        }
      } catch (error) {
        throw failure(error, signal);
      }
    },
    close: () => credentials.close(),
  };
}

function pathOf({ kind, namespace, name, subresource, query = {} }: KubeRequest): string {
  if (!kind) return "/version";
  const segments = [...(namespace ? ["namespaces", namespace] : []), kind.plural, name, subresource];
  const path = segments.flatMap((segment) => (segment ? [encodeURIComponent(segment)] : [])).join("/");
  const search = new URLSearchParams(Object.entries(query).filter((entry): entry is [string, string] => !!entry[1]));
  return `/${kind.apiVersion === "v1" ? "api" : "apis"}/${kind.apiVersion}/${path}?${search.toString()}`;
}

function refusalOf(code: number, body: string, retryAfterSeconds: number): KubeError {
  let status: V1Status;
  try {
    status = JSON.parse(body) as V1Status;
  } catch {
    status = { message: body.trim().slice(0, 200) };
  }
  return new KubeError(code, status.message || `the API server answered ${code}`, {
    ...(retryAfterSeconds > 0 && { retryAfterSeconds }),
    ...status.details,
  });
}
