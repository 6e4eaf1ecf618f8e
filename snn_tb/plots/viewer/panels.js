// One class per kind of panel. `draw` fills the panel's sources for the selected trial and the visible ranges, at the
// resolution of the screen. `inspect(x, y)` returns the position and text of a tooltip, or null.
// figures.py supplies the properties whose names are in snake case, and content.py defines slots and offsets.

const OPAQUE = 0xff000000;
const TICK_LABEL_HEIGHT_PX = 14;
const MAX_SPARSE_SPIKES = 1000;
const SPARSE_SPIKE_PX = [2, 3]; // The minimum width and height of a spike in a sparse raster. Otherwise both are 1.

class Panel {
  constructor(specification, state) {
    Object.assign(this, specification, { state });
  }

  get isRecorded() {
    return this.is_recorded?.[this.state.slot] !== 0;
  }

  // The visible ranges in data units, the frame's size in pixels, and the data units per pixel.
  get viewport() {
    const { x_range: x, y_range: y, inner_width, inner_height } = this.plot;
    const [width, height] = [Math.max(inner_width, 1), Math.max(inner_height, 1)];
    const [dx, dy] = [(x.max - x.min) / width, (y.max - y.min) / height];
    return { x0: x.min, x1: x.max, y0: y.min, y1: y.max, width, height, dx, dy };
  }

  // Show `pixels`, which has a row per bin of `rows` and a column per bin of `columns`, and label the rows.
  // A column's coordinate c is at the time originMs + c × unitMs.
  setImage(pixels, columns, rows, unitMs, originMs = 0) {
    const NDArray = this.source.data.image[0].constructor;
    this.source.data = {
      image: [new NDArray(pixels.buffer, [rows.count, columns.count])],
      x: [originMs + columns.first * columns.size * unitMs],
      dw: [columns.count * columns.size * unitMs],
      y: [rows.first * rows.size],
      dh: [rows.count * rows.size],
    };
    this.labelRows();
  }

  labelRows() {
    const { y0, y1, height } = this.viewport;
    const [low, high, capacity] = [y0 / this.group_size, y1 / this.group_size, height / TICK_LABEL_HEIGHT_PX];
    const groups = createBins(low, high, high - low <= capacity ? capacity : capacity / 2);
    const labels = [];
    for (let bin = groups.first; bin < groups.first + groups.count; bin++) {
      const [start, name] = [bin * groups.size * this.group_size, this.names[bin * groups.size]];
      const stop = start + this.group_size;
      if (name === undefined || stop <= y0) continue;
      const tick = groups.count <= 2 ? (Math.max(start, y0) + Math.min(stop, y1)) / 2 : (start + stop) / 2;
      labels.push({ tick, text: fitText(name, this.label_width) });
    }
    const ticks = labels.map((label) => label.tick);
    if (String(ticks) === String(this.ticker.ticks)) return;
    setRows(this.tick_labels, labels);
    this.ticker.ticks = ticks;
  }
}

class StripPanel extends Panel {
  getSpans(slot) {
    const { offsets, start_ms, stop_ms, marker_ms, kind } = this.spans;
    const { label, description, color, row } = this.kinds;
    return Array.from({ length: offsets[slot + 1] - offsets[slot] }, (_, number) => {
      const index = offsets[slot] + number;
      const code = kind[index];
      const times = { start: start_ms[index], stop: stop_ms[index], marker: marker_ms[index] };
      return { ...times, label: label[code], description: description[code], color: color[code], row: row[code] };
    });
  }

  draw() {
    const { x0, x1, dx } = this.viewport;
    const spans = this.getSpans(this.state.slot).filter((span) => span.stop >= x0 && span.start <= x1);
    const toBox = ({ start, stop, row, color }) => ({ left: start, right: stop, top: row, bottom: row + 1, color });
    const toMarker = ({ marker, row, color }) => ({ x: marker, y: row + 0.86, color });
    const toLabel = ({ start, stop, row, label }) => {
      const y = row + 0.42;
      if (start === stop) return { x: start, y, text: label, align: start < (x0 + x1) / 2 ? "left" : "right" };
      const [left, right] = [Math.max(start, x0), Math.min(stop, x1)];
      const widthPx = (right - left) / dx - 4;
      return { x: (left + right) / 2, y, text: widthPx < 6 ? "" : fitText(label, widthPx), align: "center" };
    };
    setRows(this.source, spans.map(toBox));
    setRows(this.markers, spans.filter((span) => Number.isFinite(span.marker)).map(toMarker));
    setRows(this.labels, spans.map(toLabel).filter((label) => label.text));
  }

