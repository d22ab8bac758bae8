import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { cacheFolder } from "../conda.js";
import { findOnPath, isExecutable, runProgram } from "../host/programs.js";

const VERSION = "0.8.0";

// The folder and lock are those of scripts/tools.sh, so the two never build at once.
const BUILD = `cd "$1" && exec 9>.lock && flock 9 && { test -x "$2" || {
  export CGO_ENABLED=0 GOWORK=off
  rm -f go.mod go.sum
  { go mod init tool && go get -tool sigs.k8s.io/kwok/cmd/kwok@v${VERSION} &&
    go build -ldflags "-s -w" -o "$2.partial" sigs.k8s.io/kwok/cmd/kwok; } >build.log 2>&1 &&
    mv "$2.partial" "$2" || { tail -n 5 build.log >&2; exit 1; }
}; }`;

const cached = () => join(cacheFolder(), "bin", `kwok-${VERSION}`);

export const findKwok = () => findOnPath("kwok") ?? [cached()].find(isExecutable);

export function requireKwok(): void {
  if (findKwok() || findOnPath("go")) return;
  throw new Error(
    `Simulated machines need kwok ${VERSION} on PATH or at ${cached()}, or Go 1.24 or later on PATH to build it there`,
  );
}

/** The first call on a host without kwok builds it, which takes minutes. */
export async function kwokProgram(signal: AbortSignal): Promise<string> {
  requireKwok();
  const found = findKwok();
  if (found) return found;
  const work = join(cacheFolder(), "go", `kwok-${VERSION}`);
  for (const folder of [work, join(cacheFolder(), "bin")]) mkdirSync(folder, { recursive: true });
  await runProgram("sh", ["-c", BUILD, "build", work, cached()], signal).catch((error: Error) => {
    signal.throwIfAborted();
    const { stderr } = error.cause as { stderr?: string };
    throw new Error(`Cannot build kwok ${VERSION} with Go: ${stderr?.trim()}`, { cause: error });
  });
  return cached();
}
