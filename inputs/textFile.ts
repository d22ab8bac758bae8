import { readFileSync } from "node:fs";

/** Reads a text file as editors and PowerShell save it: UTF-8 or UTF-16, with or without a byte order mark. */
export function readTextFile(path: string): string {
  const bytes = readFileSync(path);
  const mark = bytes.subarray(0, 2).toString("hex");
  return new TextDecoder(mark === "fffe" ? "utf-16le" : mark === "feff" ? "utf-16be" : "utf-8").decode(bytes);
}
