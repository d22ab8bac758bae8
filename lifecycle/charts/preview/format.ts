import { HIDDEN } from "../redaction.js";
import { type FieldChange, formatPath } from "./fieldChanges.js";

const MOST_LINES_OF_TEXT = 10;
const LONGEST_VALUE = 200;

export const indent = (lines: string[], depth = 2) => lines.map((line) => " ".repeat(depth) + line);

/** The lines of the first few items, then how many more there are. */
export function cut<T>(items: T[], most: number, noun: string, linesOf: (item: T) => string[]): string[] {
  const more = items.length - most;
  const count = more > 0 ? [`… and ${more} more ${noun}${more === 1 ? "" : "s"}`] : [];
  return [...items.slice(0, most).flatMap(linesOf), ...count];
}

function shorten(text: string): string {
  return text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}… (${text.length} characters)` : text;
}

/** `printed` is the old and the new value, if they are to be shown. */
export function formatChange(change: FieldChange, printed?: [string, string]): string[] {
  const sign = change.before === undefined ? "+" : change.after === undefined ? "-" : "~";
  const field = `${sign} ${formatPath(change.path)}`;
  if (!printed) return [field];
  const [before, after] = [sign === "+" ? undefined : printed[0], sign === "-" ? undefined : printed[1]];
  const present = [before, after].filter((text) => text !== undefined);
  if (present.every((text) => text === HIDDEN)) return [`${field}: ${HIDDEN}`];
  if (!present.some((text) => text.includes("\n"))) return [`${field}: ${present.map(shorten).join(" → ")}`];
  const [olds, news] = [before?.split("\n") ?? [], after?.split("\n") ?? []];
  const lines = [...lacking(news, olds).map((line) => `- ${line}`), ...lacking(olds, news).map((line) => `+ ${line}`)];
  if (lines.length === 0) return [`${field}: its lines were reordered, or differ in a hidden part`];
  return [
    `${field}:`,
    ...indent(
      cut(lines, MOST_LINES_OF_TEXT, "line", (line) => [shorten(line)]),
      4,
    ),
  ];
}

/** The lines that `others` has fewer times. */
function lacking(others: string[], lines: string[]): string[] {
  const counts = new Map<string, number>();
  for (const line of others) counts.set(line, (counts.get(line) ?? 0) + 1);
  return lines.filter((line) => {
    const left = counts.get(line) ?? 0;
    counts.set(line, left - 1);
    return left <= 0 && line.trim() !== "";
  });
}
