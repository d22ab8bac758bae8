const { KubeError } = require("../product.js");
const { selectorOf } = require("./selectors.js");

function mergePatch(target, patch) {
  if (typeof patch !== "object" || Array.isArray(patch)) return patch;
  const merged = { ...target };
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete merged[key];
    else if (value !== undefined) merged[key] = mergePatch(merged[key], value);
  }
  return merged;
}

/** The API server's objects of one kind. They are never changed in place, and their names are unique. */
class Store {
  objects = new Map();
  history = [];
  watchers = new Set();

  constructor(clock) {
    this.clock = clock;
  }

  get(name) {
    return this.objects.get(name);
  }

  all() {
    return [...this.objects.values()];
  }

  get version() {
    return `${this.history.length}`;
  }

  put(object) {
    const previous = this.get(object.metadata.name);
    const before = previous?.metadata;
    const resourceVersion = `${this.history.length + 1}`;
    const uid = before?.uid ?? `${object.metadata.name}#${resourceVersion}`;
    const creationTimestamp = before?.creationTimestamp ?? this.clock.timestamp;
    const stored = { ...object, metadata: { ...object.metadata, uid, resourceVersion, creationTimestamp } };
    this.objects.set(stored.metadata.name, stored);
    return this.#announce(before ? "MODIFIED" : "ADDED", stored, previous);
  }

  patch(name, patch) {
    return this.get(name) && this.put(mergePatch(this.get(name), patch));
  }

  remove(name) {
    const object = this.get(name);
    if (!this.objects.delete(name)) return;
    const metadata = { ...object.metadata, resourceVersion: `${this.history.length + 1}` };
    this.#announce("DELETED", { ...object, metadata }, object);
  }

  /** The object, if it exists and meets the preconditions. */
  require(name, { uid = undefined, resourceVersion = undefined } = {}) {
    const object = this.get(name);
    if (!object) throw new KubeError(404, `${name} not found`);
    const { metadata } = object;
    if ((uid && uid !== metadata.uid) || (resourceVersion && resourceVersion !== metadata.resourceVersion)) {
      throw new KubeError(409, `${name} has been modified`);
    }
    return object;
  }

  serve(request) {
    const { method, name, namespace, body } = request;
    if (method === "GET" && !name) {
      return { items: this.all().filter(selectorOf(request)), metadata: { resourceVersion: this.version } };
    }
    if (name && this.get(name)?.metadata.namespace !== namespace) throw new KubeError(404, `${name} not found`);
    if (method === "POST") {
      if (this.get(body.metadata.name)) throw new KubeError(409, `${body.metadata.name} already exists`);
      return this.put(body);
    }
    const object = this.require(name, body?.preconditions ?? body?.metadata);
    if (method === "PUT") return this.put(body);
    if (method === "PATCH") return this.patch(name, body);
    if (method === "DELETE") this.remove(name);
    return object;
  }

  #announce(type, object, previous) {
    const event = { type, object, previous };
    this.history.push(event);
    for (const watcher of this.watchers) watcher(event);
    return object;
  }
}

module.exports = { Store };
