const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const path = require("node:path");
const { promisify } = require("node:util");
const { ATTACHED, create, useFakeHetzner } = require("./harness.js");

describe("hetzner: the official Go client", () => {
  const { fake, provider } = useFakeHetzner();

  it("knows each field that Muster sends, sees Muster's server as Muster does, and works against the fake", async () => {
    const machine = await create(provider({ ...ATTACHED, labels: { "example.com/team": "shop" } }));
    const [{ body }] = fake.sent(/^POST \/v1\/servers$/);
    fake.project.soldOut = ({ zone }) => ({ nbg1: "early", hel1: "late" })[zone];

    const running = promisify(execFile)("bash", ["-c", ". scripts/tools.sh && need_hcloud_client && hcloud-client"], {
      cwd: path.resolve(__dirname, "../.."),
      env: { ...process.env, HCLOUD_ENDPOINT: fake.url, HCLOUD_TOKEN: fake.token },
    });
    running.child.stdin.end(JSON.stringify(body));
    const { server, ...seen } = JSON.parse((await running).stdout);

    assert.deepEqual(
      [`hcloud://${server.id}`, server.status, server.addresses, { zone: server.zone, size: server.size, spot: false }],
      [machine.providerId, machine.state, machine.addresses, machine.placement],
    );
    assert.deepEqual(seen, {
      labelsAreValid: true,
      whenCreated: "initializing",
      hasIPv4: false,
      sameName: "uniqueness_error",
      relabelled: { a: "b" },
      inPagesOfOne: 2,
      selected: "by-go",
      rateLimit: 3600,
      isGone: true,
      deletedAgain: "not_found",
      soldOut: "resource_unavailable",
      soldOutLate: "action: resource_unavailable",
      isRetired: true,
      wrongToken: "unauthorized",
    });
  });
});
