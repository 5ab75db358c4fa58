// The checkpoints, and serving another one.

import { post } from "../api.js";
import { button, el } from "../dom.js";
import { capitalised, count, moment, shortId, some } from "../format.js";
import { confirmThen } from "../notices.js";
import { activeCheckpoint, isOpen, state } from "../state.js";

function confirmServing({ id, change, tasks }, verb) {
  const now = activeCheckpoint()?.tasks ?? [];
  const lost = now.filter((task) => !tasks.includes(task));
  const gained = tasks.filter((task) => !now.includes(task));
  const question = {
    title: `${verb} to ${shortId(id)}?`,
    body: [
      `New requests will be answered as of “${change}”. Nothing is deleted, so you can switch back.`,
      lost.length > 0 && `No longer served: ${some(lost)}.`,
      gained.length > 0 && `Served again: ${some(gained)}.`,
      state.jobs.some(isOpen) && "The running job will start over.",
    ],
    yes: verb,
    no: "Leave it",
  };
  confirmThen(question, async () => {
    await post(`checkpoints/${id}/activate`);
    return `Now serving ${shortId(id)}.`;
  });
}

function item(checkpoint, verb) {
  const { id, change, created, tasks, active } = checkpoint;
  const actions = active
    ? el("span.tag.good", {}, "Serving")
    : [
        el(
          "a.button.plain",
          { href: `#chat/same@${id}`, "aria-label": `Try ${shortId(id)} in the chat` },
          "Try",
        ),
        button("", verb, () => confirmServing(checkpoint, verb), {
          "aria-label": `${verb} to ${shortId(id)}`,
        }),
      ];
  const details = [el("code", { title: id }, shortId(id)), ` · ${count(tasks.length, "task")}`];
  return el(
    "li",
    { "aria-current": active && "true" },
    el("strong", {}, capitalised(change)),
    el("p.quiet", {}, details, el("br"), moment(created)),
    el("div.row", {}, actions),
  );
}

export function checkpointList() {
  const activeAt = state.checkpoints.indexOf(activeCheckpoint());
  return state.checkpoints
    .map((own, at) => item(own, at < activeAt ? "Roll back" : "Switch"))
    .reverse();
}