  inspect(x, y) {
    const tolerance = HOVER_RADIUS_PX * this.viewport.dx;
    const contains = ({ start, stop }) => (start === stop ? Math.abs(x - start) <= tolerance : start <= x && x < stop);
    const span = this.getSpans(this.state.slot).find((span) => span.row === Math.floor(y) && contains(span));
    if (!span) return null;
    if (span.start === span.stop) return { x, y, text: `${span.description} at ${formatTime(span.start)}` };
    const marker = Number.isFinite(span.marker) ? `, first spike at ${formatTime(span.marker)}` : "";
    return { x, y, text: `${span.description}, ${formatTime(span.start)} to ${formatTime(span.stop)}${marker}` };
  }
}

class OverviewPanel extends Panel {
  // With more trials than pixels, a row of pixels shows the first of its trials.
  draw() {
    const { x0, y0, y1, width, height, dx } = this.viewport;
    const rows = createBins(y0, y1, height);
    const pixels = new Uint32Array(rows.count * width);
    const fillSpan = (row, start, stop, pixel) => {
      const first = Math.round((start - x0) / dx);
      const last = Math.max(Math.round((stop - x0) / dx), first + (start === stop ? 2 : 0));
      pixels.fill(pixel, row * width + clamp(first, 0, width), row * width + clamp(last, 0, width));
    };
    const strip = this.state.panels.find((panel) => panel instanceof StripPanel);
    const colors = (this.colors ??= strip?.kinds.color.map((color) => parseColor(color) | 0xb0000000));
    for (let row = 0; row < rows.count; row++) {
      const slot = (rows.first + row) * rows.size;
      if (slot >= this.names.length) break;
      fillSpan(row, 0, this.state.durationsMs[slot], parseColor(this.background) | 0x50000000);
      if (!strip) continue;
      const { offsets, start_ms, stop_ms, kind } = strip.spans;
      for (let n = offsets[slot]; n < offsets[slot + 1]; n++) fillSpan(row, start_ms[n], stop_ms[n], colors[kind[n]]);
    }
    this.setImage(pixels, { first: 0, size: 1, count: width }, rows, dx, x0);
    setRows(this.highlight, [{ y: this.state.slot + 0.5 }]);
  }

  // Return the slot that is drawn at `y`.
  getSlot(y) {
    const { y0, y1, height } = this.viewport;
    const { size } = createBins(y0, y1, height);
    return clamp(Math.floor(y / size) * size, 0, this.names.length - 1);
  }

  inspect(x, y) {
    const slot = this.getSlot(y);
    const spans = this.state.panels.find((panel) => panel instanceof StripPanel)?.getSpans(slot);
    const span = spans?.find(({ start, stop }) => start <= x && x < stop);
    return { x, y, text: span ? `${this.names[slot]}, ${span.description}` : this.names[slot] };
  }
}

class RasterPanel extends Panel {
  // Return the range of indices of the selected trial's spikes from `startMs` to `stopMs`.
  findSpikes(startMs, stopMs) {
    const [first, stop] = [this.offsets[this.state.slot], this.offsets[this.state.slot + 1]];
    return [startMs, stopMs].map((timeMs) => findLowerBound(this.ticks, timeMs / this.tick_ms, first, stop));
  }

