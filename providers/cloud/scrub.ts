import type { MachineRequest } from "../contract.js";

const HIDDEN = "[hidden]";
const LONGEST_MESSAGE = 1500;
/** A shorter line of user data, such as `set -e`, could be part of an innocent message. */
const SHORTEST_TELLING_LINE = 16;
const SECRET_SHAPES = [
  /(?<![a-z0-9])[a-z0-9]{6}\.[a-z0-9]{16}(?![a-z0-9])/g, // a bootstrap token
  /(?<=Bearer )[\w.~+/=-]{16,}/gi,
  /[A-Za-z0-9+/]{80,}={0,2}/g, // base64, perhaps cut short
];

/**
 * A cloud's message without the user data, tokens and credentials that it may quote. Put only this text in the error
 * you throw, and no `cause`: an SDK's error holds the request.
 */
export function scrub(
  message: string,
  join?: Pick<MachineRequest["join"], "userData" | "token">,
  credentials: (string | undefined)[] = [],
): string {
  const userData = join?.userData ?? "";
  const lines = userData.split("\n").map((line) => line.trim());
  const secrets = [
    userData,
    ...lines.filter((line) => line.length >= SHORTEST_TELLING_LINE).sort((a, b) => b.length - a.length),
    join?.token,
    ...credentials,
  ];
  let text = message;
  for (const secret of secrets) {
    if (secret) for (const spelling of spellingsOf(secret)) text = text.replaceAll(spelling, HIDDEN);
  }
  for (const shape of SECRET_SHAPES) text = text.replace(shape, HIDDEN);
  return text.length > LONGEST_MESSAGE ? `${text.slice(0, LONGEST_MESSAGE)}…` : text;
}

function spellingsOf(secret: string): string[] {
  const base64 = Buffer.from(secret).toString("base64");
  return [secret, JSON.stringify(secret).slice(1, -1), base64, encodeURIComponent(base64)];
}
