// What the exit saved, from a finished run with it and one without.

import { count, fromTemplate } from "./dom.js";

export function comparison(withExit, without) {
  const banner = fromTemplate("comparison");
  const show = (measure, format, unit) => {
    // Rounded as they are shown, so that the figures add up.
    const [used, usual] = [withExit, without].map((run) => Number(run[measure].toFixed(2)));
    const share = Math.round((100 * Math.abs(usual - used)) / usual) || 0;
    const figure = banner.querySelector(`.${measure}`);
    figure.textContent = `${format(Math.abs(usual - used))} ${unit} ${used <= usual ? "saved" : "more"}`;
    figure.nextElementSibling.textContent = `${share}%: ${format(used)} against ${format(usual)}`;
  };
  show("tokens", count, "tokens");
  show("seconds", (seconds) => seconds.toFixed(2), "s");
  // With no cut the two runs did the same work, and any gap between them is noise.
  if (!withExit.exitedEarly) banner.textContent = "This thought was not cut, so nothing was saved.";
  return banner;
}
