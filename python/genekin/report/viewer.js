// Draws the report's heat map from viewer.py's payload. Names are inserted only as text nodes.

const MISSING_CODE = 255, TREE_SIZE = 90, BAND_SIZE = 20, TRACK_SIZE = 12, LINE_HEIGHT = 11, MAX_MATCHES = 30;
const FONT = "11px system-ui, sans-serif";

const getElement = (id) => document.getElementById(id);
const formatCount = (number) => number.toLocaleString("en");
const formatValue = (value) => String(Number(value.toPrecision(3)));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function createElement(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

async function decodeArray([type, text]) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new globalThis[`${type}Array`](await new Response(stream).arrayBuffer());
}

/** The genes or the samples of an analysis, and their visible range. */
class HeatMapAxis {
  static async decode(encoded) {
    const axis = new HeatMapAxis();
    for (const [name, array] of Object.entries(encoded)) axis[name] = await decodeArray(array);
    axis.count = axis.order.length;
    axis.setRange(0, axis.count);
    if (axis.children) {
      axis.positions = Float64Array.from({ length: 2 * axis.count - 1 }, (_, leaf) => leaf + 0.5);
      axis.heights.forEach((_, merge) => {
        const [a, b] = axis.children.subarray(2 * merge);
        axis.positions[axis.count + merge] = (axis.positions[a] + axis.positions[b]) / 2;
      });
    }
    return axis;
  }

  get span() { return this.end - this.start; }
  get annotationSize() { return 4 + (this.children ? TREE_SIZE : 0) + (this.labels ? BAND_SIZE + 2 : 0); }

  setRange(start, end) {
    const span = clamp(Math.round(end - start), 1, this.count);
    this.start = clamp(Math.round(start), 0, this.count - span);
    this.end = this.start + span;
  }

  zoom(factor, center = (this.start + this.end) / 2) {
    const span = (factor > 1 ? Math.ceil : Math.floor)(this.span * factor);
    const start = center - (center - this.start) * span / this.span;
    this.setRange(start, start + span);
  }

  pan(steps) { this.setRange(this.start + steps, this.end + steps); }

  showCluster(cluster) {
    const first = this.labels.indexOf(cluster);
    if (first >= 0) this.setRange(first, this.labels.lastIndexOf(cluster) + 1);
  }

  toPixel(position) { return this.origin + (position - this.start) / this.span * this.length; }
  toIndex(pixel) { return this.start + (pixel - this.origin) / this.length * this.span; }
  containsPixel(pixel) { return pixel >= this.origin && pixel < this.origin + this.length; }

  describe(index) {
    if (!this.labels) return "";
    if (!this.labels[index]) return "in no cluster";
    const percent = this.confidence?.[index] ?? MISSING_CODE;
    return `cluster ${this.labels[index]}` + (percent === MISSING_CODE ? "" : `, confidence ${(percent / 100).toFixed(2)}`);
  }
}

const data = JSON.parse(getElement("data").textContent);
const canvas = getElement("canvas"), context = canvas.getContext("2d");
for (const matrix of data.matrices) {
  matrix.rows = new Int32Array(data.ids.length);
  (await decodeArray(matrix.genes)).forEach((gene, row) => { matrix.rows[gene] = row; });
  matrix.codes = await decodeArray(matrix.codes);
  const missingColor = [1, 3, 5].map((index) => parseInt(data.colors.missing.slice(index, index + 2), 16));
  matrix.pixels = new Uint32Array(Uint8Array.from([...matrix.colors.flat(), ...missingColor, 255]).buffer);
}
for (const item of data.analyses) {
  [item.genes, item.samples, item.reasonCodes] = [await HeatMapAxis.decode(item.genes), await HeatMapAxis.decode(item.samples), await decodeArray(item.reasonCodes)];
}
let analysis, genes, samples, matrix, matchedRows = [], matchedColumns = [];

const getClusterColor = (cluster) => cluster ? data.colors.clusters[(cluster - 1) % data.colors.clusters.length] : data.colors.none;
const getCode = (row, column) => matrix.codes[matrix.rows[genes.order[row]] * matrix.width + samples.order[column]];

function getGeneName(gene) {
  const id = data.ids[gene], name = data.names?.[gene] ?? id;
  return name === id ? id : `${name} (${id})`;
}

