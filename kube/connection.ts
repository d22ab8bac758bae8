import http from "node:http";
import https from "node:https";
import { isIP, type Socket } from "node:net";
import tls from "node:tls";
import { messageOf } from "../support/log.js";
import { hostOf } from "./proxy.js";
import { systemRoots } from "./systemRoots.js";
import { LoginError } from "./transport.js";
import { isSocks, openTunnel, proxyHeaders } from "./tunnel.js";

export interface TlsSettings {
  /** Without it, the system's roots are trusted. */
  ca?: Buffer;
  cert?: Buffer | string;
  key?: Buffer | string;
  serverName?: string;
  insecure?: boolean;
}

/** A pool of kept-alive connections to one server. */
export function agentFor(server: URL, proxy: URL | undefined, settings: TlsSettings): http.Agent {
  const secure = server.protocol === "http:" ? undefined : tlsOptions(server, settings);
  const agent = secure ? new https.Agent({ keepAlive: true, ...secure }) : new http.Agent({ keepAlive: true });
  if (!proxy) return agent;
  // kubectl verifies an HTTPS proxy against the cluster's CA, where most programs use the system's roots.
  const proxyTls = () => ({
    ca: [...(settings.ca ? [settings.ca] : []), ...systemRoots()],
    allowPartialTrustChain: true,
    rejectUnauthorized: !settings.insecure,
  });
  return Object.assign(agent, {
    createConnection(_: unknown, done: (error: unknown, socket?: Socket) => void) {
      openTunnel(proxy, isForwarded(server, proxy) ? undefined : server, proxyTls)
        .then((socket) => (secure ? tls.connect({ ...secure, host: hostOf(server), socket }) : socket))
        .then((socket) => done(null, socket), done);
    },
  });
}

/** An HTTP proxy takes plain HTTP as a request for the whole URL, with no tunnel. */
export function forwardingOptions(url: URL, proxy: URL | undefined): { path?: string; headers?: object } {
  return proxy && isForwarded(url, proxy) ? { path: url.href, headers: proxyHeaders(proxy) } : {};
}

const isForwarded = (server: URL, proxy: URL) => server.protocol === "http:" && !isSocks(proxy);

function tlsOptions(server: URL, { ca, cert, key, serverName, insecure }: TlsSettings): tls.ConnectionOptions {
  const name = serverName || hostOf(server);
  // Go takes any certificate that it is given as an anchor. Node would want a self-signed one above it.
  const trust = { ca: ca ?? (insecure ? undefined : systemRoots()), allowPartialTrustChain: true };
  let secureContext: tls.SecureContext;
  try {
    secureContext = tls.createSecureContext({ ...trust, cert, key });
  } catch (error) {
    throw new LoginError(`cannot use the client certificate and key: ${messageOf(error)}`);
  }
  return {
    secureContext,
    rejectUnauthorized: !insecure,
    servername: isIP(name) ? "" : name,
    checkServerIdentity: (_, certificate) => tls.checkServerIdentity(name, certificate),
  };
}
