// What the server understood of a dataset.

import { el, facts } from "../dom.js";
import { duration, number, some } from "../format.js";

const MOST_COUNTED = 1000;

export function previewOf(preview) {
  const { distinct_answers: answers, files_used: used, files_skipped: skipped } = preview;
  const spans = preview.example.map(({ text, supervised }) =>
    supervised ? el("mark", {}, text) : text,
  );
  return el(
    "section.card.stack",
    { "aria-label": "What was understood" },
    el(
      "header",
      {},
      el("h2", {}, "What was understood"),
      el(
        "p.quiet",
        {},
        `Read as ${preview.format}, from ${some(used)}.`,
        skipped.length > 0 && ` Skipped: ${some(skipped)}.`,
      ),
    ),
    facts(
      ["Examples", number(preview.examples)],
      ["Pictures", number(preview.pictures)],
      ["Different answers", number(answers) + (answers >= MOST_COUNTED ? "+" : "")],
      ["Held out", number(preview.held_out)],
      ["Steps", number(preview.steps)],
      ["Takes about", duration(preview.estimated_seconds)],
    ),
    el(
      "p.quiet",
      {},
      "The first example, as the model reads it. It learns to say the marked part.",
    ),
    el("pre", { tabindex: 0 }, spans),
  );
}
