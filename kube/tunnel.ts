import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { unescape } from "node:querystring";
import tls from "node:tls";
import { systemClock, withDeadline } from "../support/clock.js";
import { messageOf } from "../support/log.js";
import { hostOf, portOf } from "./proxy.js";
import { isNetworkCode } from "./transport.js";

const TIMEOUT_MS = 15_000;

/** A proxy's failure or refusal, which does not show whether the server behind it is there. */
export class ProxyError extends Error {
  constructor(
    proxy: URL,
    what: string,
    /** Whether another try may succeed. */
    readonly transient: boolean,
  ) {
    super(`the proxy at ${proxy.host} ${what}`);
  }
}

export const isSocks = (proxy: URL) => proxy.protocol.startsWith("socks");

export function proxyHeaders({ username, password }: URL): http.OutgoingHttpHeaders {
  if (!username && !password) return {};
  return { "Proxy-Authorization": `Basic ${Buffer.from(unescape(`${username}:${password}`)).toString("base64")}` };
}

/** A connection through the proxy to `server`, or with no server, to the proxy itself. */
export async function openTunnel(
  proxy: URL,
  server: URL | undefined,
  proxyTls: () => tls.ConnectionOptions,
): Promise<net.Socket> {
  const address = { host: hostOf(proxy), port: portOf(proxy) };
  const isTls = proxy.protocol === "https:";
  const servername = net.isIP(address.host) ? undefined : address.host;
  const socket = isTls ? tls.connect({ ...proxyTls(), ...address, servername }) : net.connect(address);
  // The socket's user handles its errors. While it has none, an unhandled error would end the process.
  socket.setNoDelay().on("error", () => {});
  const timing = { clock: systemClock, signal: new AbortController().signal };
  const timedOut = () => new ProxyError(proxy, "timed out", true);
  try {
    await withDeadline(timing, TIMEOUT_MS, timedOut, async () => {
      await once(socket, isTls ? "secureConnect" : "connect");
      if (server) await (isSocks(proxy) ? askSocks : askHttp)(socket, proxy, server);
    });
    return socket;
  } catch (error) {
    socket.destroy();
    if (error instanceof ProxyError) throw error;
    throw new ProxyError(proxy, `failed: ${messageOf(error)}`, isNetworkCode(error));
  }
}

async function askHttp(socket: net.Socket, proxy: URL, server: URL): Promise<void> {
  const path = `${server.hostname}:${portOf(server)}`;
  const headers = { Host: path, Connection: "keep-alive", ...proxyHeaders(proxy) };
  const request = http.request({ method: "CONNECT", path, headers, createConnection: () => socket }).end();
  const [{ statusCode = 0, statusMessage }] = (await once(request, "connect")) as [http.IncomingMessage];
  if (statusCode !== 200) throw new ProxyError(proxy, `answered ${statusCode} ${statusMessage}`, statusCode >= 500);
}

async function askSocks(socket: net.Socket, proxy: URL, server: URL): Promise<void> {
  const { SocksClient } = await import("socks");
  const login = { userId: unescape(proxy.username), password: unescape(proxy.password) };
  await SocksClient.createConnection({
    command: "connect",
    existing_socket: socket,
    proxy: { type: 5, host: hostOf(proxy), port: portOf(proxy), ...login },
    destination: { host: hostOf(server), port: portOf(server) },
    timeout: TIMEOUT_MS,
  }).catch((error: unknown) => {
    const message = messageOf(error);
    throw new ProxyError(proxy, `failed: ${message}`, !/authentication|NotAllowed|invalid/i.test(message));
  });
}
