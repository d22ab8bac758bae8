import { stripVTControlCharacters } from "node:util";
import { scrub } from "./scrub.js";

const MOST_LINES = 100;
/** cloud-init prints the SSH keys after the join, where they would push a failed step out of the quoted lines. */
const SSH_KEYS = /SSH HOST KEY|\b(ssh-(rsa|dss|ed25519)|ecdsa-sha2-\w+) AAAA|\d+ SHA256:\S{43}|#{20}|^ci-info: /;

/** The last lines of a serial console, without colours, padding, SSH keys or anything in the shape of a token. */
export function consoleTail(output: string): string {
  const lines = output
    .replaceAll("\0", "")
    .split(/[\r\n]+/)
    .filter((line) => line.trim() && !SSH_KEYS.test(line));
  return lines
    .slice(-MOST_LINES)
    .map((line) => scrub(stripVTControlCharacters(line)))
    .join("\n");
}
