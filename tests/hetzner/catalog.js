// What Hetzner offers and what a project starts with, in the shapes of the API's OpenAPI description.
const CREATED = "2025-01-01T00:00:00Z";
const EUROPE = ["fsn1", "nbg1", "hel1"];
const RETIRED = { announced: "2020-01-01T00:00:00Z", unavailable_after: "2020-04-01T00:00:00Z" };
const RETIRING = { announced: "2020-01-01T00:00:00Z", unavailable_after: "2999-04-01T00:00:00Z" };

const locations = [...EUROPE, "ash"].map((name, index) => ({
  ...{ id: index + 1, name, description: name, city: name, country: "DE", latitude: 50.5, longitude: 12.5 },
  network_zone: EUROPE.includes(name) ? "eu-central" : "us-east",
}));

function serverType(
  id,
  name,
  [cores, memory, disk],
  { architecture = "x86", where = EUROPE, deprecation = null } = {},
) {
  return {
    ...{ id, name, description: name, cores, memory, disk, architecture },
    ...{ cpu_type: "shared", storage_type: "local", deprecated: false, prices: [] },
    locations: locations
      .filter((location) => where.includes(location.name))
      .map((location) => ({ id: location.id, name: location.name, deprecation })),
  };
}

const image = (id, name, more) => ({
  ...{ id, name, description: name ?? "a snapshot", type: name ? "system" : "snapshot", status: "available" },
  ...{ architecture: "x86", disk_size: 5, image_size: null, os_flavor: "debian", os_version: null, labels: {} },
  ...{ created: CREATED, created_from: null, bound_to: null, deleted: null, deprecated: null },
  ...{ protection: { delete: false }, ...more },
});

/** IDs are unique across projects, so each project's own begin at `base`. */
function newCatalog(base) {
  const own = (offset, name, more) => ({ id: base + offset, name, created: CREATED, labels: {}, ...more });
  const subnets = [{ type: "cloud", network_zone: "eu-central", ip_range: "10.0.0.0/16", gateway: "10.0.0.1" }];
  const network = { ip_range: "10.0.0.0/8", subnets, routes: [], servers: [], expose_routes_to_vswitch: false };
  return {
    locations,
    server_types: [
      serverType(1, "cx22", [1, 2, 20], { deprecation: RETIRED }),
      serverType(2, "cx23", [2, 4, 40]),
      serverType(3, "cx33", [4, 8, 80]),
      serverType(4, "cax11", [2, 4, 40], { architecture: "arm" }),
      serverType(5, "cpx21", [3, 4, 80], { where: ["fsn1", "ash"], deprecation: RETIRING }),
      serverType(6, "cpx32", [4, 8, 160]),
    ],
    images: [
      image(11, "debian-13"),
      image(12, "debian-13", { architecture: "arm" }),
      image(13, "ubuntu-24.04"),
      image(14, "debian-11", { deprecated: CREATED }),
      image(base + 5, null, { disk_size: 80 }),
    ],
    networks: [own(1, "cluster", { ...network, protection: { delete: false } })],
    firewalls: [own(2, "nodes", { rules: [], applied_to: [] })],
    placement_groups: [own(3, "spread", { type: "spread", servers: [] })],
    ssh_keys: [own(4, "admin", { fingerprint: "00:11", public_key: "ssh-ed25519 AAAA" })],
  };
}

module.exports = { newCatalog };
