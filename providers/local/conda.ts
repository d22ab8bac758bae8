import { execFile } from "node:child_process";
import { existsSync, mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

export function cacheFolder(): string {
  return process.env.MUSTER_CACHE || join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "muster");
}

// The marker is written last, so an install that was cut short is done again.
const INSTALL = `test -e "$1/.installed" || {
  rm -rf "$1" && micromamba create -y -p "$1" --override-channels -c conda-forge "$2" >/dev/null && touch "$1/.installed"
}`;

/** The folder that holds a conda-forge package, which is installed into the user's cache on first use. */
export async function condaPrefix(name: string, version: string, signal?: AbortSignal): Promise<string> {
  const folder = join(cacheFolder(), "conda");
  const prefix = join(folder, `${name}-${version}`);
  if (existsSync(join(prefix, ".installed"))) return prefix;
  mkdirSync(folder, { recursive: true });
  const command = [join(folder, ".lock"), "sh", "-c", INSTALL, "install", prefix, `${name}=${version}`];
  await promisify(execFile)("flock", command, { signal }).catch(
    (cause: Error & { code?: unknown; stderr?: string }) => {
      if (/does not exist \(perhaps a typo/.test(cause.stderr ?? "")) {
        throw new Error(`Version ${version} of ${name} does not exist on conda-forge`, { cause });
      }
      const reason = cause.code === 127 ? "micromamba is not on PATH" : cause.stderr?.trim() || cause.message;
      throw new Error(`Cannot install ${name} ${version} from conda-forge: ${reason}`, { cause });
    },
  );
  return prefix;
}
