import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync, realpathSync, renameSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { json } from "node:stream/consumers";
import { dirname } from "node:path";
import { BroadcastChannel } from "node:worker_threads";
import { parseDocument, visit } from "yaml";
import { z } from "zod";
import { resolvePath } from "../inputs/fields.js";
import { readTextFile } from "../inputs/textFile.js";
import { messageOf } from "../support/log.js";
import { agentFor, forwardingOptions } from "./connection.js";
import type { Kubeconfig } from "./kubeconfig.js";
import type { Issued } from "./login.js";
import { proxyFor } from "./proxy.js";

type Config = Record<string, string | null | undefined>;
type Tokens = Record<"id-token" | "refresh-token", string>;

const TIMEOUT_MS = 30_000;
const LEAST_LIFE_MS = 10_000;

// Many providers accept a refresh token only once, so every connection of this process shares its exchange.
const exchanges = new Map<string, Promise<Tokens>>();
let otherThreads: BroadcastChannel | undefined;

function listenToOtherThreads(): BroadcastChannel {
  const channel = new BroadcastChannel("muster-oidc");
  channel.onmessage = (message) => {
    const [used, tokens] = message.data as [string, Tokens];
    exchanges.set(used, Promise.resolve(tokens));
  };
  return channel.unref();
}

/** Tokens for `auth-provider: oidc`: first the stored `id-token`, then those that its `refresh-token` obtains. */
export function oidcIssuer(kubeconfig: Kubeconfig): () => Promise<Issued> {
  const channel = (otherThreads ??= listenToOtherThreads());
  let given: string | undefined;
  return async () => {
    for (let isNew = false; ;) {
      const config = kubeconfig.user["auth-provider"]?.config ?? {};
      const { "id-token": token, "refresh-token": refreshToken } = config;
      const expiresAt = expiryOf(token ?? "");
      const lifeMs = (expiresAt ?? Infinity) - Date.now();
      if (token && (isNew || (refreshToken ? token !== given && lifeMs > LEAST_LIFE_MS : lifeMs > 0))) {
        given = token;
        return { token, expiresAt };
      }
      if (!refreshToken) throw new Error("the oidc auth-provider has no valid id-token and no refresh-token");
      isNew = !exchanges.has(refreshToken);
      if (isNew) exchanges.set(refreshToken, exchange(config, refreshToken, kubeconfig.userFile));
      let tokens: Tokens | undefined;
      try {
        tokens = await exchanges.get(refreshToken);
      } finally {
        if (!tokens || tokens["refresh-token"] === refreshToken) exchanges.delete(refreshToken);
      }
      if (tokens && isNew) channel.postMessage([refreshToken, tokens]);
      if (tokens) keepTokens(kubeconfig, config, tokens);
    }
  };
}

/** Helm, kubectl and the next run would fail with a refresh token that has been used, so they all get the new one. */
function keepTokens(kubeconfig: Kubeconfig, config: Config, tokens: Tokens): void {
  const used = config["refresh-token"];
  const withTokens = (text: string) => {
    const document = parseDocument(text, { uniqueKeys: false });
    let found = false;
    visit(document, {
      Map(_, map) {
        if (map.get("refresh-token") !== used) return;
        for (const [key, value] of Object.entries(tokens)) map.set(key, value);
        found = true;
      },
    });
    if (!found) return text;
    return text.trimStart().startsWith("{") ? JSON.stringify(document, null, 2) : document.toString({ lineWidth: 0 });
  };
  Object.assign(config, tokens);
  kubeconfig.text = withTokens(kubeconfig.text);
  if (!kubeconfig.userFile || tokens["refresh-token"] === used) return;
  try {
    const file = realpathSync(kubeconfig.userFile);
    const partial = `${file}.${randomUUID()}.partial`;
    writeFileSync(partial, withTokens(readTextFile(file)), { mode: 0o600 });
    renameSync(partial, file);
  } catch (error) {
    const { code = "not valid YAML" } = error as NodeJS.ErrnoException;
    console.warn(`Cannot save the new refresh-token in ${kubeconfig.userFile} (${code}). The next login may fail.`);
  }
}

function authorityOf(config: Config, kubeconfigFile = "config"): Buffer | undefined {
  const { "idp-certificate-authority-data": data, "idp-certificate-authority": path } = config;
  if (data) return Buffer.from(data, "base64");
  return path ? readFileSync(resolvePath(path, dirname(kubeconfigFile))) : undefined;
}

function expiryOf(token: string): number | undefined {
  try {
    const claims: unknown = JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString());
    return z.object({ exp: z.number() }).parse(claims).exp * 1000;
  } catch {
    return undefined;
  }
}

const optional = z.string().optional().catch(undefined);
const answer = z.object({ token_endpoint: optional, id_token: optional, refresh_token: optional, error: optional });

async function exchange(config: Config, refreshToken: string, file?: string): Promise<Tokens> {
  const issuer = config["idp-issuer-url"]?.replace(/\/$/, "");
  const [id, secret] = [config["client-id"], config["client-secret"] ?? ""];
  if (!issuer || !id)
    throw new Error("the oidc auth-provider needs idp-issuer-url and client-id to renew its id-token");
  try {
    const authority = authorityOf(config, file);
    const discovery = await ask(`${issuer}/.well-known/openid-configuration`, authority);
    const endpoint = discovery.token_endpoint;
    if (!endpoint) throw new Error(`its discovery document has no token_endpoint (status ${discovery.status})`);
    const grant = { grant_type: "refresh_token", refresh_token: refreshToken };
    // Providers differ in where they want the client's secret, so kubectl tries both places, in this order.
    let result = await ask(endpoint, authority, grant, `${encodeURIComponent(id)}:${encodeURIComponent(secret)}`);
    if (result.status !== 200) {
      result = await ask(endpoint, authority, { ...grant, client_id: id, ...(secret && { client_secret: secret }) });
    }
    if (!result.id_token) throw new Error(result.error ?? `it gave no id_token (status ${result.status})`);
    return { "id-token": result.id_token, "refresh-token": result.refresh_token || refreshToken };
  } catch (cause) {
    throw new Error(`cannot renew the id-token at ${issuer}: ${messageOf(cause)}`, { cause });
  }
}

async function ask(address: string, ca?: Buffer, form?: Record<string, string>, auth?: string) {
  const url = new URL(address);
  const proxy = proxyFor(url);
  const agent = agentFor(url, proxy, { ca });
  const forwarding = forwardingOptions(url, proxy);
  try {
    const request = (url.protocol === "http:" ? http : https).request(url, {
      agent,
      auth,
      signal: AbortSignal.timeout(TIMEOUT_MS),
      ...forwarding,
      method: form ? "POST" : "GET",
      headers: { ...forwarding.headers, ...(form && { "Content-Type": "application/x-www-form-urlencoded" }) },
    });
    request.on("error", () => {}).end(form && new URLSearchParams(form).toString());
    const [response] = (await once(request, "response")) as [http.IncomingMessage];
    return { status: response.statusCode, ...answer.safeParse(await json(response).catch(() => ({}))).data };
  } finally {
    agent.destroy();
  }
}