function truncateText(text, width) {
  if (context.measureText(text).width <= width) return text;
  let prefix = text.slice(0, 60);
  while (prefix && context.measureText(`${prefix}…`).width > width) prefix = prefix.slice(0, -1);
  return `${prefix}…`;
}

/** Calls `callback` with x along `axis` and y perpendicular to it, clipped to the axis length. */
function drawAlongAxis(axis, callback) {
  context.save();
  if (axis === genes) context.transform(0, 1, 1, 0, 0, 0);
  context.beginPath();
  context.rect(axis.origin, 0, axis.length, 1e5);
  context.clip();
  callback();
  context.restore();
}

/** Returns the mean code of the rows, or MISSING_CODE if more than half are missing. */
function computeMeanCode(first, end, column) {
  let sum = 0, observedCount = 0;
  for (let row = first; row < end; row++) {
    const code = getCode(row, column);
    if (code !== MISSING_CODE) [sum, observedCount] = [sum + code, observedCount + 1];
  }
  return 2 * observedCount < end - first ? MISSING_CODE : Math.round(sum / observedCount);
}

function drawValues() {
  const [width, height] = [samples, genes].map((axis) => Math.max(1, Math.round(axis.length * devicePixelRatio)));
  const image = context.createImageData(width, height), pixels = new Uint32Array(image.data.buffer);
  const columns = Int32Array.from({ length: width }, (_, x) => samples.start + (x + 0.5) * samples.span / width);
  const colors = new Uint32Array(samples.count), step = genes.span / height;
  for (let y = 0; y < height; y++) {
    // Averaging genes that were sorted by the samples' clusters would draw false blocks in noise.
    const halfWindow = analysis.axis === "genes" && step > 1 ? step / 2 : 0, middle = genes.start + (y + 0.5) * step;
    const first = Math.floor(middle - halfWindow), end = Math.max(first + 1, Math.floor(middle + halfWindow));
    for (let x = 0; x < width; x++) {
      const column = columns[x];
      if (column !== columns[x - 1]) colors[column] = matrix.pixels[computeMeanCode(first, end, column)];
      pixels[y * width + x] = colors[column];
    }
  }
  context.putImageData(image, Math.round(samples.origin * devicePixelRatio), Math.round(genes.origin * devicePixelRatio));
}

/** Returns the runs of equal codes, as their code and their two ends in pixels. */
function drawBand(axis, codes, getColor, offset, thickness) {
  const runs = [];
  for (let index = axis.start, from = index; index < axis.end; index++) {
    if (index + 1 < axis.end && codes[index + 1] === codes[index]) continue;
    runs.push([codes[index], axis.toPixel(from), axis.toPixel(index + 1)]);
    from = index + 1;
  }
  drawAlongAxis(axis, () => runs.forEach(([code, from, to]) => {
    context.fillStyle = getColor(code) ?? "#fff";
    context.fillRect(from, offset, to - from, thickness);
  }));
  return runs;
}

function drawClusters(axis) {
  const offset = axis.annotationSize - BAND_SIZE - 2;
  for (const [cluster, from, to] of drawBand(axis, axis.labels, getClusterColor, offset, BAND_SIZE)) {
    if (to - from < LINE_HEIGHT * (axis === genes ? 1 : String(cluster).length)) continue;
    const middle = [(from + to) / 2, offset + BAND_SIZE / 2], [x, y] = axis === genes ? middle.reverse() : middle;
    Object.assign(context, { textAlign: "center", strokeStyle: "#0007", lineWidth: 2, fillStyle: "#fff" });
    context.strokeText(cluster, x, y);
    context.fillText(cluster, x, y);
  }
}

function drawTree(axis) {
  const getDepth = (node) => TREE_SIZE - (node < axis.count ? 0 : axis.heights[node - axis.count]) * (TREE_SIZE - 3);
  drawAlongAxis(axis, () => {
    context.beginPath();
    for (let merge = 0; merge < axis.count - 1; merge++) {
      const a = axis.children[2 * merge], b = axis.children[2 * merge + 1], top = getDepth(axis.count + merge);
      const [from, to] = [a, b].map((node) => axis.toPixel(axis.positions[node]));
      if (to < axis.origin || from > axis.origin + axis.length || (to - from < 0.3 && top > TREE_SIZE - 2)) continue;
      context.moveTo(from, getDepth(a));
      [[from, top], [to, top], [to, getDepth(b)]].forEach((corner) => context.lineTo(...corner));
    }
    Object.assign(context, { strokeStyle: "#444", lineWidth: axis.span > 300 ? 0.5 : 1 });
    context.stroke();
  });
}

