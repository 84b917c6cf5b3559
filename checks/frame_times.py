"""Times the playground's frames while a long thought streams, and while the threshold moves."""

import argparse
import math
import random
import shutil
from itertools import chain

from conftest import running
from playwright.sync_api import sync_playwright
from scripted import answering, before, thinking

# Each gives the milliseconds between frames.
STREAM = """async () => {
  const times = [];
  document.querySelector("#examples button").click();
  while (!document.querySelector("[data-state=finished]")) {
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, index) => time - times[index]);
}"""
DRAG = """async () => {
  const [times, slider] = [[], document.querySelector("#slider")];
  for (let step = 0; step <= 100; step++) {
    slider.value = step / 100;
    slider.dispatchEvent(new Event("input"));
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, index) => time - times[index]);
}"""


def report(name: str, gaps: list[float]) -> None:
    gaps = sorted(gaps)
    median, p99 = (gaps[math.ceil(share * len(gaps)) - 1] for share in [0.5, 0.99])
    print(f"{name}: {len(gaps)} frames, median {median:.1f} ms, p99 {p99:.1f}, most {gaps[-1]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=20_000)
    parser.add_argument("--per-second", type=float, default=2_000)
    args = parser.parse_args()
    noise = random.Random(0)
    scores = [0.8 * index / args.tokens + 0.2 * noise.random() for index in range(args.tokens)]
    with running() as server, before(server.url) as script, sync_playwright() as playwright:
        script.reply = lambda: chain(thinking(scores, args.per_second), answering("Done."))
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(script.url, wait_until="networkidle")
        page.get_by_role("radio", name="Observe").check()
        page.locator("#slider").fill("0.7")
        gaps = page.evaluate(STREAM)
        report("streaming", gaps)
        report("its last tenth", gaps[-len(gaps) // 10 :])
        report("moving the threshold", page.evaluate(DRAG))


if __name__ == "__main__":
    main()
