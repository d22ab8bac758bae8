// Starts a contender's processes, and reads from /proc what they and their children use.
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const { readIfPresent } = require("../dist/providers/local/host/files");

const SAMPLE_MS = 200;
const TICKS_PER_SECOND = 100;
const OUTPUT_KEPT = 4000;

function read(pid, file) {
  try {
    return readIfPresent(`/proc/${pid}/${file}`) ?? "";
  } catch {
    return "";
  }
}

function familyOf(pid) {
  let threads;
  try {
    threads = fs.readdirSync(`/proc/${pid}/task`);
  } catch {
    return [];
  }
  const children = threads.flatMap((thread) => read(pid, `task/${thread}/children`).match(/\d+/g) ?? []);
  return [pid, ...children.flatMap(familyOf)];
}

const megabytes = (pid, field) => (Number(read(pid, "status").split(`${field}:`)[1]?.match(/\d+/)) * 1024) / 1e6 || 0;

function cpuSecondsOf(pid) {
  const fields = read(pid, "stat").split(") ").at(-1).split(" ");
  return (Number(fields[11]) + Number(fields[12])) / TICKS_PER_SECOND || 0;
}

class Processes {
  running = new Set();

  constructor() {
    process.on("exit", () => this.stop());
  }

  /** Resolves when the program succeeds, and rejects with the end of its output when it does not. */
  async run(program, args, env = {}) {
    const child = spawn(program, args, { env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "pipe"] });
    let output = "";
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk) => (output = (output + chunk).slice(-OUTPUT_KEPT)));
    }
    this.running.add(child);
    const [code, signal] = await once(child, "close").finally(() => this.running.delete(child));
    if (code !== 0) throw new Error(`${program} ended with ${code ?? signal}:\n${output}`);
  }

  /** Runs a file of programs/ in a new Node.js process. */
  runProgram(name, settings, env) {
    return this.run(process.execPath, [require.resolve(`./programs/${name}`), JSON.stringify(settings)], env);
  }

  /** Samples until the returned function is called, which gives the peaks. */
  measure() {
    const peaks = {};
    const note = (key, value) => (peaks[key] = Math.max(peaks[key] ?? 0, value));
    const timer = setInterval(() => {
      const pids = this.pids();
      const resident = pids.reduce((sum, pid) => sum + megabytes(pid, "VmRSS"), 0);
      note("peakMegabytes", Math.round(resident));
      for (const pid of pids.filter((pid) => read(pid, "cmdline").includes("dynamic-provider"))) {
        note("providerMegabytes", Math.round(megabytes(pid, "VmHWM")));
        note("providerCpuSeconds", cpuSecondsOf(pid));
      }
    }, SAMPLE_MS).unref();
    return () => (clearInterval(timer), peaks);
  }

  pids() {
    return [...this.running].flatMap(({ pid }) => familyOf(pid));
  }

  stop() {
    for (const pid of this.pids()) {
      try {
        process.kill(Number(pid), "SIGKILL");
      } catch (error) {
        if (error.code !== "ESRCH") throw error;
      }
    }
  }
}

module.exports = { cpuSecondsOf, Processes };