function drawLayers() {
  context.save();
  context.beginPath();
  context.rect(samples.origin, genes.origin, samples.length, genes.length);
  context.clip();
  for (const [number, rows, columns] of analysis.layers) {
    context.beginPath();
    for (const [top, bottom] of rows.map((ends) => ends.map((index) => genes.toPixel(index)))) {
      for (const [left, right] of columns.map((ends) => ends.map((index) => samples.toPixel(index)))) {
        context.rect(left, top, right - left, bottom - top);
      }
    }
    for (const [strokeStyle, lineWidth] of [["#fff", 4], [getClusterColor(number), 2]]) {
      Object.assign(context, { strokeStyle, lineWidth }).stroke();
    }
  }
  context.restore();
}

function drawNames(width, height) {
  const right = samples.origin + samples.length, bottom = genes.origin + genes.length;
  const drawName = (row, indent) => context.fillText(truncateText(getGeneName(genes.order[row]), width - right - indent), right + indent, genes.toPixel(row + 0.5));
  Object.assign(context, { textAlign: "left", fillStyle: "#222" });
  const showsAllNames = genes.length / genes.span >= LINE_HEIGHT;
  for (let row = genes.start; showsAllNames && row < genes.end; row++) drawName(row, 12);
  let last = -Infinity;
  for (const row of matchedRows.filter((index) => index >= genes.start && index < genes.end)) {
    context.fillText("◄", right, genes.toPixel(row + 0.5));
    if (showsAllNames || genes.toPixel(row) - last < LINE_HEIGHT) continue;
    last = genes.toPixel(row);
    drawName(row, 12);
  }
  analysis.tracks.forEach((track, index) => {
    context.fillText(truncateText(track.name, width - right - 4), right + 4, samples.annotationSize + (index + 0.5) * (TRACK_SIZE + 2));
  });
  context.save();
  context.rotate(-Math.PI / 2);
  context.textAlign = "right";
  for (let index = samples.start; index < samples.end; index += Math.ceil(samples.span * LINE_HEIGHT / samples.length)) {
    context.fillText(truncateText(analysis.sampleNames[index], height - bottom - 12), -bottom - 12, samples.toPixel(index + 0.5));
  }
  for (const column of matchedColumns.filter((index) => index >= samples.start && index < samples.end)) {
    context.fillText("►", -bottom, samples.toPixel(column + 0.5));
  }
  context.restore();
}

function redraw() {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: FONT, textBaseline: "middle" });
  const maxNameLength = analysis.sampleNames.reduce((maxLength, name) => Math.max(maxLength, name.length), 0);
  samples.origin = genes.annotationSize;
  genes.origin = samples.annotationSize + analysis.tracks.length * (TRACK_SIZE + 2);
  samples.length = clamp(width - samples.origin - Math.min(190, width / 4), 1, 70 * samples.span);
  genes.length = clamp(height - genes.origin - Math.min(118, 16 + 7 * maxNameLength), 1, 30 * genes.span);
  drawValues();
  drawLayers();
  for (const axis of [genes, samples]) {
    if (axis.children) drawTree(axis);
    if (axis.labels) drawClusters(axis);
  }
  analysis.tracks.forEach((track, index) => {
    drawBand(samples, track.codes, (code) => track.colors[code], samples.annotationSize + index * (TRACK_SIZE + 2), TRACK_SIZE);
  });
  drawNames(width, height);
  const spans = [["Genes", genes], ["samples", samples]];
  getElement("status").textContent = spans.map(([noun, axis]) => `${noun} ${formatCount(axis.start + 1)} to ${formatCount(axis.end)} of ${formatCount(axis.count)}`).join("; ");
}

