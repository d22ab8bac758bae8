import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { PrivateFiles } from "./privateFiles.js";

/** An argument or variable whose value must stay out of the process list. Helm gets the path of a file that holds it. */
export interface PrivateText {
  label: string;
  content: string;
}

export interface HelmCall {
  args: (string | PrivateText)[];
  env?: Record<string, string | PrivateText>;
  /** Without one, Helm gets an empty kubeconfig, never the user's own. */
  kubeconfig?: string;
  signal: AbortSignal;
}

export class HelmError extends Error {
  readonly #printed: string;

  /** `printed` is all that Helm wrote. It may hold values, so it can be searched but is never shown. */
  constructor(message: string, printed = message) {
    super(message);
    this.#printed = printed;
  }

  find(pattern: RegExp): RegExpExecArray | null {
    return pattern.exec(this.#printed);
  }

  reworded(message: string): HelmError {
    return new HelmError(message, this.#printed);
  }
}

/** These would send Helm to another cluster or store, or have it print values. */
const OVERRULED = /^(HELM_(KUBE.*|NAMESPACE|DRIVER.*|DEBUG|MAX_HISTORY)|KUBECONFIG|KUBERNETES_(MASTER|SERVICE_.*))$/;
// Helm marks its release as failed when asked to stop, which takes one request.
const STOP_MS = 3000;

const programOf = () => process.env.MUSTER_HELM || "helm";

/** Resolves with what Helm printed. */
export async function runHelm({ args, env = {}, kubeconfig = "", signal }: HelmCall): Promise<string> {
  signal.throwIfAborted();
  const files = new PrivateFiles();
  const place = (value: string | PrivateText) =>
    typeof value === "string" ? value : files.add(value.label, value.content);
  try {
    const own = Object.entries({ ...env, KUBECONFIG: { label: "kubeconfig", content: kubeconfig } });
    const child = spawn(programOf(), args.map(place), {
      env: {
        ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !OVERRULED.test(name))),
        ...Object.fromEntries(own.map(([name, value]) => [name, place(value)])),
      },
      stdio: ["ignore", "pipe", "pipe", ...files.descriptors],
    });
    const stop = () => {
      child.kill("SIGTERM");
      setTimeout(() => child.kill("SIGKILL"), STOP_MS).unref();
    };
    signal.addEventListener("abort", stop, { once: true });
    const [, output, errors] = await Promise.all([
      once(child, "close").catch(explainStartFailure),
      child.stdout ? text(child.stdout) : "",
      child.stderr ? text(child.stderr) : "",
    ]).finally(() => signal.removeEventListener("abort", stop));
    signal.throwIfAborted();
    if (child.exitCode === 0) return output;
    if (child.signalCode) throw new HelmError(`helm was killed by ${child.signalCode}`);
    throw new HelmError(
      files.relabel(essenceOf(errors)) || `helm exited with status ${child.exitCode}`,
      output + errors,
    );
  } finally {
    files.close();
  }
}

function explainStartFailure({ code }: NodeJS.ErrnoException): never {
  const where = process.env.MUSTER_HELM ? `MUSTER_HELM names ${programOf()}, which` : "The helm program";
  const problem =
    code !== "ENOENT" ? `cannot be run (${code})` : process.env.MUSTER_HELM ? "is missing" : "is not on PATH";
  throw new Error(`${where} ${problem}. Install Helm 3.13 or later, or Helm 4, or set MUSTER_HELM to its path.`);
}

/** Helm's error without the warnings before it. */
function essenceOf(errors: string): string {
  return errors
    .slice(Math.max(errors.search(/^Error: /m), 0))
    .replace(/^Error: ((INSTALLATION|UPGRADE) FAILED: )?/, "")
    .replace(/\s*Use --debug flag to render out invalid YAML/, "")
    .trim();
}

const versions = new Map<string, string>();

async function helmVersion(signal: AbortSignal): Promise<string> {
  const version = versions.get(programOf()) ?? (await runHelm({ args: ["version", "--short"], signal })).trim();
  versions.set(programOf(), version);
  return version;
}

/** Helm 4.0.0 to 4.1.0 take an object with another `apiVersion` for a dropped one: they update it, then delete it. */
export async function helmLosesConvertedObjects(signal: AbortSignal): Promise<boolean> {
  return /^v?4\.(0\.\d+|1\.0)\b/.test(await helmVersion(signal));
}

export async function helmMajorVersion(signal: AbortSignal): Promise<number> {
  const version = await helmVersion(signal);
  const [major = 0, minor = 0] = /(\d+)\.(\d+)/.exec(version)?.slice(1).map(Number) ?? [];
  // Release labels and server-side dry runs came with 3.13.
  if (major < 3 || (major === 3 && minor < 13)) {
    throw new Error(`${programOf()} is version ${version}. Install Helm 3.13 or later, or Helm 4.`);
  }
  return major;
}
