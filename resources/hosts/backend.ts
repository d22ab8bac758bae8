// Pulumi tells a provider nothing of where the stack's state lives, so this looks where the CLI looks.
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { homedir, hostname } from "node:os";
import { dirname, join, resolve } from "node:path";
import { parse } from "yaml";
import { z } from "zod";
import { resolvePath } from "../../inputs/fields.js";
import { digest } from "../../support/identifiers.js";

const PROJECT_FILES = ["Pulumi.json", "Pulumi.yaml", "Pulumi.yml"];
const projectBackend = z.object({ backend: z.object({ url: z.string() }) });
const storedLogin = z.object({ current: z.string() });

/**
 * Tells apart stacks that have the same URNs. Every spelling of one backend gives the same digest, and no credential
 * goes into it. Records store it, so a change here makes each stack look as if it had moved.
 */
export function backendDigest(organization: unknown, folder = process.cwd(), env = process.env): string | undefined {
  const projectFile = findProjectFile(folder);
  const loginFile = join(
    env.PULUMI_CREDENTIALS_PATH || env.PULUMI_HOME || join(homedir(), ".pulumi"),
    "credentials.json",
  );
  const url =
    env.PULUMI_BACKEND_URL ||
    read(projectFile, projectBackend)?.backend.url ||
    read(loginFile, storedLogin)?.current ||
    // A CLI that encrypts its logins sets this for Pulumi Cloud.
    env.PULUMI_API;
  if (!url) return undefined;
  const location = url.startsWith("file://")
    ? folderLocation(url, projectFile ? dirname(projectFile) : folder)
    : serviceLocation(url, env);
  return location && digest({ ...location, organization }, 16);
}

function findProjectFile(folder: string): string | undefined {
  const file = PROJECT_FILES.map((name) => join(folder, name)).find((candidate) => existsSync(candidate));
  return file ?? (dirname(folder) === folder ? undefined : findProjectFile(dirname(folder)));
}

function read<T>(file: string | undefined, schema: z.ZodType<T>): T | undefined {
  if (!file) return undefined;
  try {
    return schema.safeParse(parse(readFileSync(file, "utf8"), { logLevel: "silent" })).data;
  } catch {
    // The CLI is running, so it did not need this file either.
    return undefined;
  }
}

/** `file://~` is another folder on each computer. */
function folderLocation(url: string, projectFolder: string) {
  const path = resolve(resolvePath(url.slice("file://".length).replace(/\?.*/, ""), projectFolder));
  return { computer: hostname(), path: existsSync(path) ? realpathSync(path) : path };
}

/** Of a bucket's parameters, only two say which bucket it is. The others say how to log in. */
function serviceLocation(text: string, env: NodeJS.ProcessEnv) {
  const url = URL.parse(text);
  if (!url) return undefined;
  const account = url.searchParams.get("storage_account") ?? env.AZURE_STORAGE_ACCOUNT;
  return {
    scheme: url.protocol,
    host: url.host.toLowerCase().replace(/^app\.pulumi\.com$/, "api.pulumi.com"),
    path: url.pathname.replace(/\/+$/, ""),
    endpoint: url.searchParams.get("endpoint")?.replace(/^https?:\/\/|\/+$/g, ""),
    account: url.protocol === "azblob:" ? account : undefined,
  };
}