function drawLegend() {
  const createEntry = (text, color) => {
    const item = createElement("span", text, { className: "nowrap" });
    item.prepend(createElement("span", "", { className: "swatch", style: `background: ${color}` }));
    return item;
  };
  const [low, high] = matrix.range, colors = matrix.colors.filter((_, index) => matrix.levels[index] >= low && matrix.levels[index] <= high);
  const ramp = createElement("span", "", { id: "ramp", style: `background: linear-gradient(to right, ${colors.map((color) => `rgb(${color.slice(0, 3)})`)})` });
  getElement("legend").replaceChildren(createElement("b", analysis.unit), formatValue(low), ramp, formatValue(high));
  if (matrix.codes.includes(MISSING_CODE)) getElement("legend").append(createEntry("missing", data.colors.missing));
  for (const { name, levels, colors, ordered } of analysis.tracks) {
    const levelIndices = [...levels.keys()].filter((index) => !ordered || levels.length <= 8 || index % (levels.length - 1) === 0);
    getElement("legend").append(createElement("b", name), ...levelIndices.map((index) => createEntry(levels[index], colors[index])));
  }
}

/** Returns the genes and the sample columns that equal `query` or one of its words, or else contain it. */
function findMatches(query) {
  const words = new Set(query.split(/[\s,;]+/));
  const tests = query ? [(name) => name === query, (name) => words.has(name), (name) => name.includes(query)] : [];
  for (const test of tests) {
    const isMatch = (name) => name !== undefined && test(name.toLowerCase());
    const matchedGenes = [...data.ids.keys()].filter((gene) => isMatch(data.ids[gene]) || isMatch(data.names?.[gene]));
    const columns = [...analysis.sampleNames.keys()].filter((column) => isMatch(analysis.sampleNames[column]));
    if (matchedGenes.length || columns.length) return [matchedGenes, columns];
  }
  return [[], []];
}

function showItem(axis, index) {
  const span = Math.min(axis.count, 30);
  axis.setRange(index + 0.5 - span / 2, index + 0.5 + span / 2);
  redraw();
}

function createMatchButton(name, description, axis, index) {
  return createElement("button", name + (description && `: ${description}`), { disabled: index < 0, onclick: () => showItem(axis, index) });
}

function updateSearch() {
  const query = getElement("search").value.trim().toLowerCase(), [matchedGenes, columns] = findMatches(query);
  const rows = new Int32Array(data.ids.length).fill(-1);
  genes.order.forEach((gene, row) => { rows[gene] = row; });
  matchedRows = matchedGenes.map((gene) => rows[gene]).filter((row) => row >= 0).sort((a, b) => a - b);
  matchedColumns = columns;
  const geneButtons = matchedGenes.slice(0, MAX_MATCHES).map((gene) => {
    const row = rows[gene], description = row < 0 ? `excluded (${analysis.reasons[analysis.reasonCodes[gene]]})` : genes.describe(row);
    return createMatchButton(getGeneName(gene), description, genes, row);
  });
  const sampleButtons = columns.slice(0, MAX_MATCHES).map((column) => createMatchButton(`Sample ${analysis.sampleNames[column]}`, samples.describe(column), samples, column));
  const buttons = (analysis.axis === "genes" ? [...geneButtons, ...sampleButtons] : [...sampleButtons, ...geneButtons]).slice(0, MAX_MATCHES);
  const matchCount = matchedGenes.length + columns.length;
  getElement("matches").replaceChildren(...buttons);
  if (query && !matchCount) getElement("matches").append("No gene or displayed sample matches.");
  if (matchCount > MAX_MATCHES) getElement("matches").append(`and ${formatCount(matchCount - MAX_MATCHES)} more`);
  resetZoom();
  const clustered = matchedGenes.length ? 0 : (genes.labels?.findLastIndex(Boolean) ?? -1) + 1;
  // Zoom to the clustered genes if they are a minority.
  if (clustered && clustered < genes.count / 2) genes.setRange(0, clustered);
  if (matchedRows.length === 1) showItem(genes, matchedRows[0]);
  if (columns.length === 1) showItem(samples, columns[0]);
  redraw();
}

function resetZoom() {
  for (const axis of [genes, samples]) axis.setRange(0, axis.count);
  redraw();
}

function selectAnalysis(index) {
  getElement("analysis").selectedIndex = index;
  analysis = data.analyses[index];
  ({ genes, samples } = analysis);
  matrix = data.matrices[analysis.matrix];
  drawLegend();
  updateSearch();
}

