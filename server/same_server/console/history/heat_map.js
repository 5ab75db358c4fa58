// A table of shares, each shaded by its size, with a row for each task.

import { el } from "../dom.js";
import { percent } from "../format.js";

function cell(share) {
  if (share === undefined) return el("td");
  return el("td", { "--share": share, title: percent(share) }, percent(share));
}

/** A column has a `heading`, and a `share` of each task that may be undefined. */
export function heatMap(label, tasks, columns, { dense = false } = {}) {
  const head = columns.map(({ heading, isCurrent }) =>
    el("th", { scope: "col", "aria-current": isCurrent && "true" }, heading),
  );
  const row = (task) =>
    el(
      "tr",
      {},
      el(
        "th",
        { scope: "row" },
        el("a.clipped", { href: `#tasks/${task}`, title: task, tabindex: -1 }, task),
      ),
      columns.map(({ share }) => cell(share(task))),
    );
  return el(
    "div.heat-map",
    { id: `map:${label}`.replaceAll(" ", "-"), tabindex: 0 },
    el(
      dense ? "table.dense" : "table",
      { "aria-label": label },
      el(
        "thead",
        {},
        el("tr", {}, el("th", { scope: "col" }, el("span.unseen", {}, "Task")), head),
      ),
      el("tbody", {}, tasks.map(row)),
    ),
  );
}
