// One model's streamed answer, under a line that says who gave it.

import { events } from "../api.js";
import { button, el, fill, focus, redraw } from "../dom.js";
import { shortId } from "../format.js";

const CONFIDENCE = "How sure the gate was: a margin from 0.5 (a toss-up) to 1, not a probability.";

function origin(asked, { model, gate_confidence: confidence }) {
  if (asked === "same:base") return [];
  const [task, checkpoint] = model.slice("same:".length).split("@");
  return [
    task === "base"
      ? el("span.tag", {}, "no task fits")
      : el("span.tag.good", { title: model }, task),
    checkpoint && el("code.quiet", { title: "Checkpoint" }, shortId(checkpoint)),
    confidence === null
      ? el("span.quiet.end", {}, "asked by name")
      : el(
          "span.quiet.end.confidence",
          { title: CONFIDENCE, "--share": confidence * 2 - 1 },
          `gate ${confidence.toFixed(2)}`,
        ),
  ];
}

export class Answer {
  #origin = el("div.origin");
  #body = el("p.text", { dir: "auto" });
  #ending = el("div.ending");
  #stopper = null;
  #failed = false;

  /** `messages` is called for each attempt, and `onChange` as one starts and ends. */
  constructor(title, model, messages, onChange) {
    Object.assign(this, { model, messages, onChange });
    const header = el("header", {}, el("h2", {}, title), this.#origin);
    this.node = el(
      "article.answer.card",
      { "aria-label": title },
      header,
      this.#body,
      this.#ending,
    );
  }

  get text() {
    return this.#body.textContent;
  }

  get isOpen() {
    return this.#stopper !== null;
  }

  get isUsable() {
    return !this.#failed && this.text !== "";
  }

  stop() {
    this.#stopper?.abort();
  }

  async run() {
    this.#setStopper(new AbortController());
    this.#failed = false;
    fill(this.#body);
    fill(this.#ending);
    try {
      if ((await this.#stream()) === "length") {
        // Kept in the conversation, it would leave no room for the next question.
        this.#failed = true;
        this.#note("Cut off: the context is full.");
      } else if (!this.text) this.#note("The answer was empty.");
    } catch (error) {
      if (this.#stopper.signal.aborted) this.#note("Stopped.");
      else this.#fail(error);
    }
    this.#setStopper(null);
  }

  async #stream() {
    // With no sampling, any difference between the two sides comes from what was learned.
    const request = { model: this.model, messages: this.messages(), temperature: 0, stream: true };
    const options = { method: "POST", body: JSON.stringify(request), signal: this.#stopper.signal };
    let finish;
    for await (const chunk of events("v1/chat/completions", options)) {
      redraw(this.#origin, [chunk.model, chunk.gate_confidence], () => origin(this.model, chunk));
      this.#body.append(chunk.choices[0].delta.content);
      finish = chunk.choices[0].finish_reason;
    }
    if (!finish) throw new Error("The answer broke off.");
    return finish;
  }

  #setStopper(stopper) {
    this.#stopper = stopper;
    this.node.ariaBusy = this.isOpen;
    this.onChange();
  }

  #note(text) {
    fill(this.#ending, el("p.quiet", {}, text));
  }

  #fail(error) {
    this.#failed = true;
    const again = button("", "Try again", () => {
      focus(this.node);
      this.run();
    });
    fill(this.#ending, el("p.error", {}, error.message), again);
  }
}
