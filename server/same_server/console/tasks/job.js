// One job: its progress while it runs, and then how it ended.

import { post } from "../api.js";
import { button, byId, el, facts, redraw } from "../dom.js";
import { capitalised, count, duration, loss, moment, number, some } from "../format.js";
import { confirmThen, toast } from "../notices.js";
import { isOpen, refresh } from "../state.js";
import { lossCurve } from "./curve.js";
import { reportOf } from "./report.js";

const TONES = { running: ".busy", succeeded: ".good", rejected: ".bad", failed: ".bad" };

export const statusTag = (status) => el(`span.tag${TONES[status] ?? ""}`, {}, capitalised(status));

function confirmCancelling(job) {
  const question = {
    title: `Cancel the job for ${job.name}?`,
    body: [
      "Its progress is lost, and what is served does not change. It can be run again from the start.",
    ],
    yes: "Cancel the job",
    no: "Let it run",
    danger: true,
  };
  confirmThen(question, async () => {
    await post(`tasks/${job.id}/cancel`);
    return `Cancelled the job for ${job.name}.`;
  });
}

const retry = (job) =>
  post(`tasks/${job.id}/retry`).then(
    () => refresh(),
    (error) => toast(error.message),
  );

export function jobCard(job) {
  const id = `action:${job.id}`;
  const action = isOpen(job)
    ? button(".end", "Cancel", () => confirmCancelling(job), { id })
    : job.status !== "succeeded" && button(".end", "Run again", () => retry(job), { id });
  const summary = `${count(job.examples, "example")} · ${moment(job.created)}`;
  return el(
    "article.card.stack",
    { "aria-label": `Job of ${summary}` },
    el("header.row", {}, statusTag(job.status), el("span.quiet", {}, summary), action),
    job.error && el("p.error", {}, job.error),
    job.status === "cancelled" && el("p", {}, "It was stopped, and changed nothing."),
    isOpen(job) && el("div.stack", { id: `progress:${job.id}` }),
    job.report && reportOf(job.report),
    job.files_skipped.length > 0 && el("p.quiet", {}, `Skipped: ${some(job.files_skipped)}`),
  );
}

function progressOf({ stage, done, total, loss: latest, losses, seconds_left: left }) {
  const isTraining = stage === "training";
  return [
    facts(
      ["Stage", capitalised(stage)],
      [isTraining ? "Step" : "Done", total > 0 && `${number(done)} of ${number(total)}`],
      ["Loss", latest !== null && loss(latest)],
      ["Time left in this stage", left !== null && duration(left)],
    ),
    el("progress", { "aria-label": stage, max: total || null, value: total ? done : null }),
    isTraining ? lossCurve(losses, total, done) : lossCurve(losses),
  ];
}

export function drawProgress({ id, status, progress }) {
  const waiting =
    status === "queued" ? "Waiting for its turn. Jobs run one at a time." : "Starting.";
  redraw(byId(`progress:${id}`), progress, () =>
    progress ? progressOf(progress) : el("p", {}, waiting),
  );
}
