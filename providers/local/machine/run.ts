import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Duplex } from "node:stream";
import type { ClusterRecord } from "../cluster/record.js";
import { pidOf } from "../host/daemon.js";
import { findOnPath, kubernetesProgram } from "../host/programs.js";
import { copyProgram, onDisk } from "./disk.js";
import { FETCHED_KUBELET, GUEST_PATH } from "./guestScripts.js";
import { initOf, stateOf } from "./real.js";

// The script arrives on standard input, so it is in no process's arguments.
const RECEIVE = `file=$(mktemp) && cat >"$file" && chmod +x "$file" || exit
"$file" </dev/null; status=$?; rm -f "$file"; exit $status`;
const ERROR_CHARACTERS = 2000;

/** Runs a script as root in the machine's namespaces, and resolves to what it printed. */
export async function runOnMachine(cluster: ClusterRecord, name: string, script: string, signal: AbortSignal) {
  signal.throwIfAborted();
  // Until it has booted, its first process still sees the host's files.
  const pid = stateOf(cluster, name) === "running" && pidOf(initOf(cluster, name));
  if (!pid) throw new Error(`${name} is not running`);
  const namespaces = ["--target", String(pid), "--mount", "--uts", "--ipc", "--net", "--pid"];
  const child = spawn(findOnPath("nsenter") ?? "nsenter", [...namespaces, "sh", "-c", RECEIVE], {
    detached: true,
    env: { PATH: GUEST_PATH, HOME: "/root", MUSTER_HOST_LISTENS: "1" },
    stdio: ["pipe", "pipe", "pipe", "pipe"],
  });
  const requests = child.stdio[3] as Duplex;
  serveKubelets(requests, onDisk(cluster, name, FETCHED_KUBELET), signal);
  child.stdin.on("error", () => {}).end(script);
  const read = async (stream: typeof child.stdout) => (await stream.setEncoding("utf8").toArray()).join("");
  try {
    const [output, errors] = await Promise.all([
      read(child.stdout),
      read(child.stderr),
      once(child, "exit", { signal }),
    ]);
    if (child.exitCode === 0) return output;
    const said = (errors.trim() || output.trim()).slice(-ERROR_CHARACTERS);
    throw new Error(`The script on ${name} ended with ${child.signalCode ?? `status ${child.exitCode}`}: ${said}`);
  } catch (error) {
    if (child.pid && child.exitCode === null && !child.signalCode) process.kill(-child.pid, "SIGKILL");
    signal.throwIfAborted();
    throw error;
  } finally {
    requests.destroy();
  }
}

/** Answers the machine's `muster-kubelet-source`, since only the host can reach conda-forge. */
function serveKubelets(requests: Duplex, destination: string, signal: AbortSignal): void {
  const fetchKubelet = async (version: string) => {
    if (!/^\d+\.\d+(\.\d+)?$/.test(version)) throw new Error('expected a version such as "1.34.3"');
    await copyProgram(await kubernetesProgram("kubelet", version, signal), destination);
    return "fetched";
  };
  createInterface({ input: requests })
    .on("error", () => {})
    .on("line", (version) => {
      void fetchKubelet(version)
        .catch((error: Error) => error.message.replace(/\s+/g, " "))
        .then((answer) => requests.write(`${answer}\n`, () => {}));
    });
}
