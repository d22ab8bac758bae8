// Finds values in a message. Templates, YAML, Go and the API server each quote, escape, encode and cut them in their own
// way, so what is compared is the letters and digits alone.

export interface Span {
  start: number;
  end: number;
}

/** For values that are only likely to be secret, ordinary words are not given up for a small likeness. */
export type Secrecy = "certain" | "likely";

/** Anything shorter turns up in messages by chance. */
export const SHORTEST_MATCH = 6;
/** A longer secret is a key or a whole file, which shares ordinary words with any message. */
const LONGEST_PASSWORD = 64;

const ESCAPES = /\\+(u[0-9a-f]{4}|x[0-9a-f]{2}|[ntr])|%[0-9a-f]{2}|&#?\w{2,4};/gi;
const LETTER = /[0-9a-z\u00c0-\ud7ff]/i;
const NOT_ORDINARY = /\d|[A-Z][a-z]?[A-Z]|[\u00c0-\ud7ff]/;

const withoutEscapes = (text: string) => text.replace(ESCAPES, (escape) => " ".repeat(escape.length));
const lettersOf = (text: string) =>
  withoutEscapes(text)
    .replace(/[^0-9a-z\u00c0-\ud7ff]/gi, "")
    .replace(/[A-Z]+/g, (capitals) => capitals.toLowerCase());

/** Where the text holds one of the values, or a telling part of one. */
export function findSpellings(text: string, values: string[], secrecy: Secrecy): Span[] {
  const findParts = partFinder(text);
  return [...new Set(values)].flatMap((value) => {
    if (/^(true|false|null|\s*)$/.test(value)) return [];
    const isPassword = secrecy === "certain" && value.length <= LONGEST_PASSWORD;
    const lines = new Set([value, ...value.split("\n").map((line) => line.trim())]);
    const whole = [...lines].filter((line) => line === value || line.length >= SHORTEST_MATCH).flatMap(escapedForms);
    const parts = [value, ...base64Forms(value)].flatMap((form) => findParts(form, isPassword));
    return [
      ...[...new Set([...whole, Buffer.from(value).toString("base64")])].flatMap((form) =>
        findWhole(text, form, isPassword),
      ),
      ...parts.map((span) => withPunctuation(text, span, value)),
    ];
  });
}

function escapedForms(value: string): string[] {
  const json = (text: string) => JSON.stringify(text).slice(1, -1);
  const goJson = json(value).replace(/[<>&]/g, (mark) => `\\u00${mark.charCodeAt(0).toString(16)}`);
  const once = [json(value), goJson, value.replaceAll("'", "''")];
  return [value, ...once, ...once.map(json), encodeURIComponent(value.toWellFormed())];
}

/** Inside a longer text that was encoded, a value starts at any of three offsets. */
const base64Forms = (value: string) => [0, 1, 2].map((skip) => Buffer.from(value).subarray(skip).toString("base64"));

/** A short value counts between quotes, and a short password also as a word of its own. */
function findWhole(text: string, form: string, isPassword: boolean): Span[] {
  const spans: Span[] = [];
  for (let start = text.indexOf(form); start >= 0; start = text.indexOf(form, start + form.length)) {
    const end = start + form.length;
    const [before, after] = [text[start - 1] ?? "", text[end] ?? ""];
    const isQuoted = /["'`]/.test(before) && /["'`\\]/.test(after);
    const isWord = isPassword && form.length >= 3 && !LETTER.test(before + after);
    if (form.length >= SHORTEST_MATCH || isQuoted || isWord) spans.push({ start, end });
  }
  return spans;
}

/** Indexes the text once, since the values can be thousands of times its size. */
function partFinder(text: string): (value: string, isPassword: boolean) => Span[] {
  const letters = lettersOf(text);
  const places = [...withoutEscapes(text).matchAll(new RegExp(LETTER, "gi"))].map(({ index }) => index);
  const starts = new Map<string, number[]>();
  for (let at = 0; at + SHORTEST_MATCH <= letters.length; at++) {
    const key = letters.slice(at, at + SHORTEST_MATCH);
    if (!starts.get(key)?.push(at)) starts.set(key, [at]);
  }
  return (value, isPassword) => {
    const sought = lettersOf(value);
    const spans: Span[] = [];
    for (let from = 0; from + SHORTEST_MATCH <= sought.length; from++) {
      for (const at of starts.get(sought.slice(from, from + SHORTEST_MATCH)) ?? []) {
        if (from > 0 && letters[at - 1] === sought[from - 1]) continue;
        let length = SHORTEST_MATCH;
        while (from + length < sought.length && letters[at + length] === sought[from + length]) length++;
        const span = { start: places[at] ?? 0, end: (places[at + length - 1] ?? 0) + 1 };
        const isWord = !LETTER.test(text.charAt(span.start - 1) + text.charAt(span.end));
        const isTelling =
          (isWord && 2 * length >= sought.length) || NOT_ORDINARY.test(text.slice(span.start, span.end));
        if (isPassword || isTelling) spans.push(span);
      }
    }
    return spans;
  };
}

/** Takes in the marks that a password starts or ends with. */
function withPunctuation(text: string, { start, end }: Span, value: string): Span {
  const marks = [/^[^\w\s]*/.exec(value)?.[0], /[^\w\s]*$/.exec(value.slice(-LONGEST_PASSWORD))?.[0]];
  while (start > 0 && marks[0]?.includes(text.charAt(start - 1))) start--;
  while (end < text.length && marks[1]?.includes(text.charAt(end))) end++;
  return { start, end };
}
