// The list of tasks, beside one of them or the form that teaches a new one.

import { byId, el, focus, redraw } from "../dom.js";
import { percent } from "../format.js";
import { activeCheckpoint, isOpen, state } from "../state.js";
import { statusTag } from "./job.js";
import { drawTask } from "./task.js";
import { drawTeach } from "./teach.js";

const FILTER_FROM = 10;
const filter = byId("task-filter");

/** By name, each with its jobs newest first. `score` is set only while it is being served. */
function allTasks() {
  const kept = new Set(state.checkpoints.flatMap((checkpoint) => checkpoint.tasks));
  const scores = new Map(Object.entries(activeCheckpoint()?.scores ?? {}));
  const newestFirst = state.jobs.toSorted((a, b) => Date.parse(b.created) - Date.parse(a.created));
  const jobs = Map.groupBy(newestFirst, (job) => job.name);
  return [...new Set([...jobs.keys(), ...kept])]
    .sort((a, b) => a.localeCompare(b, "en", { numeric: true }))
    .map((name) => ({
      name,
      jobs: jobs.get(name) ?? [],
      score: scores.get(name),
      isKept: kept.has(name),
    }));
}

function standing({ jobs, score, isKept }) {
  const open = jobs.find(isOpen);
  if (open) return statusTag(open.status);
  if (score) return el("span.quiet", { title: "Exact match" }, percent(score.exact_match));
  return isKept ? el("span.tag", {}, "Not served") : statusTag(jobs[0].status);
}

function drawList(tasks, chosen) {
  filter.hidden = tasks.length < FILTER_FROM;
  const sought = filter.hidden ? "" : filter.value.trim().toLowerCase();
  const shown = tasks.filter(({ name }) => name.toLowerCase().includes(sought));
  const inputs = shown.map(({ jobs, ...task }) => [task, jobs.map((job) => job.status)]);
  const item = (task) => {
    const { name } = task;
    const link = { id: `task:${name}`, href: `#tasks/${name}` };
    return el("li", {}, el("a", link, el("span.clipped", { title: name }, name), standing(task)));
  };
  redraw(byId("task-list"), [inputs, sought], () =>
    shown.length
      ? shown.map(item)
      : el("li.quiet", {}, sought ? "No task has that name." : "No tasks yet."),
  );
  for (const link of byId("task-nav").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === (chosen ? `#tasks/${chosen}` : "#tasks") ? "page" : null;
  }
}

// Or the keyboard would have to pass every other task to reach the chosen one.
byId("task-nav").addEventListener(
  "click",
  ({ target }) => target.closest("a") && focus(byId("task-pane")),
);

export function drawTasks(chosen) {
  const tasks = allTasks();
  filter.oninput = () => drawList(tasks, chosen);
  drawList(tasks, chosen);
  byId("task").hidden = !chosen;
  byId("teach").hidden = Boolean(chosen);
  if (chosen)
    drawTask(
      chosen,
      tasks.find(({ name }) => name === chosen),
    );
  else drawTeach();
}
