// Asks for a key, and forgets it again.

import { get, storeKey } from "./api.js";
import { byId } from "./dom.js";
import { refresh } from "./state.js";

const dialog = byId("key-dialog");

async function opens(path, key) {
  try {
    return Boolean(await get(path, key));
  } catch (error) {
    if (error.status === 401) return false;
    throw error;
  }
}

/** Where chat needs no key, it admits any, which proves nothing. */
const isAccepted = async (key) =>
  (await opens("tasks", key)) ||
  ((await opens("v1/models", key)) && !(await opens("v1/models", "")));

byId("key-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  byId("key-error").textContent = "";
  try {
    if (!(await isAccepted(key))) throw new Error("The server does not accept that key.");
    storeKey(key);
    await refresh();
    dialog.close();
  } catch (error) {
    byId("key-error").textContent = error.message;
    byId("key").select();
  }
});

byId("key-cancel").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => {
  byId("key").value = byId("key-error").textContent = "";
});
byId("key-exposed").hidden = isSecureContext;

export const askForKey = () => dialog.showModal();

/** Reloads, so that nothing which the key opened stays on the page. */
export function lock() {
  storeKey("");
  location.reload();
}
