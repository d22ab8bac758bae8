// YAML as Helm reads it.
import { CST, Lexer, parseAllDocuments, type Tags } from "yaml";

/** Helm reads YAML 1.1, where `0644` is octal and `yes` is true, but leaves dates and times as text. */
const helmTags = (tags: Tags) =>
  tags.filter((tag) => typeof tag === "string" || !(tag.tag.endsWith(":timestamp") || tag.format === "TIME"));

// Warnings quote the line, which may be Secret data.
const OPTIONS = { version: "1.1", customTags: helmTags, uniqueKeys: false, logLevel: "silent" } as const;
const CLOSED_QUOTES = /^("[^"\\]*(\\[^][^"\\]*)*"|('[^']*')+)$/;

/** As far as they can be read. It is for Helm to say what is wrong with them. */
export function parseDocuments(source: string): unknown[] {
  const text = source.replace(/\r\n?/g, "\n");
  let documents = [...parseAllDocuments(text, OPTIONS)];
  if (documents.some(({ errors }) => errors.length > 0)) documents = [...parseAllDocuments(indented(text), OPTIONS)];
  return documents.map((document): unknown => {
    try {
      return document.toJS({ maxAliasCount: -1 });
    } catch {
      return undefined;
    }
  });
}

/**
 * Between brackets or quotes, Helm's parser ignores indentation. The standard ends the value at a line that is indented
 * too little, as those of `toPrettyJson` are, and what follows is lost. Indenting such lines does not change the value.
 */
function indented(text: string, after = -1): string {
  for (const { start, isClosed } of enclosedValues(text)) {
    if (isClosed || start <= after) continue;
    // At the top of a document, any indentation will do.
    const [whole] = enclosedValues(text.slice(start));
    if (!whole?.isClosed) break;
    const margin = " ".repeat(start - text.lastIndexOf("\n", start));
    const value = text.slice(start, start + whole.end).replaceAll("\n", `\n${margin}`);
    return indented(text.slice(0, start) + value + text.slice(start + whole.end), start);
  }
  return text;
}

/** The outermost values in brackets or quotes. */
function* enclosedValues(text: string): Generator<{ start: number; end: number; isClosed: boolean }> {
  let [start, end, depth, previous] = [0, 0, 0, ""];
  for (const token of new Lexer().lex(text)) {
    const type = (previous === CST.SCALAR ? undefined : CST.tokenType(token)) ?? "";
    previous = token;
    if (depth === 0) start = end;
    if (!["doc-mode", "scalar", "flow-error-end"].includes(type)) end += token.length;
    const isQuoted = type.endsWith("quoted-scalar");
    if (type === "flow-error-end" || (isQuoted && !CLOSED_QUOTES.test(token))) {
      depth = 0;
      yield { start, end, isClosed: false };
    } else if (/^flow-(map|seq)-start$/.test(type)) depth++;
    else if (/^flow-(map|seq)-end$/.test(type) ? depth > 0 && --depth === 0 : isQuoted && depth === 0) {
      yield { start, end, isClosed: true };
    }
  }
}
