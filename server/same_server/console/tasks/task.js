// One task: whether it is served, what can be done with it, and its jobs.

import { remove } from "../api.js";
import { button, byId, el, redraw } from "../dom.js";
import { percent } from "../format.js";
import { confirmThen } from "../notices.js";
import { isOpen } from "../state.js";
import { drawProgress, jobCard } from "./job.js";
import { teachMore } from "./teach.js";

function confirmDeletion({ name, jobs }) {
  const question = {
    title: `Delete ${name}?`,
    body: [
      "The whole task goes, with all of its jobs. No checkpoint will serve it again, so a rollback cannot bring it back.",
      jobs.some(isOpen) && "Its unfinished job is cancelled.",
    ],
    yes: "Delete for good",
    no: "Keep it",
    danger: true,
  };
  confirmThen(question, async () => {
    await remove(`tasks/${name}`);
    location.hash = "#tasks";
    return `Deleted ${name}.`;
  });
}

function standing({ name, score, isKept }) {
  if (score)
    return [
      "Served as ",
      el("code", {}, `same:${name}`),
      `, with ${percent(score.exact_match)} exact match.`,
    ];
  if (!isKept) return "It is served once a job succeeds.";
  return [
    "The active checkpoint does not have it. ",
    el("a", { href: "#history" }, "Another one does."),
  ];
}

function page(task) {
  const { name, jobs, score } = task;
  const actions = el(
    "div.row",
    {},
    score && el("a.button", { id: "ask-task", href: `#chat/same:${name}` }, "Ask it"),
    score && button("", "Teach it more", () => teachMore(name), { id: "teach-more" }),
    button(".risky", "Delete", () => confirmDeletion(task), { id: "delete-task" }),
  );
  const title = el("div", {}, el("h1", {}, name), el("p.quiet", {}, standing(task)));
  return [el("header.spread", {}, title, actions), jobs.map(jobCard)];
}

export function drawTask(name, task) {
  const missing = () =>
    el(
      "div.empty",
      {},
      el("h1", {}, "No such task"),
      el("p", {}, `There is no task called ${name}.`),
    );
  // Progress is drawn apart, so that it does not replace a button under the pointer.
  const steady = task && { ...task, jobs: task.jobs.map((job) => ({ ...job, progress: null })) };
  redraw(byId("task"), [name, steady], () => (task ? page(task) : missing()));
  task?.jobs.filter(isOpen).forEach(drawProgress);
}
