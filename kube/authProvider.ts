import { z } from "zod";
import { isRecord } from "../inputs/parse.js";
import { runCredentialCommand } from "./execPlugin.js";
import type { Kubeconfig } from "./kubeconfig.js";
import type { Issued } from "./login.js";
import { oidcIssuer } from "./oidc.js";

type Config = Record<string, string | null | undefined>;

/** Tokens for a kubeconfig's `auth-provider`, the forerunner of exec plugins. */
export function authProviderIssuer(kubeconfig: Kubeconfig): (signal: AbortSignal) => Promise<Issued> {
  const { name, config } = kubeconfig.user["auth-provider"] ?? {};
  if (name === "oidc") return oidcIssuer(kubeconfig);
  let storedIsTried = false;
  return async (signal) => {
    if (name !== "gcp" && name !== "azure") throw new Error(`there is no auth-provider "${name}"; use an exec plugin`);
    const stored = storedToken(config ?? {});
    const command = config?.["cmd-path"];
    if (stored && !(command && storedIsTried)) {
      storedIsTried = true;
      return stored;
    }
    const plugin = name === "gcp" ? "gke-gcloud-auth-plugin" : "kubelogin";
    if (!command) throw new Error(`the ${name} auth-provider has no valid access-token; use the ${plugin} exec plugin`);
    return commandToken(command, config, signal);
  };
}

function storedToken(config: Config): Issued | undefined {
  const token = config["access-token"];
  const expiresAt = Date.parse(config.expiry ?? "") || Number(config["expires-on"]) * 1000 || Infinity;
  return token && expiresAt > Date.now() ? { token, expiresAt } : undefined;
}

async function commandToken(command: string, config: Config, signal: AbortSignal): Promise<Issued> {
  const output = await runCredentialCommand({ command, args: config["cmd-args"]?.match(/\S+/g) }, signal);
  const tokenKey = config["token-key"] ?? "{.access_token}";
  const token = valueAt(output, tokenKey);
  if (!token) throw new Error(`"${command}" printed no token at ${tokenKey}`);
  return {
    token,
    expiresAt: Date.parse(valueAt(output, config["expiry-key"] ?? "{.token_expiry}") ?? "") || undefined,
  };
}

/** `path` is as in `{.credential.access_token}`. */
function valueAt(json: string, path: string): string | undefined {
  try {
    const step = (value: unknown, key: string) => (isRecord(value) ? value[key] : undefined);
    return z.string().parse(path.match(/[^{}.]+/g)?.reduce(step, JSON.parse(json)));
  } catch {
    return undefined;
  }
}
