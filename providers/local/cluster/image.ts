import { createHash } from "node:crypto";
import { chmodSync, copyFileSync, existsSync, mkdirSync, readFileSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { removeTree, writeWhole } from "../host/files.js";
import { runProgram } from "../host/programs.js";
import { findRuntime } from "../host/requirements.js";
import { type ClusterRecord, folderOf } from "./record.js";

/** Every machine has this image, since none can pull one. It is also the sandbox image. */
export const BUSYBOX_IMAGE = "muster.local/busybox:1";

export const imagePath = (cluster: ClusterRecord) => folderOf(cluster, "busybox.tar");
export const goArchitecture = () => (process.arch === "x64" ? "amd64" : process.arch);

/** Packs the host's static busybox as an image archive. */
export async function ensureImage(cluster: ClusterRecord, signal: AbortSignal): Promise<void> {
  if (existsSync(imagePath(cluster))) return;
  const { busybox } = findRuntime().programs;
  const work = folderOf(cluster, "image");
  const layer = join(work, "layer");
  await removeTree(work);
  for (const [folder, mode] of Object.entries({ ".": 0o755, bin: 0o755, etc: 0o755, tmp: 0o1777 })) {
    mkdirSync(join(layer, folder), { recursive: true });
    chmodSync(join(layer, folder), mode);
  }
  copyFileSync(busybox, join(layer, "bin/busybox"));
  const applets = (await runProgram(busybox, ["--list"], signal)).trim().split("\n");
  for (const applet of applets) if (applet !== "busybox") symlinkSync("busybox", join(layer, "bin", applet));
  await runProgram("tar", ["-cf", join(work, "layer.tar"), "-C", layer, "bin", "etc", "tmp"], signal);

  const digest = createHash("sha256").update(readFileSync(join(work, "layer.tar")));
  const config = {
    architecture: goArchitecture(),
    os: "linux",
    config: { Env: ["PATH=/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"], Cmd: ["sleep", "2147483647"] },
    rootfs: { type: "layers", diff_ids: [`sha256:${digest.digest("hex")}`] },
  };
  const manifest = [{ Config: "config.json", RepoTags: [BUSYBOX_IMAGE], Layers: ["layer.tar"] }];
  writeWhole(join(work, "config.json"), JSON.stringify(config));
  writeWhole(join(work, "manifest.json"), JSON.stringify(manifest));
  const archive = join(work, "image.tar");
  await runProgram("tar", ["-cf", archive, "-C", work, "manifest.json", "config.json", "layer.tar"], signal);
  renameSync(archive, imagePath(cluster));
  await removeTree(work);
}