function showTooltip(x, y) {
  const row = Math.floor(genes.toIndex(y)), column = Math.floor(samples.toIndex(x)), lines = [], tooltip = getElement("tooltip");
  if (genes.containsPixel(y)) lines.push(getGeneName(genes.order[row]), genes.describe(row));
  if (samples.containsPixel(x)) {
    lines.push(analysis.sampleNames[column], samples.describe(column));
    lines.push(...analysis.tracks.map((track) => `${track.name}: ${track.levels[track.codes[column]] ?? "none"}`));
  }
  if (genes.containsPixel(y) && samples.containsPixel(x)) {
    const code = getCode(row, column), [low, high] = matrix.range;
    const decimals = clamp(2 - Math.floor(Math.log10(high - low)), 0, 100);
    lines.push(code === MISSING_CODE ? "missing" : `${analysis.unit} ≈ ${matrix.levels[code].toFixed(decimals)}`);
  }
  tooltip.textContent = lines.filter(Boolean).join("\n");
  tooltip.hidden = !lines.length;
  tooltip.style.left = `${Math.max(0, x > canvas.clientWidth / 2 ? x - tooltip.offsetWidth - 12 : x + 14)}px`;
  tooltip.style.top = `${y + 14}px`;
}

let dragStart = null;
canvas.onpointerdown = (event) => {
  dragStart = [event.offsetX, event.offsetY];
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = ({ offsetX: x, offsetY: y }) => {
  if (!dragStart) return showTooltip(x, y);
  const box = { left: Math.min(x, dragStart[0]), top: Math.min(y, dragStart[1]), width: Math.abs(x - dragStart[0]), height: Math.abs(y - dragStart[1]) };
  for (const [name, size] of Object.entries(box)) getElement("selection").style[name] = `${size}px`;
  [getElement("selection").hidden, getElement("tooltip").hidden] = [false, true];
};
canvas.onpointerup = ({ offsetX: x, offsetY: y }) => {
  if (!dragStart) return;
  for (const [axis, from, to, crossPixel] of [[samples, dragStart[0], x, y], [genes, dragStart[1], y, x]]) {
    const [low, high] = [Math.min(from, to), Math.max(from, to)].map((pixel) => clamp(axis.toIndex(pixel), axis.start, axis.end));
    if (Math.abs(to - from) > 8 && high > low) axis.setRange(Math.floor(low), Math.ceil(high));
    else if (axis.labels && axis.containsPixel(to) && crossPixel < axis.annotationSize) axis.showCluster(axis.labels[Math.floor(axis.toIndex(to))]);
  }
  canvas.onpointercancel();
  redraw();
};
canvas.onpointercancel = () => { [dragStart, getElement("selection").hidden] = [null, true]; };
canvas.onpointerleave = () => { getElement("tooltip").hidden = true; };
canvas.ondblclick = getElement("reset").onclick = resetZoom;
canvas.addEventListener("wheel", (event) => {
  const before = [genes.start, genes.end].join(), direction = Math.sign(event.deltaY);
  if (event.ctrlKey) genes.zoom(1.25 ** direction, clamp(genes.toIndex(event.offsetY), genes.start, genes.end));
  else genes.pan(direction * Math.ceil(genes.span / 10));
  // At either end of the heat map, let the page scroll.
  if (!event.ctrlKey && before === [genes.start, genes.end].join()) return;
  event.preventDefault();
  redraw();
}, { passive: false });
canvas.onkeydown = (event) => {
  const [axis, direction] = { ArrowUp: [genes, -1], ArrowDown: [genes, 1], ArrowLeft: [samples, -1], ArrowRight: [samples, 1] }[event.key] ?? [];
  if (!axis) return;
  event.preventDefault();
  axis.pan(direction * Math.ceil(axis.span / 10));
  redraw();
};
getElement("zoom-in").onclick = () => { genes.zoom(0.5); redraw(); };
getElement("zoom-out").onclick = () => { genes.zoom(2); samples.zoom(2); redraw(); };
getElement("search").oninput = updateSearch;
getElement("analysis").onchange = (event) => selectAnalysis(event.target.selectedIndex);
for (const link of document.querySelectorAll("a[data-cluster]")) {
  link.onclick = () => {
    selectAnalysis(Number(link.dataset.analysis));
    analysis[analysis.axis].showCluster(Number(link.dataset.cluster));
    redraw();
  };
}
selectAnalysis(0);
new ResizeObserver(redraw).observe(canvas);
