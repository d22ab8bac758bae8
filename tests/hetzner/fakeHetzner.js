// The Hetzner Cloud API, as far as Muster uses it. goClient.test.js holds it against Hetzner's own client.
const { randomBytes } = require("node:crypto");
const { once } = require("node:events");
const http = require("node:http");
const { text } = require("node:stream/consumers");
const { FakeProject, Refusal } = require("./fakeProject.js");

const RATE_LIMIT = 3600;
const MOST_PER_PAGE = 50;
const COLLECTIONS = "servers|server_types|locations|images|networks|firewalls|placement_groups|ssh_keys";
const ROUTE = new RegExp(`^/v1/(${COLLECTIONS}|actions)(?:/(\\d+))?(/actions)?(?:/(reset|poweron))?$`);
const REAL_CLOCK = { now: Date.now, after: (ms, callback) => setTimeout(callback, ms) };

const notFound = (what) => new Refusal(404, "not_found", `${what} not found`);

class FakeHetzner {
  constructor(options = {}) {
    this.options = { clock: REAL_CLOCK, durations: { create: 5, start: 5, delete: 5 }, ...options };
    this.reset();
  }

  reset() {
    this.projects = new Map();
    this.requests = [];
    /** Sees each request first. It may answer with `{ status, body }`, or call `serve` and change the answer. */
    this.intercept = (request, serve) => serve();
    this.allowance = { left: RATE_LIMIT, at: this.options.clock.now(), least: RATE_LIMIT };
    this.project = new FakeProject(1000, this.options);
    this.token = this.newToken();
  }

  /** For this project, or for an empty one. */
  newToken({ otherProject = false } = {}) {
    const token = randomBytes(32).toString("hex");
    this.projects.set(token, otherProject ? new FakeProject(900_000, this.options) : this.project);
    return token;
  }

  async start() {
    this.server = http.createServer(async (request, response) => {
      const { method, url, headers } = request;
      const answer = this.answer(method, url, headers.authorization, await text(request));
      if (!answer) return void response.destroy();
      response.writeHead(answer.status, answer.headers).end(answer.text);
    });
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${this.server.address().port}/v1`;
    return this;
  }

  stop() {
    this.server.closeAllConnections();
    return once(this.server.close(), "close");
  }

  names() {
    return this.project.servers.map(({ name }) => name).sort();
  }

  /** The requests that match a pattern such as /^POST \/v1\/servers$/. */
  sent(pattern) {
    return this.requests.filter(({ line }) => pattern.test(line));
  }

  /** Nothing if the connection is to be dropped. */
  answer(method, address, authorization, bodyText) {
    const { pathname, searchParams: query } = new URL(address, "http://fake");
    const request = { method, pathname, query, line: `${method} ${pathname}`, body: bodyText && JSON.parse(bodyText) };
    this.requests.push(request);
    const answer = this.intercept(request, () => {
      try {
        this.#spend();
        const project = this.projects.get(authorization?.replace("Bearer ", ""));
        if (!project) throw new Refusal(401, "unauthorized", "unable to authenticate");
        return { status: method === "POST" ? 201 : 200, body: serve(project, request) };
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        return refusal(error.status, error.code, error.message, error.details);
      }
    });
    const { left, at } = this.allowance;
    const headers = {
      "content-type": "application/json",
      "ratelimit-limit": RATE_LIMIT,
      "ratelimit-remaining": Math.floor(left),
      "ratelimit-reset": Math.ceil(at / 1000 + RATE_LIMIT - left),
    };
    return answer && { text: JSON.stringify(answer.body), headers, ...answer };
  }

  /** One request comes back each second. */
  #spend() {
    const { allowance } = this;
    const now = this.options.clock.now();
    Object.assign(allowance, { left: Math.min(RATE_LIMIT, allowance.left + (now - allowance.at) / 1000), at: now });
    if (allowance.left < 1) throw new Refusal(429, "rate_limit_exceeded", "limit of 3600 requests per hour reached");
    allowance.least = Math.min(allowance.least, --allowance.left);
  }
}

const refusal = (status, code, message, details = {}) => ({ status, body: { error: { code, message, details } } });

function serve(project, { method, pathname, query, body }) {
  const [, collection, id, ofActions, verb] = ROUTE.exec(pathname) ?? [];
  if (!collection) throw notFound("route");
  if (collection === "actions") {
    return { actions: project.actions.filter((action) => query.getAll("id").includes(`${action.id}`)) };
  }
  if (!id) return method === "POST" ? project.create(body) : pageOf(collection, project[collection], query);
  const kind = collection.slice(0, -1);
  const found = project[collection].find((item) => `${item.id}` === id);
  if (!found) throw notFound(kind);
  if (verb) return project.power(found, verb);
  if (ofActions) return pageOf("actions", project.actionsOf(found), query);
  if (method === "PUT") return project.update(found, body);
  return method === "DELETE" ? project.delete(found) : { [kind]: found };
}

function pageOf(key, all, query) {
  const hasLabel = ({ labels }, [name, value]) => (value === undefined ? name in labels : labels[name] === value);
  const terms = query.get("label_selector")?.split(",") ?? [];
  const items = all
    .filter((item) => ["name", "architecture", "status"].every((by) => !query.has(by) || query.has(by, item[by])))
    .filter((item) => terms.every((term) => hasLabel(item, term.split("="))))
    .filter((item) => key !== "images" || !item.deprecated || query.has("include_deprecated", "true"));
  if (query.has("sort", "id:desc")) items.reverse();
  const page = Number(query.get("page") ?? 1);
  const size = Math.min(Number(query.get("per_page") ?? 25), MOST_PER_PAGE);
  const last = Math.max(1, Math.ceil(items.length / size));
  const pagination = {
    ...{ page, per_page: size, last_page: last, total_entries: items.length },
    ...{ previous_page: page > 1 ? page - 1 : null, next_page: page < last ? page + 1 : null },
  };
  return { [key]: items.slice((page - 1) * size, page * size), meta: { pagination } };
}

module.exports = { FakeHetzner, RATE_LIMIT, refusal };
