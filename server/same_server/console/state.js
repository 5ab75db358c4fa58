// What the server last said, kept fresh. Views read `state`, and are drawn when it changes.

import { events, get } from "./api.js";

const POLL_MILLISECONDS = 3000;

/** A list is undefined until it is first read, and null while the key does not open it. */
export const state = { models: undefined, jobs: undefined, checkpoints: undefined, trouble: "" };

export const changes = new EventTarget();
const changed = () => changes.dispatchEvent(new Event("change"));

export const isOpen = (job) => job.status === "queued" || job.status === "running";
export const activeCheckpoint = () => state.checkpoints?.find((checkpoint) => checkpoint.active);

let refreshing = Promise.resolve();
let checkpointsReadFor;

/** One at a time, so that an older answer never replaces a newer one. */
export function refresh({ quietly = false } = {}) {
  return (refreshing = refreshing.then(() => readAll(quietly)));
}

/** With `quietly`, it skips what was refused, since the server logs each refusal. */
async function readAll(quietly) {
  const next = { ...state, trouble: "" };
  const note = (error) => (next.trouble ||= error.message);
  async function read(list, path) {
    if (quietly && state[list] === null) return;
    try {
      next[list] = (await get(path)).data;
    } catch (error) {
      if (error.status === 401) next[list] = null;
      else note(error);
    }
  }

  await Promise.all([
    get("health").catch(note),
    read("models", "v1/models"),
    read("jobs", "tasks"),
  ]);
  // A long history is costly to list, and changes only with the models or a job's status.
  const sign = JSON.stringify([next.models, next.jobs?.map((job) => [job.id, job.status])]);
  if (!next.jobs) next.checkpoints = next.jobs;
  else if (!quietly || sign !== checkpointsReadFor) await read("checkpoints", "checkpoints");
  checkpointsReadFor = next.trouble ? null : sign;
  Object.assign(state, next);
  changed();
  followFirstJob();
}

let following = null;

async function followFirstJob() {
  const open = (!document.hidden && state.jobs?.filter(isOpen)) || [];
  const id = (open.find((job) => job.status === "running") ?? open[0])?.id;
  if (id === following?.id) return;
  following?.stop.abort();
  const own = (following = id ? { id, stop: new AbortController() } : null);
  if (!own) return;
  try {
    for await (const job of events(`tasks/${id}/events`, { signal: own.stop.signal })) {
      // An ending is shown together with its checkpoint.
      if (!isOpen(job)) return void refresh();
      state.jobs &&= state.jobs.map((other) => (other.id === id ? job : other));
      changed();
    }
  } catch {
    // The next poll reports the cause, and follows again.
  } finally {
    if (following === own) following = null;
  }
}

export async function keepFresh() {
  document.addEventListener("visibilitychange", () =>
    document.hidden ? followFirstJob() : refresh({ quietly: true }),
  );
  await refresh();
  while (true) {
    await new Promise((wake) => setTimeout(wake, POLL_MILLISECONDS));
    if (!document.hidden) await refresh({ quietly: true });
  }
}
