// The conversation: each question goes to the base model and to the learned one.

import { byId, el, redraw } from "../dom.js";
import { shortId } from "../format.js";
import { announce } from "../notices.js";
import { state } from "../state.js";
import { Answer } from "./answer.js";
import { takePictures, thumbnail } from "./pictures.js";

const [message, transcript] = [byId("message"), byId("transcript")];

let turns = [];
let chosenModel = "same";

const answers = () => turns.flatMap((turn) => turn.answers);
const isAnswering = () => answers().some((answer) => answer.isOpen);
const stop = () => answers().forEach((answer) => answer.stop());

/** Each side is told only what it said itself. A turn that it failed would fail it again. */
function messagesFor(turn, side) {
  const earlier = turns.slice(0, turns.indexOf(turn)).filter((own) => own.answers[side].isUsable);
  return [
    ...earlier.flatMap((own) => [
      own.question,
      { role: "assistant", content: own.answers[side].text },
    ]),
    turn.question,
  ];
}

function ask() {
  if (isAnswering()) return;
  const [text, pictures] = [message.value.trim(), takePictures()];
  if (!text && !pictures.length) return message.focus();
  message.value = "";
  const content = pictures.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  if (text) content.push({ type: "text", text });
  const turn = { question: { role: "user", content } };
  turn.answers = [
    ["Base model", "same:base"],
    ["Learned", chosenModel],
  ].map(
    ([title, model], side) => new Answer(title, model, () => messagesFor(turn, side), drawControls),
  );
  turns.push(turn);
  const question = el(
    "div.question",
    {},
    pictures.map(thumbnail),
    text !== "" && el("p", { dir: "auto" }, text),
  );
  byId("turns").append(
    el(
      "li",
      {},
      question,
      turn.answers.map((answer) => answer.node),
    ),
  );
  transcript.scrollTop = 0; // its end, as it is laid out from the bottom
  Promise.all(turn.answers.map((answer) => answer.run())).then(() =>
    announce(turn.answers.map((answer) => answer.node.innerText).join("\n")),
  );
}

function drawControls() {
  byId("send").textContent = isAnswering() ? "Stop" : "Send";
  byId("new-chat").hidden = !turns.length;
  byId("chat-empty").hidden = turns.length > 0;
}

function modelLabel(model) {
  const [name, checkpoint] = model.split("@");
  const who = name === "same" ? "The gate chooses" : `Always ${name.slice("same:".length)}`;
  return checkpoint ? `${who}, as of ${shortId(checkpoint)}` : who;
}

export function drawChat() {
  const served = state.models.map(({ id }) => id).filter((id) => id !== "same:base");
  if (!served.includes(chosenModel) && !chosenModel.includes("@")) chosenModel = "same";
  const models = [...new Set([...served, chosenModel])];
  redraw(byId("model"), models, () =>
    models.map((value) => el("option", { value }, modelLabel(value))),
  );
  if (byId("model").value !== chosenModel) byId("model").value = chosenModel;
  byId("chat-untaught").hidden = served.length > 1;
}

/** A link may name the model, as in #chat/same:grocery. */
export function enterChat(model) {
  chosenModel = model || chosenModel;
}

byId("model").addEventListener("change", ({ target }) => (chosenModel = target.value));
byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (isAnswering()) stop();
  else ask();
});
message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  ask();
});
byId("chat").addEventListener("keydown", ({ key }) => key === "Escape" && stop());
byId("new-chat").addEventListener("click", () => {
  stop();
  turns = [];
  byId("turns").replaceChildren();
  drawControls();
  message.focus();
});
