import { existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { join, posix } from "node:path";
import { readTextFile } from "../../inputs/textFile.js";

type Ignores = (path: string, isFolder: boolean) => boolean;

/** The files that Helm loads from a chart's folder, as sorted paths within it. Links are followed, as Helm does. */
export function chartFiles(root: string): string[] {
  const ignores = readHelmignore(root);
  const walk = (folder: string, above: string[]): string[] => {
    const real = realpathSync(join(root, folder));
    if (above.includes(real)) throw new Error(`the link ${join(root, folder)} leads back to a folder above it`);
    return readdirSync(real)
      .sort()
      .flatMap((name) => {
        const path = posix.join(folder, name);
        const stats = statSync(join(root, path), { throwIfNoEntry: false });
        if (!stats || ignores(path, stats.isDirectory())) return [];
        return stats.isDirectory() ? walk(path, [...above, real]) : stats.isFile() ? [path] : [];
      });
  };
  return walk("", []);
}

/** A rule that is not understood here ignores nothing, which at worst takes a harmless edit for a change. */
function readHelmignore(root: string): Ignores {
  const file = join(root, ".helmignore");
  const lines = existsSync(file) ? readTextFile(file).split("\n") : [];
  // Git's own files change with every fetch, and no chart reads them.
  const rules = [...lines.map((line) => line.trim()), "templates/.?*", ".git/"]
    .filter((line) => line && !/^[#!]|[[\\]/.test(line))
    .map(ruleOf);
  return (path, isFolder) => rules.some((rule) => rule(path, isFolder));
}

function ruleOf(line: string): Ignores {
  const glob = line.replace(/\/$/, "");
  const source = glob
    .replace(/^\//, "")
    .replace(/[.+^${}()|\]]/g, "\\$&")
    .replaceAll("?", "[^/]")
    .replace(/\*+/g, "[^/]*");
  const pattern = new RegExp(`^${source}$`);
  return (path, isFolder) =>
    (isFolder || !line.endsWith("/")) && pattern.test(glob.includes("/") ? path : posix.basename(path));
}
