// The form that takes a dataset, has it checked, and posts it.

import { upload } from "../api.js";
import { byId, el, fill, redraw, setText } from "../dom.js";
import { onDrop, onPick } from "../files.js";
import { percent } from "../format.js";
import { announce } from "../notices.js";
import { activeCheckpoint, refresh } from "../state.js";
import { datasetOf } from "./dataset.js";
import { previewOf } from "./preview.js";

const [form, nameField, preview] = [byId("teach"), byId("task-name"), byId("preview")];
const INVITATION = byId("dataset-name").textContent;

let dataset = null;
let suggestedName = "";
let checkedAsContinuing = false;
let work = null;
// The same upload under the same key is one job, should an answer get lost and it be sent again.
let idempotencyKey = null;

const servedNames = () => activeCheckpoint()?.tasks ?? [];
const isContinuing = () => servedNames().includes(nameField.value);

function nameFault(name) {
  if (name === "base") return "The base model has that name.";
  return /^[\w-]*$/.test(name) ? "" : "Use only letters, digits, _ and -.";
}

export function drawTeach() {
  const [name, fault] = [nameField.value, nameFault(nameField.value)];
  const hint = isContinuing()
    ? `This continues ${name}, with new classes or corrections. One row is enough.`
    : `A new task, which callers can also ask for as same:${name || "NAME"}.`;
  nameField.setCustomValidity(fault);
  nameField.ariaInvalid = Boolean(fault);
  setText(byId("name-hint"), fault || hint);
  byId("name-hint").classList.toggle("notable", isContinuing());
  setText(byId("start"), isContinuing() ? "Continue the task" : "Start learning");
  setText(byId("dataset-name"), dataset?.label ?? INVITATION);
  redraw(byId("task-names"), servedNames(), () =>
    servedNames().map((value) => el("option", { value })),
  );
  byId("start").ariaDisabled = !dataset || Boolean(work?.isPosting);
  byId("dataset-hint").hidden = Boolean(dataset);
  byId("teach-fields").hidden =
    !dataset && !work && !name && !byId("teach-fields").matches(":focus-within");
  byId("upload").hidden = !work;
  preview.ariaBusy = Boolean(work);
}

function showStage(stage, share) {
  byId("upload-stage").textContent = share === undefined ? stage : `${stage} ${percent(share)}`;
  if (share === undefined) byId("upload-progress").removeAttribute("value");
  else byId("upload-progress").value = share;
}

/** Does one thing at a time: it ends whatever was going on. */
async function attempt(act, { isPosting = false } = {}) {
  work?.stopper.abort();
  const own = (work = { stopper: new AbortController(), isPosting });
  byId("teach-error").textContent = "";
  drawTeach();
  try {
    await act(own.stopper.signal);
  } catch (error) {
    if (work === own) byId("teach-error").textContent = error.message;
  }
  if (work === own) work = null;
  drawTeach();
}

function config() {
  const given = [...byId("options").querySelectorAll("input")].flatMap((input) => {
    if (input.type === "checkbox") return input.checked ? [[input.name, true]] : [];
    return input.value ? [[input.name, input.valueAsNumber]] : [];
  });
  return JSON.stringify(Object.fromEntries(given));
}

function send(path, signal, headers) {
  const fields = new FormData();
  if (nameField.validity.valid) fields.set("name", nameField.value);
  fields.set("config", config());
  fields.set("file", dataset.file);
  const onProgress = (share) =>
    share < 1 ? showStage("Uploading", share) : showStage("Checking every row");
  onProgress(0);
  return upload(path, fields, { signal, headers, onProgress });
}

async function check(signal) {
  checkedAsContinuing = isContinuing();
  try {
    fill(preview, previewOf(await send("tasks/preview", signal)));
    announce("The dataset was understood.");
  } catch (error) {
    if (!signal.aborted) fill(preview);
    throw error;
  }
}

function take(found) {
  dataset = idempotencyKey = null;
  fill(preview);
  attempt(async (signal) => {
    dataset = await datasetOf(found, {
      signal,
      onProgress: (share) => showStage("Packing", share),
    });
    if (!nameField.value || nameField.value === suggestedName)
      nameField.value = suggestedName = dataset.name;
    drawTeach();
    nameField.focus();
    await check(signal);
  });
}

async function start(signal) {
  idempotencyKey ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
  const job = await send("tasks", signal, { "idempotency-key": idempotencyKey });
  await refresh();
  // Someone who has moved on during a long upload is left where they are.
  if (form.checkVisibility()) location.hash = `#tasks/${job.name}`;
  reset();
}

function reset() {
  work?.stopper.abort();
  dataset = work = idempotencyKey = null;
  suggestedName = byId("teach-error").textContent = "";
  form.reset();
  byId("options").open = false;
  fill(preview);
  byId("choose-files").focus();
  drawTeach();
}

export function teachMore(name) {
  if (!work?.isPosting) {
    reset();
    nameField.value = name;
  }
  location.hash = "#tasks";
}

onDrop(form, take);
onPick(byId("choose-files"), byId("dataset-files"), take);
onPick(byId("choose-folder"), byId("dataset-folder"), take);
byId("discard").addEventListener("click", reset);
form.addEventListener("input", () => {
  idempotencyKey = null;
  drawTeach();
});
form.addEventListener("change", ({ target }) => {
  const matters = byId("options").contains(target) || isContinuing() !== checkedAsContinuing;
  if (matters && dataset && !work?.isPosting && target.validity.valid) attempt(check);
});
// The browser cannot point at a field that is folded away.
byId("options").addEventListener("invalid", () => (byId("options").open = true), { capture: true });
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (dataset && !work?.isPosting) attempt(start, { isPosting: true });
});
