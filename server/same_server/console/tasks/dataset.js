// Turns whatever was dropped into the one file that the server takes.

import { count, size } from "../format.js";
import { zip } from "./zip.js";

const isHidden = ({ path }) =>
  path
    .split("/")
    .slice(1)
    .some((part) => part.startsWith("."));

function taskName(stem) {
  const unaccented = stem.normalize("NFKD").replace(/\p{Mark}/gu, "");
  const name = unaccented
    .replace(/[^\w-]+/g, "_")
    .replace(/^_|_$/g, "")
    .slice(0, 64);
  return /^(train|metadata|base)$/i.test(name) ? "" : name;
}

/** `found` are { path, file }. The result has a `file`, a `label`, and perhaps a `name` for the task. */
export async function datasetOf(found, options) {
  const entries = found.filter((entry) => !isHidden(entry));
  if (!entries.length) throw new Error("There are no files in that folder.");
  const [top] = entries[0].path.split("/");
  const isFolder = entries.every(({ path }) => path.startsWith(`${top}/`));
  const table = entries.find(
    ({ path, file }) => !path.includes("/") && !file.type.startsWith("image/"),
  );
  const name = taskName(isFolder ? top : (table?.path.replace(/\.[^.]*$/, "") ?? ""));
  if (entries.length === 1 && !isFolder) {
    return { name, file: entries[0].file, label: `${top} · ${size(entries[0].file.size)}` };
  }
  // Without the folder's own name, which the server might take for a split or a class.
  const inside = entries.map(({ path, file }) => ({
    path: isFolder ? path.slice(top.length + 1) : path,
    file,
  }));
  const file = new File([await zip(inside, options)], `${name || "dataset"}.zip`);
  const label = `${isFolder ? `${top} · ` : ""}${count(entries.length, "file")} · ${size(file.size)}`;
  return { name, file, label };
}
