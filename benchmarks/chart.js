// A bar for each contender's median time, in a panel for each scenario.
const WIDTH = 760;
const MARGIN = 20;
const BARS_START = 130;
const LONGEST_BAR = 540;
const ROW = 26;
const BAR = 18;
const COLOURS = { muster: "#1f6feb", floor: "#d0d7de" };
const PEER_COLOUR = "#8c959f";

const text = (x, y, content, attributes = "") => `<text x="${x}" y="${y}" ${attributes}>${content}</text>`;

/** `panels` are `{ title, bars: [{ contender, title, seconds }] }`. They share one scale. */
function drawChart(panels) {
  const longest = Math.max(...panels.flatMap(({ bars }) => bars.map(({ seconds }) => seconds)));
  let y = MARGIN + 14;
  const shapes = [text(MARGIN, y, "Median time to replace every node", 'font-size="17" font-weight="bold"')];
  for (const { title, bars } of panels) {
    shapes.push(text(MARGIN, (y += ROW + 12), title, 'font-weight="bold"'));
    for (const bar of bars) {
      const width = Math.round((bar.seconds / longest) * LONGEST_BAR);
      const fill = COLOURS[bar.contender] ?? PEER_COLOUR;
      y += ROW;
      shapes.push(
        text(BARS_START - 10, y, bar.title, 'text-anchor="end"'),
        `<rect x="${BARS_START}" y="${y - BAR + 4}" width="${width}" height="${BAR}" fill="${fill}"/>`,
        text(BARS_START + width + 8, y, `${bar.seconds.toFixed(0)} s`),
      );
    }
  }
  const size = `width="${WIDTH}" height="${y + MARGIN}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} viewBox="0 0 ${WIDTH} ${y + MARGIN}">`,
    `<rect ${size} fill="#ffffff"/>`,
    '<g font-family="DejaVu Sans, Verdana, sans-serif" font-size="13" fill="#1f2328">',
    ...shapes,
    "</g>",
    "</svg>\n",
  ].join("\n");
}

module.exports = { drawChart };
