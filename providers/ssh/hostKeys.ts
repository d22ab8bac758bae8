import { createHash, createHmac } from "node:crypto";
import { existsSync } from "node:fs";
import type { ServerHostKeyAlgorithm } from "ssh2";
import { resolvePath } from "../../inputs/fields.js";
import { readTextFile } from "../../inputs/textFile.js";
import { ProviderError } from "../builtIn.js";

const ALGORITHMS: Record<string, ServerHostKeyAlgorithm[]> = {
  "ssh-ed25519": ["ssh-ed25519"],
  "ecdsa-sha2-nistp256": ["ecdsa-sha2-nistp256"],
  "ecdsa-sha2-nistp384": ["ecdsa-sha2-nistp384"],
  "ecdsa-sha2-nistp521": ["ecdsa-sha2-nistp521"],
  "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256"],
};

export interface Trust {
  fingerprints: string[];
  /** A server shows only one of its keys, so each kind that may match is asked for in turn. */
  offers: ServerHostKeyAlgorithm[][];
}

export function fingerprintOf(key: Buffer): string {
  return `SHA256:${createHash("sha256").update(key).digest("base64").replace(/=+$/, "")}`;
}

export function readKnownHosts(setting: string | undefined): string {
  if (setting === undefined) {
    const files = [resolvePath("~/.ssh/known_hosts"), "/etc/ssh/ssh_known_hosts"];
    return files.flatMap((file) => (existsSync(file) ? readTextFile(file) : [])).join("\n");
  }
  if (/\n|\sAAAA/.test(setting)) return setting;
  const path = resolvePath(setting);
  if (!existsSync(path)) throw new ProviderError(`machine.ssh.knownHosts: there is no file ${path}`, "InvalidSettings");
  return readTextFile(path);
}

/** The keys that a host may show. With none, it cannot be verified. */
export function trustFor(host: { address: string; port: number; hostKey?: string }, knownHosts: () => string): Trust {
  const fingerprints = host.hostKey?.match(/SHA256:[A-Za-z\d+/]{43}/g);
  if (fingerprints) return { fingerprints, offers: Object.values(ALGORITHMS) };
  const name = (host.port === 22 ? host.address : `[${host.address}]:${host.port}`).toLowerCase();
  const keys = (host.hostKey?.match(/(?<!\S)AAAA\S+/g) ?? keysOf(name, knownHosts())).map((key) =>
    Buffer.from(key, "base64"),
  );
  const offers = Object.entries(ALGORITHMS).flatMap(([type, algorithms]) =>
    keys.some((key) => key.toString("latin1", 4, 4 + type.length) === type) ? [algorithms] : [],
  );
  return { fingerprints: keys.map(fingerprintOf), offers };
}

function keysOf(name: string, knownHosts: string): string[] {
  const keys: string[] = [];
  const revoked = new Set<string>();
  for (const line of knownHosts.split("\n")) {
    const fields = line.trim().split(/\s+/);
    const marker = fields[0]?.startsWith("@") ? fields.shift() : undefined;
    const [patterns = "#", , key] = fields;
    if (patterns.startsWith("#") || !key || !covers(patterns, name)) continue;
    if (marker === "@revoked") revoked.add(key);
    else if (!marker) keys.push(key);
  }
  return keys.filter((key) => !revoked.has(key));
}

function covers(patterns: string, name: string): boolean {
  if (patterns.startsWith("|1|")) {
    const [salt = "", digest] = patterns.slice(3).split("|");
    return createHmac("sha1", Buffer.from(salt, "base64")).update(name).digest("base64") === digest;
  }
  const matching = patterns.split(",").filter((pattern) => {
    const literal = pattern.replace(/^!/, "").replace(/[^\w*?]/g, "\\$&");
    return new RegExp(`^${literal.replaceAll("?", ".").replace(/\*+/g, ".*")}$`, "i").test(name);
  });
  return matching.length > 0 && !matching.some((pattern) => pattern.startsWith("!"));
}
