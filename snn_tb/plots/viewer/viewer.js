// Links the panels to the trial selector, the ranges and the pointer. layout.py supplies the variables
// specifications, time_range, selector, description, numbers, durations_ms and descriptions.

const state = { slot: 0, durationsMs: durations_ms };
state.panels = specifications.map((specification) => new PANEL_CLASSES[specification.type](specification, state));
const stalePanels = new Set();

// Draw each panel once after all changes of the current event, and before Bokeh paints the next frame.
function requestDraw(panel) {
  if (!stalePanels.size) {
    queueMicrotask(() => {
      const panels = [...stalePanels];
      stalePanels.clear();
      for (const stalePanel of panels) stalePanel.draw();
    });
  }
  stalePanels.add(panel);
}

function setCursor(panel, cursor) {
  if (cursor || panel.cursor.get_length()) setRows(panel.cursor, cursor ? [{ alpha: 0, ...cursor }] : []);
}

// A zoomed time range is kept if it overlaps the new trial, so that trials can be compared.
function selectSlot(slot) {
  const isZoomed = time_range.start > 0 || time_range.end < durations_ms[state.slot];
  const end = durations_ms[slot];
  state.slot = slot;
  time_range.setv({ reset_start: 0, reset_end: end });
  if (!isZoomed || time_range.start >= end) time_range.setv({ start: 0, end });
  selector.value = numbers[slot];
  description.text = descriptions[slot];
  const windows = state.panels.filter((panel) => panel.is_shaded).flatMap((panel) => panel.getSpans(slot));
  const shading = windows.map(({ start, stop, color }) => ({ x0: start, x1: stop, color }));
  for (const panel of state.panels) {
    if (panel.type !== "overview" && panel.type !== "strip") setRows(panel.shading, shading);
    panel.note.visible = !panel.isRecorded;
    setCursor(panel, null);
    requestDraw(panel);
  }
}

// A number that is not on the page selects the next trial in the direction of the change.
selector.properties.value.change.connect(() => {
  const [number, current] = [selector.value ?? numbers[state.slot], numbers[state.slot]];
  const slot = number > current ? findLowerBound(numbers, number) : findLowerBound(numbers, number + 1) - 1;
  if (selector.value !== current) selectSlot(clamp(slot, 0, numbers.length - 1));
});

for (const panel of state.panels) {
  const { plot } = panel;
  const isInside = ({ x, y }) => {
    const { x0, x1, y0, y1 } = panel.viewport;
    return x0 <= x && x <= x1 && y0 <= y && y <= y1;
  };
  const rangeProperties = [time_range, plot.y_range].flatMap(({ properties }) => [properties.start, properties.end]);
  for (const property of [...rangeProperties, plot.properties.inner_width, plot.properties.inner_height]) {
    property.change.connect(() => requestDraw(panel));
  }
  plot.on_event("mousemove", (event) => setCursor(panel, isInside(event) ? panel.inspect(event.x, event.y) : null));
  plot.on_event("mouseleave", () => setCursor(panel, null));
  if (panel.type === "overview") plot.on_event("tap", (event) => isInside(event) && selectSlot(panel.getSlot(event.y)));
}

// Bokeh's own linked crosshair would repaint every panel at each move of the pointer.
const [crosshair, main] = ["#crosshair", "main"].map((name) => document.querySelector(name));
main.addEventListener("pointermove", ({ clientX }) => {
  crosshair.hidden = false;
  crosshair.style.left = `${clientX - main.getBoundingClientRect().left}px`;
});
main.addEventListener("pointerleave", () => (crosshair.hidden = true));

selectSlot(0);
document.body.dataset.ready = "true";
