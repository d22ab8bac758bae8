// Previews, undos and the hiding of values all rest on reading YAML as Helm does.
const assert = require("node:assert/strict");
const { parseDocuments } = require("../../dist/lifecycle/charts/helmYaml");
const { HELM_VERSIONS, helmSandbox } = require("./fixtures");

const LAX = `app:
  pretty: {
  "list": [1,
"two"], # a comment's }
\t"text": "a
b"
}
  list: [
  x, "]"
  ]
  double: "one \\"
two"
  single: '{
  "a": ''1''
}'
  block: |
    [ "not closed
  plain: it's [ "not
    closed either
  password: last
`;

describe("YAML that is indented less than the standard asks", () => {
  for (const version of HELM_VERSIONS) {
    it(`is read as Helm ${version} reads it, with any line ends`, async () => {
      const box = await helmSandbox(version);
      try {
        const chart = box.chart("echo", { "templates/objects.yaml": "values: {{ toJson .Values }}" });
        const { stdout } = await box.helm("template", chart, "--values", box.write("lax.yaml", LAX));
        const values = JSON.parse(/^values: (.*)/m.exec(stdout)[1]);
        assert.equal(values.app.password, "last");
        for (const lineEnd of ["\n", "\r\n", "\r"]) {
          assert.deepEqual(parseDocuments(`${LAX}---\n${LAX}`.replaceAll("\n", lineEnd)), [values, values]);
        }
      } finally {
        box.remove();
      }
    });
  }

  it("leaves the documents after one that is really broken", () => {
    assert.deepEqual(parseDocuments("a: [1,\nb: 2\n---\nc: 3\n").at(-1), { c: 3 });
  });
});
