import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { dirname } from "node:path";

const TAIL_BYTES = 8192;

function ifPresent<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    // A file under /proc answers ESRCH when its process ends during the read.
    if (["ENOENT", "ENOTDIR", "ESRCH"].includes((error as NodeJS.ErrnoException).code ?? "")) return undefined;
    throw error;
  }
}

export const readIfPresent = (path: string) => ifPresent(() => fs.readFileSync(path, "utf8"));
export const namesIn = (folder: string) => ifPresent(() => fs.readdirSync(folder)) ?? [];
export const removeTree = (path: string) => fs.promises.rm(path, { recursive: true, force: true, maxRetries: 3 });

export function readJson<T>(path: string): T | undefined {
  const text = readIfPresent(path);
  return text === undefined ? undefined : (JSON.parse(text) as T);
}

/** Writes the whole file or none of it. */
export function writeWhole(path: string, content: string, mode = 0o600): void {
  fs.mkdirSync(dirname(path), { recursive: true });
  const draft = `${path}.${randomUUID()}`;
  fs.writeFileSync(draft, content, { mode });
  fs.renameSync(draft, path);
}

/** Takes `path` for `holder` unless it is taken, and returns whoever holds it. Safe between processes. */
export function claim(path: string, holder: string): string {
  fs.mkdirSync(dirname(path), { recursive: true });
  try {
    fs.symlinkSync(holder, path);
    return holder;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
    return holderOf(path) ?? claim(path, holder);
  }
}

export const holderOf = (path: string) => ifPresent(() => fs.readlinkSync(path));

export function lastLines(path: string, count: number): string {
  const file = ifPresent(() => fs.openSync(path, "r"));
  if (file === undefined) return "";
  try {
    const tail = Buffer.alloc(TAIL_BYTES);
    const length = fs.readSync(file, tail, 0, TAIL_BYTES, Math.max(0, fs.fstatSync(file).size - TAIL_BYTES));
    return tail.toString("utf8", 0, length).trim().split("\n").slice(-count).join("\n");
  } finally {
    fs.closeSync(file);
  }
}
