import type { TokenCredential, TokenCredentialOptions } from "@azure/identity";
import { resolvePath } from "../../inputs/fields.js";
import { isRecord } from "../../inputs/parse.js";
import { readTextFile } from "../../inputs/textFile.js";
import { messageOf } from "../../support/log.js";
import { ProviderError } from "../builtIn.js";
import { scrub } from "../cloud/scrub.js";
import { type Account, type SettingName, sourcesOf } from "./account.js";

const HOUR_MS = 3_600_000;
const OIDC_TIMEOUT_MS = 30_000;
const SECRETS: SettingName[] = ["clientSecret", "clientCertificatePassword", "oidcToken", "oidcRequestToken"];

export function secretsOf(account: Account): (string | undefined)[] {
  return [account.accessToken, ...SECRETS.map(account.setting)];
}

/** A credential whose failures are `Unauthorized` errors that hold no secret. */
export async function signIn(account: Account): Promise<TokenCredential> {
  const { accessToken: token } = account;
  if (token) return { getToken: () => Promise.resolve({ token, expiresOnTimestamp: Date.now() + HOUR_MS }) };
  const { method, credential } = await chooseCredential(account);
  return {
    getToken: (scopes, options) =>
      credential.getToken(scopes, options).catch((error: unknown) => {
        const cause = scrub(messageOf(error), undefined, secretsOf(account));
        throw new ProviderError(`Could not sign in to Azure with ${method}: ${cause}`, "Unauthorized");
      }),
  };
}

/** Chooses as the azure-native provider does, so that a stack's machines and its other resources share an identity. */
export async function chooseCredential(account: Account): Promise<{ method: string; credential: TokenCredential }> {
  const identity = await import("../sdks/azure.js");
  const { setting, authorityHost, caCertificate } = account;
  const isOn = (name: SettingName) => /^(true|1)$/i.test(setting(name) ?? "");
  const options: TokenCredentialOptions & { disableInstanceDiscovery: boolean } = {
    authorityHost,
    disableInstanceDiscovery: isOn("disableInstanceDiscovery"),
    ...(caCertificate && { tlsOptions: { ca: caCertificate } }),
  };
  const application = (method: string) =>
    [required(account, "tenantId", method), required(account, "clientId", method)] as const;
  const [tenantId, clientId] = [setting("tenantId"), setting("clientId")];

  if (isOn("useDefaultAzureCredential")) {
    const credential = new identity.DefaultAzureCredential({ ...options, tenantId });
    return { method: "the default credential chain", credential };
  }
  if (setting("clientCertificatePath")) {
    const method = "a client certificate";
    const key = { certificate: readCertificate(account), certificatePassword: setting("clientCertificatePassword") };
    return { method, credential: new identity.ClientCertificateCredential(...application(method), key, options) };
  }
  const secret = setting("clientSecret");
  if (secret) {
    const method = "a client secret";
    return { method, credential: new identity.ClientSecretCredential(...application(method), secret, options) };
  }
  if (isOn("useOidc")) {
    const method = "OpenID Connect";
    const source = oidcSource(account);
    return { method, credential: new identity.ClientAssertionCredential(...application(method), source, options) };
  }
  if (isOn("useMsi")) {
    return { method: "a managed identity", credential: new identity.ManagedIdentityCredential({ clientId }) };
  }
  // The CLI finds the tenant from the subscription, and refuses to be given both.
  const credential = new identity.AzureCliCredential(
    tenantId ? { tenantId } : { subscription: account.subscriptionId },
  );
  return { method: "the Azure CLI", credential };
}

function required(account: Account, name: SettingName, method: string): string {
  const value = account.setting(name);
  if (value) return value;
  throw new ProviderError(`Signing in to Azure with ${method} needs ${sourcesOf(name)}`, "Unauthorized");
}

function readFileNamedBy(account: Account, name: SettingName): string {
  try {
    return readTextFile(resolvePath(account.setting(name) ?? ""));
  } catch (error) {
    // Not the path: people put the secret itself there by mistake.
    const code = isRecord(error) ? String(error.code) : "unreadable";
    throw new ProviderError(`Could not read the file that ${sourcesOf(name)} names (${code})`, "Unauthorized");
  }
}

function readCertificate(account: Account): string {
  const text = readFileNamedBy(account, "clientCertificatePath");
  if (text.includes("-----BEGIN CERTIFICATE-----")) return text;
  throw new ProviderError(
    `${sourcesOf("clientCertificatePath")} must name a PEM file with the certificate and its key. ` +
      "Convert a PFX file with: openssl pkcs12 -in client.pfx -out client.pem -nodes",
    "Unauthorized",
  );
}

/** Asked again at each sign-in, since these tokens expire sooner than a rollout ends. */
function oidcSource(account: Account): () => Promise<string> {
  const token = account.setting("oidcToken");
  if (token) return () => Promise.resolve(token);
  if (account.setting("oidcTokenFilePath")) {
    return () => Promise.resolve(readFileNamedBy(account, "oidcTokenFilePath").trim());
  }
  const method = "OpenID Connect, without an oidcToken or oidcTokenFilePath,";
  const [address, bearer] = [
    required(account, "oidcRequestUrl", method),
    required(account, "oidcRequestToken", method),
  ];
  return async () => {
    const url = new URL(address);
    url.searchParams.set("audience", "api://AzureADTokenExchange");
    const headers = { authorization: `Bearer ${bearer}` };
    const response = await fetch(url, { headers, signal: AbortSignal.timeout(OIDC_TIMEOUT_MS) });
    const body: unknown = await response.json().catch(() => undefined);
    if (response.ok && isRecord(body) && typeof body.value === "string") return body.value;
    throw new Error(`${url.origin} answered ${response.status} without an ID token`);
  };
}
