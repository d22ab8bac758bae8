import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Socket } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as delay } from "node:timers/promises";
import { parseDocument } from "yaml";
import { z } from "zod";
import { systemClock, withDeadline } from "../support/clock.js";
import { messageOf } from "../support/log.js";
import type { ClusterEntry, ExecEntry } from "./kubeconfigEntries.js";
import type { Issued } from "./login.js";

// Long enough to confirm a login in a browser.
const TIME_LIMIT_MINUTES = 2;
const MOST_STDERR_QUOTED = 1500;
const SECRET_NAME = /secret|passw|token$|key$/i;

const optional = z.string().nullish();
const execCredential = z.object({
  status: z.object({
    token: optional,
    clientCertificateData: optional,
    clientKeyData: optional,
    expirationTimestamp: optional,
  }),
});

/** Runs a credential plugin by the `client.authentication.k8s.io` protocol. */
export async function runExecPlugin(exec: ExecEntry, cluster: ClusterEntry, signal: AbortSignal): Promise<Issued> {
  const plugin = `the credential plugin "${exec.command}"`;
  if (exec.interactiveMode === "Always") {
    throw new Error(
      `${plugin} has interactiveMode: Always, and Pulumi gives it no terminal. ` +
        "Log in with kubectl first, and set interactiveMode: IfAvailable",
    );
  }
  const spec = { interactive: false, ...(exec.provideClusterInfo && { cluster: clusterInfo(cluster) }) };
  const info = JSON.stringify({ kind: "ExecCredential", apiVersion: exec.apiVersion, spec });
  const env = [...(exec.env ?? []), { name: "KUBERNETES_EXEC_INFO", value: info }];
  const output = await runCredentialCommand({ ...exec, env }, signal);

  // Neither the output nor a parser's complaint about it is quoted, since it may hold the credential.
  const status = execCredential.safeParse(parseDocument(output).toJS()).data?.status;
  if (!status) throw new Error(`${plugin} did not print an ExecCredential with a status`);
  const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp } = status;
  if (!cert !== !key) throw new Error(`${plugin} returned a client certificate or a key, but not both`);
  if (!token && !cert) throw new Error(`${plugin} returned neither a token nor a client certificate`);
  return {
    token: token || undefined,
    cert: cert || undefined,
    key: key || undefined,
    expiresAt: Date.parse(expirationTimestamp ?? "") || undefined,
  };
}

function clusterInfo(cluster: ClusterEntry) {
  return {
    server: cluster.server,
    "tls-server-name": cluster["tls-server-name"] || undefined,
    "insecure-skip-tls-verify": cluster["insecure-skip-tls-verify"] || undefined,
    "certificate-authority-data": cluster["certificate-authority-data"] || undefined,
    "proxy-url": cluster["proxy-url"] || undefined,
    "disable-compression": cluster["disable-compression"] || undefined,
    config: cluster.extensions?.find(({ name }) => name === "client.authentication.k8s.io/exec")?.extension ?? null,
  };
}

type Command = Pick<ExecEntry, "command" | "args" | "env" | "installHint">;

/** Resolves to standard output. Standard error is passed on as it comes, since it may hold a URL to open. */
export async function runCredentialCommand(given: Command, signal: AbortSignal): Promise<string> {
  const variables = Object.fromEntries((given.env ?? []).map(({ name, value }) => [name, value ?? ""]));
  const secrets = secretsIn(given);
  const child = spawn(given.command, given.args ?? [], {
    env: { ...process.env, ...variables },
    stdio: ["ignore", "pipe", "pipe"],
  });
  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (chunk: string) => {
    const shown = secrets.reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), chunk);
    stderr = (stderr + shown).slice(-MOST_STDERR_QUOTED);
    process.stderr.write(shown);
  });
  // A browser that the plugin opens inherits this pipe, and may hold it for days.
  (child.stderr as Socket).unref();
  const stderrEnded = once(child.stderr, "close").catch(() => {});
  const timedOut = () => new Error(`timed out after ${TIME_LIMIT_MINUTES} minutes, and may be waiting for input`);
  try {
    return await withDeadline({ clock: systemClock, signal }, TIME_LIMIT_MINUTES * 60_000, timedOut, async () => {
      const [output] = await Promise.all([text(child.stdout), once(child, "exit")]);
      if (child.exitCode === 0) return output;
      await Promise.race([stderrEnded, delay(200)]);
      throw new Error(
        child.signalCode ? `was ended by ${child.signalCode}` : `failed with exit code ${child.exitCode}`,
      );
    });
  } catch (error) {
    const missing = (error as NodeJS.ErrnoException).code === "ENOENT";
    const [what, detail] = missing ? ["was not found", given.installHint?.trim()] : [messageOf(error), stderr.trim()];
    throw new Error(`the credential plugin "${given.command}" ${what}${detail ? `: ${detail}` : ""}`, { cause: error });
  } finally {
    child.kill("SIGKILL");
    child.stdout.destroy();
  }
}

/** What the kubeconfig hands to the plugin under a name such as `--client-secret` or `AWS_SESSION_TOKEN`. */
function secretsIn({ args, env }: Command): string[] {
  const flags = (args ?? []).flatMap((argument, index, all) => {
    const [, name, value] = /^(--[\w-]+)(?:=(.*))?$/s.exec(argument) ?? [];
    return name ? [{ name, value: value ?? all[index + 1] }] : [];
  });
  return [...flags, ...(env ?? [])].flatMap(({ name, value }) => (value && SECRET_NAME.test(name) ? [value] : []));
}
