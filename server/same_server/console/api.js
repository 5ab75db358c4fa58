// Talks to the server. Paths are relative, so that a proxy may serve it under a prefix.

const UNREACHABLE = "The server cannot be reached.";
const READ_MILLISECONDS = 30_000;

// Session storage outlives a reload but not the tab, and unlike a cookie is never sent by itself.
export const storedKey = () => sessionStorage.getItem("key") ?? "";
export const storeKey = (key) => sessionStorage.setItem("key", key);

function authorisation(key) {
  // A header carries bytes, and the server compares them as UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  return key ? { authorization: `Bearer ${bytes}` } : {};
}

/** The body may be a proxy's, and not JSON. */
function refusal(status, body) {
  const message = body?.error?.message ?? `The server answered with status ${status}.`;
  return Object.assign(new Error(message), { status });
}

function failing(message) {
  return (error) => {
    throw error.name === "AbortError" ? error : new Error(message);
  };
}

async function send(path, { key = storedKey(), ...options }) {
  const request = { headers: authorisation(key), cache: "no-store", ...options };
  const response = await fetch(path, request).catch(failing(UNREACHABLE));
  if (!response.ok) throw refusal(response.status, await response.json().catch(() => null));
  return response;
}

async function json(path, options) {
  return (await send(path, options)).json().catch(failing(UNREACHABLE));
}

export const get = (path, key) =>
  json(path, { key, signal: AbortSignal.timeout(READ_MILLISECONDS) });
export const post = (path) => json(path, { method: "POST" });
export const remove = (path) => json(path, { method: "DELETE" });

/** Yields each server-sent event's JSON. EventSource can send neither a key nor a body. */
export async function* events(path, options) {
  const reader = (await send(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { done, value } = await reader.read().catch(failing("The connection was lost."));
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((own) => own.startsWith("data: {"))) {
      const event = JSON.parse(line.slice("data: ".length));
      // A job has an `error` too, which is a string.
      if (event.error?.message) throw new Error(event.error.message);
      yield event;
    }
  }
}

/** Posts a multipart form. Only XMLHttpRequest reports how much has been sent. */
export function upload(path, form, { headers, signal, onProgress }) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", path);
    request.responseType = "json";
    for (const header of Object.entries({ ...authorisation(storedKey()), ...headers })) {
      request.setRequestHeader(...header);
    }
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onload = () =>
      request.status < 300
        ? resolve(request.response)
        : reject(refusal(request.status, request.response));
    request.onerror = () =>
      reject(new Error("The upload broke off. Is the server up, and the file still as it was?"));
    request.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => request.abort());
    request.send(form);
  });
}
