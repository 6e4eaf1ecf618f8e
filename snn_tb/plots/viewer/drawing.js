// Functions on arrays, pixels and text that the panels share.

const HOVER_RADIUS_PX = 7;
const textContext = document.createElement("canvas").getContext("2d");
textContext.font = "12px sans-serif";

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

// Return the first index in [first, stop) at which the sorted `values` reach `target`, or `stop`.
function findLowerBound(values, target, first = 0, stop = values.length) {
  while (first < stop) {
    const middle = (first + stop) >>> 1;
    if (values[middle] < target) first = middle + 1;
    else stop = middle;
  }
  return first;
}

// Divide [low, high] into at most about `maxCount` bins. Bin n covers (first + n) × size to (first + n + 1) × size.
// `size` is an integer or, if `canSubdivide`, the inverse of one. Equal numbers of integers per bin prevent moiré.
function createBins(low, high, maxCount, canSubdivide = false) {
  const ratio = (high - low) / Math.max(maxCount, 1);
  const size = ratio >= 1 || !canSubdivide ? Math.max(Math.ceil(ratio), 1) : 1 / Math.floor(1 / ratio);
  const first = Math.floor(low / size);
  return { size, first, count: Math.max(Math.ceil(high / size) - first, 1) };
}

// Convert "#RRGGBB" to a little-endian RGBA pixel with an alpha of 0.
function parseColor(color) {
  const value = parseInt(color.slice(1, 7), 16);
  return (value >> 16) | (value & 0xff00) | ((value & 0xff) << 16);
}

function formatNumber(value, digits = 4) {
  return String(Number(value.toPrecision(digits)));
}

function formatTime(timeMs) {
  return `${Number(timeMs.toFixed(3))} ms`;
}

// Shorten `text` with an ellipsis to `widthPx`. Return "" if no character fits.
function fitText(text, widthPx) {
  text = text.replace(/\s+/g, " ");
  if (textContext.measureText(text).width <= widthPx) return text;
  const characters = [...text].slice(0, Math.max(Math.floor(widthPx / 3), 0));
  while (characters.length && textContext.measureText(`${characters.join("")}…`).width > widthPx) characters.pop();
  return characters.length ? `${characters.join("")}…` : "";
}

// Replace the data of a Bokeh source by `rows`, which are objects with a property for each of its columns.
function setRows(source, rows) {
  const columns = source.columns().map((name) => [name, rows.map((row) => row[name])]);
  source.data = Object.fromEntries(columns);
}
