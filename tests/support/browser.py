"""Drives a page of the viewer in a browser, with the mouse and the keyboard."""

import base64
import io

import numpy as np
from PIL import Image

MAX_ATTEMPTS = 5
FIND_PLOT = "const view = [...Bokeh.index.all_views()].find(view => view.model.name === title);"
WAIT_FOR_PAINT = "new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))"


class ViewerPage:
    """The viewer in `frame` of a Playwright `page`. Panels are identified by their titles."""

    def __init__(self, page, frame):
        self.page, self.frame = page, frame
        frame.wait_for_selector("body[data-ready]", timeout=120_000)
        self.wait_for_paint()

    def wait_for_paint(self):
        self.frame.evaluate(WAIT_FOR_PAINT)
        self.frame.evaluate(WAIT_FOR_PAINT)

    def evaluate_plot(self, title, expression):
        return self.frame.evaluate(f"title => {{ {FIND_PLOT} return {expression} }}", title)

    def get_range(self, title, axis="x"):
        return self.evaluate_plot(title, f"[view.model.{axis}_range.start, view.model.{axis}_range.end]")

    def get_column(self, title, glyph, column):
        """Return a column of the source of the panel's first glyph of the type `glyph`."""
        renderer = f"view.model.renderers.find(renderer => renderer.glyph.type === '{glyph}')"
        return self.evaluate_plot(title, f"Array.from({renderer}.data_source.data['{column}'])")

    def get_pixel(self, title, x, y):
        """Return the painted RGB colour at the data coordinates (x, y)."""
        position = f"view.frame.x_scale.compute({x}), view.frame.y_scale.compute({y})"
        x_px, y_px = self.evaluate_plot(title, f"[{position}]")
        url = self.evaluate_plot(title, "view.canvas_view.primary.canvas.toDataURL()")
        image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        return list(image.getpixel((int(x_px), int(y_px))))[:3]

    def get_position(self, title, x, y):
        """Convert the data coordinates (x, y) to pixels in the browser's viewport."""
        box = self.evaluate_plot(title, "view.el.getBoundingClientRect().toJSON()")
        offset = self.evaluate_plot(title, f"[view.frame.x_scale.compute({x}), view.frame.y_scale.compute({y})]")
        origin = self.frame.frame_element().bounding_box() if self.frame.parent_frame else {"x": 0, "y": 0}
        return np.add(offset, [box["x"] + origin["x"], box["y"] + origin["y"]]).tolist()

    def move_to(self, title, x, y):
        self.page.mouse.move(*self.get_position(title, x, y), steps=3)
        self.wait_for_paint()

    def read_tooltip(self, title, x, y):
        self.move_to(title, x, y)
        return " ".join(self.frame.locator(".bk-tooltip-content:visible").all_inner_texts()).strip()

    def scroll_wheel(self, title, x, y):
        self.move_to(title, x, y)
        self.page.mouse.wheel(0, -300)
        self.wait_for_paint()

    def drag_pointer(self, title, start, stop):
        positions = [self.get_position(title, *point) for point in (start, stop)]

        def send_events():
            self.page.mouse.move(*positions[0])
            self.page.mouse.down()
            self.page.mouse.move(*positions[1], steps=3)
            self.page.mouse.up()

        self._repeat_until_changed(send_events, lambda: self.get_range(title))

    def click_trial(self, title, x, y):
        position = self.get_position(title, x, y)
        self._repeat_until_changed(lambda: self.page.mouse.click(*position), self.selector.input_value)

    def _repeat_until_changed(self, send_events, get_state):
        """Repeat a gesture that had no effect. Bokeh reads a delay of 300 ms on a busy machine as a long press."""
        initial_state = get_state()
        for _ in range(MAX_ATTEMPTS):
            send_events()
            self.wait_for_paint()
            if get_state() != initial_state:
                return
        raise AssertionError(f"The gesture had no effect in {MAX_ATTEMPTS} attempts.")

    def select_trial(self, number):
        self.selector.fill(str(number))
        self.selector.press("Enter")
        self.wait_for_paint()

    @property
    def selector(self):
        return self.frame.locator("input.bk-input")

    @property
    def description(self):
        return self.frame.locator(".trial-description .bk-clearfix").inner_text()
