import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { readIfPresent } from "./files.js";

export const CGROUP_ROOT = "/sys/fs/cgroup";
const V2_CONTROLLERS = ["cpu", "cpuset", "memory", "pids"];
const REMOVAL_MS = 10_000;

/** Where cgroups are mounted: the root itself on v2, and a folder for each hierarchy on v1. */
export function hierarchies(): string[] {
  if (existsSync(join(CGROUP_ROOT, "cgroup.controllers"))) return [CGROUP_ROOT];
  const mounts = readFileSync("/proc/self/mounts", "utf8").matchAll(/^\S+ (\S+) cgroup2? /gm);
  return [...new Set([...mounts].map(([, folder = ""]) => folder))].filter((folder) => dirname(folder) === CGROUP_ROOT);
}

/** Makes a cgroup of this name in every hierarchy. */
export function makeCgroup(name: string): void {
  for (const hierarchy of hierarchies()) {
    mkdirSync(join(hierarchy, name), { recursive: true });
    if (hierarchy === CGROUP_ROOT) delegateControllers();
    // A v1 cpuset takes no process until it has processors and memory.
    for (const file of ["cpuset.cpus", "cpuset.mems"]) {
      const inherited = hierarchy !== CGROUP_ROOT && readIfPresent(join(hierarchy, file));
      if (inherited) writeFileSync(join(hierarchy, name, file), inherited);
    }
  }
}

function delegateControllers(): void {
  const listed = (file: string) => readFileSync(join(CGROUP_ROOT, file), "utf8").trim().split(" ");
  const [available, enabled] = [listed("cgroup.controllers"), listed("cgroup.subtree_control")];
  for (const controller of V2_CONTROLLERS.filter((name) => available.includes(name) && !enabled.includes(name))) {
    try {
      writeFileSync(join(CGROUP_ROOT, "cgroup.subtree_control"), `+${controller}`);
    } catch (cause) {
      throw new Error(
        `Cannot enable the ${controller} controller in ${CGROUP_ROOT}/cgroup.subtree_control. In a container, first move its processes into a cgroup below the root`,
        { cause },
      );
    }
  }
}

/** Removes the cgroup and those that containers left below it. Its processes must have been killed. */
export async function removeCgroup(name: string): Promise<void> {
  const deadline = Date.now() + REMOVAL_MS;
  for (;;) {
    try {
      for (const hierarchy of hierarchies()) removeBranch(join(hierarchy, name));
      return;
    } catch (error) {
      // The kernel counts a process for a moment after it has ended.
      if (Date.now() > deadline) throw error;
      await delay(50);
    }
  }
}

function removeBranch(folder: string): void {
  if (!existsSync(folder)) return;
  for (const entry of readdirSync(folder, { withFileTypes: true })) {
    if (entry.isDirectory()) removeBranch(join(folder, entry.name));
  }
  rmdirSync(folder);
}
