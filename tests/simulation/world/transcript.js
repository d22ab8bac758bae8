const { createHash } = require("node:crypto");

const sortKeys = (_, value) =>
  value?.constructor === Object
    ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
    : value;

/** A write to the API server, without what is worded for people or drawn from real chance. */
function describeWrite({ method, kind: { kind }, name, subresource, body }) {
  if (kind === "Secret" || kind === "Event") return `${method} ${kind}`;
  const detail =
    kind === "Node" || kind === "Pod" ? JSON.stringify(subresource ? body.deleteOptions : body, sortKeys) : "";
  return `${method} ${kind}${subresource ? `/${subresource}` : ""} ${name ?? body.metadata.name} ${detail}`;
}

/** Every action that Muster takes in a story, with its time. Equal digests mean equal behaviour. */
class Transcript {
  #hash = createHash("sha256");

  add(time, action) {
    this.#hash.update(`${time} ${action}\n`);
  }

  digest() {
    return this.#hash.copy().digest("hex").slice(0, 16);
  }
}

module.exports = { describeWrite, Transcript };
