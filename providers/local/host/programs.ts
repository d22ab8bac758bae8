import { execFile } from "node:child_process";
import { accessSync, constants, existsSync, statSync } from "node:fs";
import { basename, delimiter, join, resolve } from "node:path";
import { promisify } from "node:util";
import { cacheFolder, condaPrefix } from "../conda.js";
import { namesIn } from "./files.js";

const ETCD_VERSION = "3.4.16";
// `su` and cron leave these off root's PATH.
const SYSTEM_FOLDERS = ["/usr/sbin", "/sbin"];

export function findOnPath(name: string): string | undefined {
  return [...(process.env.PATH ?? "").split(delimiter).filter(Boolean), ...SYSTEM_FOLDERS]
    .map((folder) => resolve(folder, name))
    .find(isExecutable);
}

export function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** Runs a program to its end. A failure's message holds what the program said. */
export async function runProgram(name: string, parameters: string[], signal?: AbortSignal): Promise<string> {
  try {
    return (await promisify(execFile)(findOnPath(name) ?? name, parameters, { signal })).stdout;
  } catch (cause) {
    signal?.throwIfAborted();
    const { stderr, message } = cause as Error & { stderr?: string };
    throw new Error(`${[basename(name), ...parameters].join(" ")}: ${stderr?.trim() || message}`, { cause });
  }
}

export async function etcdProgram(signal: AbortSignal): Promise<string> {
  return findOnPath("etcd") ?? join(await condaPrefix("etcd", ETCD_VERSION, signal), "bin/etcd");
}

/** A Kubernetes program at a version such as 1.34.3 or 1.34: the one on PATH if it fits, else conda-forge's. */
export async function kubernetesProgram(name: string, version: string, signal: AbortSignal): Promise<string> {
  const onPath = findOnPath(name);
  const reported = onPath && (await runProgram(onPath, ["--version"], signal).catch(() => ""));
  if (onPath && fits(/v(\d+\.\d+\.\d+)/.exec(reported ?? "")?.[1], version)) return onPath;
  const condaPackage = name === "kubelet" ? "kubernetes-node" : "kubernetes-server";
  const installed = installedVersions(condaPackage).find((candidate) => fits(candidate, version));
  return join(await condaPrefix(condaPackage, installed ?? version, signal), "bin", name);
}

const fits = (actual: string | undefined, wanted: string) => `${actual}.`.startsWith(`${wanted}.`);

/** Newest first. */
function installedVersions(condaPackage: string): string[] {
  const folder = join(cacheFolder(), "conda");
  return namesIn(folder)
    .filter((name) => name.startsWith(`${condaPackage}-`) && existsSync(join(folder, name, ".installed")))
    .map((name) => name.slice(condaPackage.length + 1))
    .sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
}
