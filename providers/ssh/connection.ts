import { connect as connectTcp } from "node:net";
import type { Duplex } from "node:stream";
import { type AnyAuthMethod, Client, type ServerHostKeyAlgorithm } from "ssh2";
import { systemClock, withDeadline } from "../../support/clock.js";
import { messageOf } from "../../support/log.js";
import { ProviderError } from "../builtIn.js";
import { pause } from "../cloud/waiting.js";
import { fingerprintOf, type Trust } from "./hostKeys.js";

/** One hop, with everything that is needed to log in there. */
export interface Endpoint {
  address: string;
  port: number;
  methods: AnyAuthMethod[];
  trust: Trust;
}

export interface Route {
  host: Endpoint;
  bastion?: Endpoint;
  timeoutMs: number;
}

const KEEPALIVE_MS = 5000;
const KEEPALIVES_MISSED = 6;
const PAUSES_WHILE_BUSY_MS = [250, 1000, 3000];

export const hasCode = (error: unknown, ...codes: string[]): error is ProviderError =>
  error instanceof ProviderError && codes.includes(error.code);

/** Logs in, does the work, and disconnects. `Unreachable` is only for the host itself, never the bastion. */
export async function withConnection<T>(
  { host, bastion, timeoutMs }: Route,
  outer: AbortSignal,
  work: (client: Client, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const done = new AbortController();
  const signal = AbortSignal.any([outer, done.signal]);
  try {
    if (!bastion) return await work(await logIn(host, direct, timeoutMs, signal), signal);
    const jump = await logIn(bastion, direct, timeoutMs, signal).catch((error: unknown) => {
      signal.throwIfAborted();
      throw new ProviderError(
        `at the bastion: ${messageOf(error)}`,
        hasCode(error, "Throttled") ? error.code : "Bastion",
      );
    });
    return await work(await logIn(host, (to) => tunnel(jump, to), timeoutMs, signal), signal);
  } finally {
    done.abort();
  }
}

type Dial = (to: Endpoint, signal: AbortSignal) => Promise<Duplex>;

const placeOf = ({ address, port }: Endpoint) => (port === 22 ? address : `${address} port ${port}`);
const unreachable = (to: Endpoint, reason: string) =>
  new ProviderError(`${placeOf(to)} cannot be reached: ${reason}`, "Unreachable");

const direct: Dial = (to, signal) =>
  new Promise((resolve, reject) => {
    const socket = connectTcp({ host: to.address, port: to.port, noDelay: true }, () => resolve(socket));
    socket.on("error", (error) => reject(unreachable(to, messageOf(error))));
    signal.addEventListener("abort", () => socket.destroy(), { once: true });
  });

function tunnel(bastion: Client, to: Endpoint): Promise<Duplex> {
  const CONNECT_FAILED = 2;
  return new Promise((resolve, reject) => {
    bastion.forwardOut(
      "127.0.0.1",
      0,
      to.address,
      to.port,
      (error: (Error & { reason?: unknown }) | undefined, channel) => {
        if (!error) resolve(channel);
        else if (error.reason === CONNECT_FAILED) reject(unreachable(to, error.message));
        else reject(new ProviderError(`the bastion does not forward to ${placeOf(to)}: ${error.message}`, "Bastion"));
      },
    );
  });
}

async function logIn(to: Endpoint, dial: Dial, timeoutMs: number, signal: AbortSignal): Promise<Client> {
  const shown: string[] = [];
  const silent = () => unreachable(to, `connection timed out after ${timeoutMs / 1000}s`);
  for (const algorithms of to.trust.offers) {
    const once = () =>
      withDeadline({ clock: systemClock, signal }, timeoutMs, silent, async () =>
        handshake(to, await dial(to, signal), algorithms, shown, signal),
      );
    const client = await whileBusy(once, signal);
    if (client) return client;
  }
  const found = shown.length ? `shows the host key ${shown.join(" and ")}` : "has no host key of the expected kind";
  throw new ProviderError(
    `${placeOf(to)} ${found}, where ${to.trust.fingerprints.join(" or ")} is expected. ` +
      "If it was reinstalled, bring `hostKey` or `knownHosts` up to date",
    "HostKey",
  );
}

/** sshd drops connections at random once too many are logging in. */
async function whileBusy<T>(attempt: () => Promise<T>, signal: AbortSignal): Promise<T> {
  for (const ms of PAUSES_WHILE_BUSY_MS) {
    try {
      return await attempt();
    } catch (error) {
      if (!hasCode(error, "Throttled")) throw error;
      await pause(ms * (1 + Math.random()), signal);
    }
  }
  return attempt();
}

/** Resolves with nothing if the host has no trusted key of this kind, and then no credential has been sent. */
function handshake(
  to: Endpoint,
  sock: Duplex,
  serverHostKey: ServerHostKeyAlgorithm[],
  shown: string[],
  signal: AbortSignal,
): Promise<Client | undefined> {
  const client = new Client();
  signal.addEventListener("abort", () => client.destroy(), { once: true });
  return new Promise((resolve, reject) => {
    const dropped = (reason: string) =>
      new ProviderError(`${placeOf(to)} closed the connection: ${reason}`, "Throttled");
    let verified = false;
    client.on("ready", () => resolve(client));
    client.on("close", () => reject(dropped("sshd may be busy")));
    client.on("error", ({ level, message }) => {
      // After a failure of the agent, the next way to log in is tried.
      if (level === "agent") return;
      if (level === "client-authentication" || (verified && /authentication/i.test(message))) {
        const tried = [...new Set(to.methods.map(({ type }) => type))].join(", ");
        reject(new ProviderError(`${placeOf(to)} denied permission to ${to.methods[0]?.username} (${tried})`, "Login"));
      } else if (/host denied|host key format/i.test(message)) resolve(undefined);
      else if (level === "handshake") reject(new ProviderError(`${placeOf(to)}: ${message}`, "Login"));
      else reject(dropped(message));
    });
    client.connect({
      sock,
      username: to.methods[0]?.username,
      authHandler: [...to.methods],
      algorithms: { serverHostKey },
      hostVerifier(key: Buffer) {
        verified = to.trust.fingerprints.includes(fingerprintOf(key));
        if (!verified) shown.push(fingerprintOf(key));
        return verified;
      },
      readyTimeout: 0,
      keepaliveInterval: KEEPALIVE_MS,
      keepaliveCountMax: KEEPALIVES_MISSED,
    });
  });
}