  draw() {
    const { x0, x1, y0, y1, width, height } = this.viewport;
    const { ticks, cells, tick_ms } = this;
    const [firstVisible, stopVisible] = this.findSpikes(x0, x1);
    const spikeCount = ((stopVisible - firstVisible) * (y1 - y0)) / (this.names.length * this.group_size);
    const [spikeWidth, spikeHeight] = spikeCount <= MAX_SPARSE_SPIKES ? SPARSE_SPIKE_PX : [1, 1];
    const columns = createBins(x0 / tick_ms, x1 / tick_ms, width / spikeWidth, true);
    const rows = createBins(y0, y1, height / spikeHeight);
    const pixels = new Uint32Array(rows.count * columns.count);
    const edgesMs = [0, columns.count].map((column) => ((columns.first + column) * columns.size - 1e-6) * tick_ms);
    const [first, stop] = this.findSpikes(...edgesMs);
    const rowStarts = Int32Array.from({ length: this.names.length * this.group_size }, (_, cell) => {
      const row = Math.floor(cell / rows.size) - rows.first;
      return row >= 0 && row < rows.count ? row * columns.count : -1;
    });
    const [scale, shift] = [1 / columns.size, 1e-7 - columns.first];
    for (let spike = first; spike < stop; spike++) {
      const rowStart = rowStarts[cells[spike]];
      if (rowStart >= 0) pixels[rowStart + ((ticks[spike] * scale + shift) | 0)]++;
    }
    this.colorCounts(pixels, columns, rows);
    this.setImage(pixels, columns, rows, tick_ms);
  }

  // Replace each count by a pixel whose opacity rises with it. The sparser the raster, the darker a single spike.
  colorCounts(pixels, columns, rows) {
    let [maximum, occupied] = [1, 0];
    for (let index = 0; index < pixels.length; index++) {
      maximum = Math.max(maximum, pixels[index]);
      occupied += pixels[index] > 0;
    }
    const minAlpha = maximum === 1 ? 255 : 255 * clamp(0.8 - occupied / pixels.length, 1 / maximum, 0.8);
    const slope = (255 - minAlpha) / Math.max(maximum - 1, 1);
    for (let row = 0; row < rows.count; row++) {
      const [firstCell, stopCell] = [0, 1].map((end) => (rows.first + row + end) * rows.size);
      const colors = new Set(this.colors.slice(firstCell / this.group_size, Math.ceil(stopCell / this.group_size)));
      const color = colors.size === 1 ? parseColor([...colors][0]) : 0x222222;
      for (let index = row * columns.count; index < (row + 1) * columns.count; index++) {
        if (pixels[index]) pixels[index] = color | ((minAlpha + slope * (pixels[index] - 1)) << 24);
      }
    }
  }

  inspect(x, y) {
    const { dx, dy } = this.viewport;
    const [first, stop] = this.findSpikes(x - HOVER_RADIUS_PX * dx, x + HOVER_RADIUS_PX * dx);
    let [nearest, minDistance] = [-1, HOVER_RADIUS_PX ** 2];
    for (let spike = first; spike < stop; spike++) {
      const rowDistance = Math.max(Math.abs(this.cells[spike] + 0.5 - y) - 0.5, 0) / dy;
      const distance = ((this.ticks[spike] * this.tick_ms - x) / dx) ** 2 + rowDistance ** 2;
      if (distance < minDistance) [nearest, minDistance] = [spike, distance];
    }
    if (nearest < 0) return null;
    const [cell, timeMs] = [this.cells[nearest], this.ticks[nearest] * this.tick_ms];
    const name = this.names[Math.floor(cell / this.group_size)] + (this.group_size > 1 ? `, cell ${cell}` : "");
    return { x: timeMs, y: clamp(y, cell, cell + 1), text: `${name}: spike at ${formatTime(timeMs)}`, alpha: 1 };
  }
}

class TracePanel extends Panel {
  // The index in `values` of the selected trial's first sample.
  get base() {
    return this.rows[this.state.slot] * this.sample_count * this.names.length;
  }

  // Return the bins of samples for the visible times, with a further sample on each side.
  createColumns() {
    const { x0, x1, width } = this.viewport;
    const toSample = (timeMs, margin) => (timeMs - this.start_ms) / this.interval_ms + margin;
    const limit = this.isRecorded ? this.sample_count : 0;
    return { ...createBins(clamp(toSample(x0, -1), 0, limit), clamp(toSample(x1, 1), 0, limit), width), limit };
  }

