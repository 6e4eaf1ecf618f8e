"""Measures the viewer in headless Chromium, with all spikes of a page in one trial.

Run `uv run python -m benchmarks.viewer [SPIKE_COUNT ...]`. Times in the browser are CPU times of its main thread.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import snn_tb as tb

UNIT_COUNT, DURATION_S, GESTURE_COUNT = 1000, 100, 20
WAIT_FOR_PAINT = "new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))"


def create_recording(spike_count):
    rng = np.random.default_rng(0)
    positions, times_s = rng.integers(UNIT_COUNT, size=spike_count), np.sort(rng.uniform(0, DURATION_S, spike_count))
    return tb.Recording.of_spikes(positions, times_s, pd.DataFrame({"unit": range(UNIT_COUNT)}))


def measure_page(browser, path):
    """Return the CPU milliseconds to load the page, and per wheel step and pointer move with all spikes in view."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def get_cpu_ms():
        page.evaluate(WAIT_FOR_PAINT)
        metrics = session.send("Performance.getMetrics")["metrics"]
        return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    def measure_gesture(gesture):
        times_ms = [get_cpu_ms()]
        for step in range(GESTURE_COUNT):
            gesture(step)
            times_ms.append(get_cpu_ms())
        return np.median(np.diff(times_ms))

    page.goto(path.as_uri(), timeout=300_000)
    page.wait_for_selector("body[data-ready]", timeout=300_000)
    load_ms, hover_ms = get_cpu_ms(), measure_gesture(lambda step: page.mouse.move(500 + 9 * step, 300))
    zoom_ms = measure_gesture(lambda step: page.mouse.wheel(0, 30 if step % 2 else -30))
    page.close()
    return load_ms, zoom_ms, hover_ms


def main():
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        view = tb.plots.view
        for spike_count in map(int, sys.argv[1:] or ["10000", "1000000", "24000000"]):
            recording, path = create_recording(spike_count), Path(directory, f"{spike_count}.html")
            start = time.process_time()
            view(recording).save(path)
            written = f"{path.stat().st_size / 1e6:.1f} MB, written in {time.process_time() - start:.1f} s"
            load_ms, zoom_ms, hover_ms = measure_page(browser, path)
            times = f"load {load_ms:.0f} ms, zoom {zoom_ms:.0f} ms, hover {hover_ms:.0f} ms"
            print(f"{spike_count:,} spikes: {written}; {times}")


if __name__ == "__main__":
    main()
