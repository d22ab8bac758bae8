// Stands in for dl.k8s.io with conda-forge's programs, and for Debian's archive with the packages that a join installs.
const { createHash } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const path = require("node:path");
const { condaPrefix } = require("../../dist/providers/local/conda");

const VERSIONS = ["1.33.4", "1.34.3"];
const ARCHITECTURE = process.arch === "x64" ? "amd64" : process.arch;

const sha256 = (content) => createHash("sha256").update(content).digest("hex");

async function startMirror(address, aptFolder) {
  const files = new Map();
  /** `read` returns the program. Another `checksum` makes it look damaged. */
  const publish = (version, program, read, checksum) => {
    const url = `/release/v${version}/bin/linux/${ARCHITECTURE}/${program}`;
    files.set(url, read).set(`${url}.sha256`, async () => (checksum ??= sha256(await read())));
  };
  for (const version of VERSIONS) {
    const prefix = await condaPrefix("kubernetes-node", version);
    files.set(`/release/stable-${version.replace(/\.\d+$/, "")}.txt`, () => `v${version}\n`);
    for (const program of ["kubelet", "kubeadm"]) {
      publish(version, program, () => fs.promises.readFile(path.join(prefix, "bin", program)));
    }
  }
  for (const name of fs.readdirSync(aptFolder)) {
    files.set(`/apt/${name}`, () => fs.promises.readFile(path.join(aptFolder, name)));
  }

  const requests = [];
  const server = http.createServer(async (request, response) => {
    const url = path.posix.normalize(request.url);
    requests.push(url);
    if (files.has(url)) response.end(await files.get(url)());
    else response.writeHead(404).end();
  });
  await once(server.listen(0, address), "listening");
  const origin = `http://${address}:${server.address().port}`;
  return {
    url: `${origin}/release`,
    aptUrl: `${origin}/apt`,
    requests,
    publish,
    serve: (file, content) => files.set(`/release${file}`, () => content),
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}

module.exports = { startMirror };
