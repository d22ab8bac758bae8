// The engine makes the same calls to the plugin in a destroy as in an `up` whose program has no Muster component left.
// Only its command line tells them apart.
import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { promisify } from "node:util";

const DESTROY = ["destroy", "down", "dn"];
const UPDATE = ["up", "update", "watch"];

/** False in doubt, such as on Windows or behind a launcher that does not `exec`. The user can then say so. */
export async function isStartedByDestroy(): Promise<boolean> {
  if (process.env.MUSTER_DESTROY === "true") return true;
  const words = await engineWords(process.ppid).catch((): string[] => []);
  // Any word may be the value of a flag, so a line with both kinds is doubt.
  return DESTROY.some((word) => words.includes(word)) && !UPDATE.some((word) => words.includes(word));
}

async function engineWords(pid: number): Promise<string[]> {
  const [parent, program = "", ...words] = (await describeProcess(pid)).trim().split(/[\s\0]+/);
  // A plugin from source is started through the language host.
  return program.endsWith("pulumi-language-nodejs") ? engineWords(Number(parent)) : words;
}

/** Its parent's id and its command line. macOS has no /proc, and a slim image has no `ps`. */
async function describeProcess(pid: number): Promise<string> {
  if (process.platform !== "linux") {
    return (await promisify(execFile)("/bin/ps", ["-ww", "-o", "ppid=", "-o", "args=", "-p", `${pid}`])).stdout;
  }
  const parent = /^PPid:\s*(\d+)/m.exec(await readFile(`/proc/${pid}/status`, "utf8"))?.[1];
  return `${parent} ${await readFile(`/proc/${pid}/cmdline`, "utf8")}`;
}
