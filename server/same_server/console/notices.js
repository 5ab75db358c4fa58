// Tells the operator what happened, and asks before what is hard to undo.

import { button, byId, el } from "./dom.js";
import { refresh } from "./state.js";

const TOAST_MILLISECONDS = 6000;
let clearing;

export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(clearing);
  clearing = setTimeout(() => (byId("toast").textContent = ""), TOAST_MILLISECONDS);
}

/** For screen readers only. */
export function announce(text) {
  byId("spoken").textContent = text;
}

/** `act` resolves to what to say afterwards. If it fails, the dialog stays open with the reason. */
export function confirmThen({ title, body, yes, no, danger = false }, act) {
  const failure = el("p.error", { role: "alert" });
  const proceed = button(danger ? ".danger" : ".primary", yes, async () => {
    if (proceed.ariaDisabled) return;
    // Not `disabled`, which would drop the keyboard's focus.
    proceed.ariaDisabled = "true";
    try {
      const outcome = await act();
      dialog.close();
      await refresh();
      toast(outcome);
    } catch (error) {
      if (dialog.open) failure.textContent = error.message;
      else toast(error.message);
      proceed.ariaDisabled = null;
    }
  });
  const decline = button(".end", no, () => dialog.close(), { autofocus: "" });
  const dialog = el(
    "dialog",
    { role: "alertdialog", "aria-label": title, onclose: () => dialog.remove() },
    el(
      "div.stack",
      {},
      el("h2", {}, title),
      body.map((text) => text && el("p", {}, text)),
      failure,
      el("div.row", {}, decline, proceed),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
