// Shows the page that the address names, such as #tasks/grocery, as far as the key allows.

import { storedKey } from "./api.js";
import { drawChat, enterChat } from "./chat/chat.js";
import { byId, focus, setText } from "./dom.js";
import { capitalised, count, shortId } from "./format.js";
import { drawHistory } from "./history/history.js";
import { activeCheckpoint, changes, keepFresh, state } from "./state.js";
import { drawTasks } from "./tasks/tasks.js";
import { askForKey, lock } from "./unlock.js";

const ADMIN_ONLY = "Tasks and checkpoints are opened by the server's admin key.";
const PAGES = {
  chat: {
    draw: drawChat,
    needs: "models",
    locked: "This server asks for its chat key or its admin key.",
  },
  tasks: { draw: drawTasks, needs: "checkpoints", locked: ADMIN_ONLY },
  history: { draw: drawHistory, needs: "checkpoints", locked: ADMIN_ONLY },
};

function address() {
  const [name, subject] = location.hash.slice(1).split("/");
  return Object.hasOwn(PAGES, name) ? { name, subject } : { name: "chat" };
}

const isUnlocked = () => Boolean(storedKey() && (state.jobs || state.models));

function draw() {
  const { name, subject } = address();
  const page = PAGES[name];
  const active = activeCheckpoint();
  document.title = `${capitalised(name)} · same-serve`;
  for (const link of byId("top").querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  setText(
    byId("serving"),
    active ? `${count(active.tasks.length, "task")} · ${shortId(active.id)}` : "",
  );
  setText(byId("lock"), isUnlocked() ? "Lock" : "Unlock");
  setText(byId("trouble"), state.trouble && `${state.trouble} The console keeps trying.`);
  setText(byId("locked-reason"), page.locked);
  byId("locked").hidden = state[page.needs] !== null;
  for (const other of Object.keys(PAGES)) byId(other).hidden = other !== name || !state[page.needs];
  if (state[page.needs]) page.draw(subject);
}

function navigate() {
  const { name, subject } = address();
  if (name === "chat") enterChat(subject);
  draw();
  byId(name).scrollTo(0, 0);
}

addEventListener("hashchange", () => {
  navigate();
  // The link that led here may have gone with its page.
  if (!document.activeElement.checkVisibility() || document.activeElement === document.body) {
    focus(byId(address().name));
  }
});
changes.addEventListener("change", draw);
byId("lock").addEventListener("click", () => (isUnlocked() ? lock() : askForKey()));
byId("locked-open").addEventListener("click", askForKey);
navigate();
keepFresh();
