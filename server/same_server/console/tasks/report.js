// What a job achieved. Older reports lack some of the fields.

import { el, facts } from "../dom.js";
import { count, duration, loss, number, percent, some } from "../format.js";
import { lossCurve } from "./curve.js";

const change = (before, after) => [el("span.before", {}, `${before} → `), after];
const matchChange = (before, after) =>
  change(percent(before.exact_match), percent(after.exact_match));

function continuation({
  served_for: servedFor,
  superseded,
  earlier_before: before,
  earlier_after: after,
}) {
  return el(
    "p",
    {},
    `It continued the task, and answers ${servedFor}.`,
    before && after && [" On the task's earlier examples: ", matchChange(before, after), "."],
    superseded > 0 && ` It gave a new answer to ${count(superseded, "earlier example")}.`,
  );
}

function effects(older) {
  const changed = older.filter(({ before, after }) => before.exact_match !== after.exact_match);
  const described = changed.map(
    ({ task, before, after }) =>
      `${task} from ${percent(before.exact_match)} to ${percent(after.exact_match)}`,
  );
  const checked = count(older.length, "older task");
  return el(
    "p",
    {},
    changed.length
      ? `Of ${checked}, these changed: ${some(described)}.`
      : `No change in exact match on ${checked}.`,
  );
}

export function reportOf(report) {
  const { before, after, held_out: heldOut, routing_entropy: entropy, bank_experts: bank } = report;
  const scoredOn = heldOut
    ? count(heldOut, "held-out example")
    : "the posted examples, as none were held out";
  return [
    facts(
      ["Exact match", matchChange(before, after)],
      ["Loss", change(loss(before.loss), loss(after.loss))],
      ["Took", duration(report.seconds)],
    ),
    el("p.quiet", {}, `Scored on ${scoredOn}.`),
    report.continued && continuation(report.continued),
    report.older_tasks.length > 0 && effects(report.older_tasks),
    lossCurve(report.losses, report.steps),
    el(
      "div.minor",
      {},
      facts(
        ["Trained on", count(report.trained_on, "example")],
        ["Steps", number(report.steps)],
        ["Experts a layer", `${report.fresh_experts} new, ${number(report.older_experts)} older`],
        ["Stored for all tasks", bank !== null && `${number(bank)} a layer`],
        ["Routing entropy", entropy !== null && entropy.toFixed(2)],
      ),
    ),
  ];
}
