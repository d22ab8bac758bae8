import type { V1Status } from "@kubernetes/client-node";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { messageOf } from "../log.js";
import { credentialsOf } from "./credentials.js";
import type { Kubeconfig } from "./kubeconfig.js";
import { hasStatus, KubeError, type KubeRequest, type Transport, type WatchEvent } from "./transport.js";

const CONNECT_TIMEOUT_MS = 10_000;
const SILENCE_MS = 30_000;
// The server sends a bookmark each minute, so a watch that is quiet for longer has lost its connection.
const WATCH_SILENCE_MS = 90_000;
// A server that has just come back refuses everyone until it has read its accounts and roles.
const WARM_UP_MS = 15_000;
const NETWORK_ERRORS = /^(ECONN[A-Z]+|E(HOST|NET)(UNREACH|DOWN)|EADDRNOTAVAIL|EPIPE|ETIMEDOUT|ENOTFOUND|EAI_AGAIN)$/;

export function httpTransport(kubeconfig: Kubeconfig): Transport {
  const credentials = credentialsOf(kubeconfig);
  let lastOutageAt = -Infinity;

  async function send(request: KubeRequest, silenceMs: number, signal: AbortSignal): Promise<http.IncomingMessage> {
    const options = await credentials.requestOptions();
    const body = request.body === undefined ? undefined : JSON.stringify(request.body);
    const headers = {
      ...(options.headers as http.OutgoingHttpHeaders),
      Accept: "application/json, */*",
      "User-Agent": "muster",
      ...(body && {
        "Content-Type": request.method === "PATCH" ? "application/merge-patch+json" : "application/json",
        "Content-Length": Buffer.byteLength(body),
      }),
    };
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const outgoing = (kubeconfig.server.startsWith("http:") ? http : https).request(
        kubeconfig.server + pathOf(request),
        { ...options, method: request.method, headers, signal, timeout: CONNECT_TIMEOUT_MS },
        resolve,
      );
      outgoing.setTimeout(silenceMs, () =>
        outgoing.destroy(Object.assign(new Error("no answer in time"), { code: "ETIMEDOUT" })),
      );
      outgoing.on("error", reject).end(body);
    });
    const status = response.statusCode ?? 0;
    if (status < 300) return response;
    throw refusalOf(status, await text(response), Number(response.headers["retry-after"]));
  }

  function failure(error: unknown, signal: AbortSignal): unknown {
    if (signal.aborted) return signal.reason;
    if (hasStatus(error, 401, 403) && Date.now() - lastOutageAt < WARM_UP_MS) return new KubeError(503, error.message);
    if (error instanceof KubeError) return error;
    if (!NETWORK_ERRORS.test((error as NodeJS.ErrnoException).code ?? "")) {
      return new Error(`cannot use the API server at ${new URL(kubeconfig.server).host}: ${messageOf(error)}`);
    }
    lastOutageAt = Date.now();
    return new KubeError(0, `cannot reach the API server at ${new URL(kubeconfig.server).host}: ${messageOf(error)}`);
  }

  return {
    async request(request, signal) {
      try {
        const body = await text(await send(request, SILENCE_MS, signal));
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
