// The pictures that will go with the next question.

import { button, byId, el, fill } from "../dom.js";
import { onDrop, onPick } from "../files.js";
import { some } from "../format.js";
import { toast } from "../notices.js";

let attached = [];

export const thumbnail = ({ name, url }) => el("img.thumbnail", { src: url, alt: name });

export function takePictures() {
  const taken = attached;
  show([]);
  return taken;
}

function show(pictures) {
  attached = pictures;
  const item = (picture) => {
    const detach = () => {
      show(attached.filter((other) => other !== picture));
      byId("message").focus();
    };
    return el(
      "li",
      {},
      thumbnail(picture),
      button("", "×", detach, { "aria-label": `Remove ${picture.name}` }),
    );
  };
  fill(byId("attached"), attached.map(item));
}

function read(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, url: reader.result });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function attach(found) {
  const files = found.map(({ file }) => file);
  const isPicture = (file) => file.type.startsWith("image/");
  const others = files.filter((file) => !isPicture(file)).map((file) => file.name);
  if (others.length) toast(`Not a picture: ${some(others)}. A dataset goes on the Tasks page.`);
  try {
    const pictures = await Promise.all(files.filter(isPicture).map(read));
    show([...attached, ...pictures]);
  } catch (error) {
    toast(`That could not be read. ${error.message}`);
  }
  byId("message").focus();
}

onPick(byId("attach"), byId("picture-files"), attach);
onDrop(byId("chat"), attach);
byId("message").addEventListener("paste", ({ clipboardData }) => {
  // Office programs copy text together with a picture of it.
  if (!clipboardData.types.includes("text/plain"))
    attach([...clipboardData.files].map((file) => ({ file })));
});
