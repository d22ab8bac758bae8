import { existsSync, readFileSync } from "node:fs";
import { BlockList, isIP } from "node:net";

const SCHEMES = ["http:", "https:", "socks5:", "socks5h:"];
const LINUX_ROUTES = "/proc/net/fib_trie";
const DEFAULT_PORTS: Record<string, number> = { "http:": 80, "https:": 443 };

export const hostOf = (url: URL) => url.hostname.replace(/^\[|\]$/g, "");
export const portOf = (url: URL) => Number(url.port) || (DEFAULT_PORTS[url.protocol] ?? 1080);

/** The proxy for a server, by Go's rules: the kubeconfig's `proxy-url`, else `HTTPS_PROXY` unless `NO_PROXY` matches. */
export function proxyFor(server: URL, proxyUrl?: string | null, env = process.env): URL | undefined {
  if (proxyUrl) return parseProxy(proxyUrl, "the kubeconfig's proxy-url");
  const variable = server.protocol === "http:" ? "HTTP_PROXY" : "HTTPS_PROXY";
  const address = env[variable] || env[variable.toLowerCase()];
  if (!address) return undefined;
  const exempt = (env.NO_PROXY || env.no_proxy || "").toLowerCase().split(",");
  if (isThisMachine(hostOf(server)) || exempt.some((entry) => matches(entry.trim(), server))) return undefined;
  return parseProxy(address, variable);
}

function parseProxy(address: string, source: string): URL {
  const proxy = URL.parse(address.includes("://") ? address : `http://${address}`);
  // The address is not quoted, since it may hold a password.
  if (!proxy?.hostname || !SCHEMES.includes(proxy.protocol)) {
    throw new Error(`${source} is not an http://, https:// or socks5:// URL`);
  }
  return proxy;
}

// Go exempts only loopback. A LocalCluster listens on a bridge of this machine, which no proxy can reach either.
function isThisMachine(host: string): boolean {
  if (host === "localhost" || inRange(host, "127.0.0.0", 8) || inRange(host, "::1")) return true;
  // os.networkInterfaces() leaves out a bridge that has no machine yet.
  const routes = existsSync(LINUX_ROUTES) ? readFileSync(LINUX_ROUTES, "utf8") : "";
  return routes.replace(/\s+/g, " ").includes(` ${host} /32 host LOCAL`);
}

function matches(entry: string, server: URL): boolean {
  const host = hostOf(server);
  if (entry === "*") return true;
  const [, network, bits] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
  if (network) return inRange(host, network, Number(bits));
  const [, name = entry, port] = /^\[(.+)\]:(\d+)$/.exec(entry) ?? /^([^:]+):(\d+)$/.exec(entry) ?? [];
  if (!name || (port && Number(port) !== portOf(server))) return false;
  if (isIP(host)) return inRange(host, name);
  const domain = name.replace(/^\*\./, ".");
  return domain.startsWith(".") ? host.endsWith(domain) : `.${host}`.endsWith(`.${domain}`);
}

function inRange(host: string, network: string, bits?: number): boolean {
  const family = (address: string) => (isIP(address) === 6 ? "ipv6" : "ipv4");
  const allBits = isIP(network) === 6 ? 128 : 32;
  if (!isIP(host) || !isIP(network) || (bits ?? 0) > allBits) return false;
  const range = new BlockList();
  range.addSubnet(network, bits ?? allBits, family(network));
  return range.check(host, family(host));
}
