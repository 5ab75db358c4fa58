// The training loss, as a line that grows towards the last step.

import { el, svg } from "../dom.js";
import { loss, number } from "../format.js";

/** The nearest round number above `value`, whose half is round too. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((times) => times * unit).find((top) => top >= value);
}

/** `losses` are spread evenly over the first `done` of `steps`. */
export function lossCurve(losses, steps, done = steps) {
  if (losses.length < 2) return null;
  const top = ceiling(Math.max(...losses, 0.001));
  const end = steps ? (100 * done) / steps : 100;
  const points = losses
    .map((value, at) => `${(end * at) / (losses.length - 1)},${100 - (100 * value) / top}`)
    .join(" ");
  const label = `Training loss, from ${loss(losses[0])} to ${loss(losses.at(-1))}`;
  const tick = (value) => el("span", {}, Number(value.toPrecision(2)));
  return el(
    "figure.curve",
    { role: "img", "aria-label": label },
    el("div.y", {}, [top, top / 2, 0].map(tick)),
    // Stretched to any width. Text would be stretched with it, so the labels are outside.
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      svg("path", { d: "M0 0H100M0 50H100M0 100H100" }),
      svg("polygon", { points: `0,100 ${points} ${end},100` }),
      svg("polyline", { points }),
    ),
    el(
      "div.x",
      {},
      el("span", {}, "Training loss"),
      steps && el("span", {}, `step ${number(steps)}`),
    ),
  );
}
