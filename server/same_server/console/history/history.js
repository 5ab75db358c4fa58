// Accuracy at each checkpoint, the experts of the active one, and the list of them all.

import { byId, el, redraw } from "../dom.js";
import { shortId } from "../format.js";
import { activeCheckpoint, state } from "../state.js";
import { checkpointList } from "./checkpoints.js";
import { heatMap } from "./heat_map.js";

const DENSE_FROM = 20;

const nothing = (text) =>
  el("p.nothing", {}, `${text} `, el("a", { href: "#tasks" }, "Teach a task"));

/** A task's first report holds the base model's score on it. */
function baseScores() {
  const firstJobs = state.jobs.filter(
    (job) => job.status === "succeeded" && job.report?.continued === null,
  );
  return new Map(firstJobs.map((job) => [job.name, job.report.before.exact_match]));
}

function accuracy(base) {
  const checkpoints = state.checkpoints.filter(({ tasks }) => tasks.length);
  const tasks = [...new Set(checkpoints.flatMap((checkpoint) => checkpoint.tasks))];
  if (!tasks.length) return nothing("There are no scores yet.");
  const columns = checkpoints.map(({ id, change, active, scores }) => ({
    heading: [el("span.change", { title: change }, change), el("code", {}, shortId(id))],
    isCurrent: active,
    share: (task) => scores[task]?.exact_match,
  }));
  return heatMap("Accuracy over time", tasks, [
    { heading: el("span.change", {}, "base model"), share: (task) => base.get(task) },
    ...columns,
  ]);
}

/** In a long history it would be out of sight, far to the right. */
function showActiveColumn() {
  const heading = byId("accuracy").querySelector("th[aria-current]");
  const map = heading?.closest(".heat-map");
  map?.scrollTo({ left: heading.offsetLeft + heading.offsetWidth - map.clientWidth });
}

function experts({ tasks, experts: shares }) {
  if (!tasks.length) return nothing("No task is being served.");
  const numbers = [...new Set(Object.values(shares).flatMap(Object.keys))].sort((a, b) => a - b);
  const columns = numbers.map((number) => ({
    heading: number,
    share: (task) => shares[task][number],
  }));
  return heatMap("Experts in use", tasks, columns, { dense: numbers.length >= DENSE_FROM });
}

export function drawHistory() {
  const base = baseScores();
  // A checkpoint never changes, except to lose deleted tasks.
  const inputs = state.checkpoints.map(({ id, active, tasks }) => [id, active, tasks.length]);
  if (redraw(byId("accuracy"), [inputs, [...base]], () => accuracy(base))) showActiveColumn();
  redraw(byId("experts"), inputs, () => experts(activeCheckpoint() ?? { tasks: [] }));
  redraw(byId("checkpoints"), inputs, checkpointList);
}
