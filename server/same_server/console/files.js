// Takes files by drop or from a picker, as { path, file } with each one's path inside its folder.

import { toast } from "./notices.js";

const hasFiles = (event) => event.dataTransfer.types.includes("Files");

// A drop that misses would otherwise replace the console with the file.
for (const kind of ["dragover", "drop"]) {
  addEventListener(kind, (event) => hasFiles(event) && event.preventDefault());
}

async function filesUnder(entry) {
  if (entry.isFile) {
    return [{ path: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) }];
  }
  const reader = entry.createReader();
  const found = [];
  while (true) {
    const batch = await new Promise(reader.readEntries.bind(reader));
    if (!batch.length) return found.flat();
    found.push(...(await Promise.all(batch.map(filesUnder))));
  }
}

export function onDrop(zone, take) {
  const light = (lit) => zone.classList.toggle("dropping", lit);
  zone.addEventListener("dragover", (event) => light(hasFiles(event)));
  zone.addEventListener("dragleave", () => light(false));
  zone.addEventListener("drop", (event) => {
    light(false);
    if (!hasFiles(event)) return;
    // A picture that is dragged from another page has a file but no entry.
    const dropped = [...event.dataTransfer.items]
      .filter((item) => item.kind === "file")
      .map((item) => {
        const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
        return entry?.isDirectory ? filesUnder(entry) : { path: file.name, file };
      });
    Promise.all(dropped).then(
      (found) => take(found.flat()),
      (error) => toast(`That could not be read. ${error.message}`),
    );
  });
}

export function onPick(opener, input, take) {
  opener.addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    const picked = [...input.files].map((file) => ({
      path: file.webkitRelativePath || file.name,
      file,
    }));
    input.value = ""; // so that the same file can be picked again
    take(picked);
  });
}