  getSample(sample, unit) {
    if (!this.isRecorded || sample < 0 || sample >= this.sample_count) return null;
    const value = this.values[this.base + sample * this.names.length + unit];
    if (!Number.isFinite(value)) return null;
    const time = formatTime(this.start_ms + sample * this.interval_ms);
    return { value, text: `${this.names[unit]}: ${formatNumber(value)} at ${time}` };
  }
}

class LinePanel extends TracePanel {
  // Each column of pixels keeps its smallest and its largest sample, so no peak is lost.
  draw() {
    const [columns, { values, base }, stride] = [this.createColumns(), this, this.names.length];
    this.sources.forEach((source, unit) => {
      const [x, y] = [[], []];
      for (let column = columns.first; column < columns.first + columns.count; column++) {
        let [low, high, lowSample, highSample] = [Infinity, -Infinity, -1, -1];
        const stop = Math.min((column + 1) * columns.size, columns.limit);
        for (let sample = column * columns.size; sample < stop; sample++) {
          const value = values[base + sample * stride + unit];
          if (value < low) [low, lowSample] = [value, sample];
          if (value > high) [high, highSample] = [value, sample];
        }
        for (const sample of new Set([Math.min(lowSample, highSample), Math.max(lowSample, highSample)])) {
          x.push(this.start_ms + sample * this.interval_ms);
          y.push(sample < 0 ? NaN : values[base + sample * stride + unit]);
        }
      }
      source.data = { x, y };
    });
  }

  // The tooltip is for the sample nearest in time, of the line nearest to the pointer.
  inspect(x, y) {
    const index = Math.round((x - this.start_ms) / this.interval_ms);
    const samples = this.lines.map((line, unit) => line.visible && this.getSample(index, unit)).filter(Boolean);
    const [nearest] = samples.sort((a, b) => Math.abs(a.value - y) - Math.abs(b.value - y));
    return nearest ? { x, y, text: nearest.text } : null;
  }
}

class HeatMapPanel extends TracePanel {
  // Each pixel keeps its value that is farthest from the baseline of the colour scale.
  draw() {
    const { y0, y1, height } = this.viewport;
    const [columns, rows] = [this.createColumns(), createBins(y0, y1, height)];
    const { values, base, baseline } = this;
    const [stride, pooled] = [this.names.length, new Float32Array(rows.count * columns.count).fill(NaN)];
    for (let column = 0; column < columns.count; column++) {
      const stop = Math.min((columns.first + column + 1) * columns.size, columns.limit);
      for (let sample = (columns.first + column) * columns.size; sample < stop; sample++) {
        for (let row = 0; row < rows.count; row++) {
          const index = row * columns.count + column;
          const stopUnit = Math.min((rows.first + row + 1) * rows.size, stride);
          for (let unit = (rows.first + row) * rows.size; unit < stopUnit; unit++) {
            const value = values[base + sample * stride + unit] - baseline;
            if (!Number.isNaN(value) && !(Math.abs(value) <= Math.abs(pooled[index]))) pooled[index] = value;
          }
        }
      }
    }
    const { low, high } = this.mapper;
    const palette = (this.palette ??= Uint32Array.from(this.mapper.palette, (color) => parseColor(color) | OPAQUE));
    const [pixels, scale] = [new Uint32Array(pooled.length), palette.length / (high - low)];
    for (let index = 0; index < pooled.length; index++) {
      const level = clamp((pooled[index] + baseline - low) * scale, 0, palette.length - 1);
      if (!Number.isNaN(level)) pixels[index] = palette[level | 0];
    }
    this.setImage(pixels, columns, rows, this.interval_ms, this.start_ms);
  }

  inspect(x, y) {
    const unit = clamp(Math.floor(y), 0, this.names.length - 1);
    const sample = this.getSample(Math.floor((x - this.start_ms) / this.interval_ms), unit);
    return sample && { x, y, text: sample.text };
  }
}

const PANEL_CLASSES = {
  strip: StripPanel,
  overview: OverviewPanel,
  raster: RasterPanel,
  lines: LinePanel,
  heat_map: HeatMapPanel,
};
