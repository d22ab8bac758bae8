// With `--target`, `--exclude` or `--continue-on-error`, the engine may delete a pool and never mention its successor
// to the provider. Only the program knows of it, and that is another process, so it leaves a note.
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { digest } from "../../support/identifiers.js";

const note = z.object({ enginePort: z.string(), urns: z.array(z.string()) });

const portOf = (address: string) => address.split(":").at(-1) ?? "";
/** One file for each user and stack, which each run overwrites. */
const fileFor = (urn: string) => join(tmpdir(), `muster-pools-${digest([homedir(), urn.split("::", 2)], 16)}.json`);

/** The URNs of the pools that this engine's program has declared in the stack of `urn`. */
export function declaredPools(engineAddress: string, urn: string): string[] {
  try {
    const { enginePort, urns } = note.parse(JSON.parse(readFileSync(fileFor(urn), "utf8")));
    return enginePort === portOf(engineAddress) ? urns : [];
  } catch {
    return [];
  }
}

export function declarePool(engineAddress: string, urn: string): void {
  const urns = [...declaredPools(engineAddress, urn), urn];
  try {
    rmSync(fileFor(urn), { force: true });
    writeFileSync(fileFor(urn), JSON.stringify({ enginePort: portOf(engineAddress), urns }), {
      flag: "wx",
      mode: 0o600,
    });
  } catch {
    // A run without those options needs no note.
  }
}
