// Numbers, times and sizes as people read them.

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
export const percent = (share) => `${Math.round(share * 100)}%`;
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const loss = (value) => value.toFixed(value < 1 ? 3 : 2);
export const shortId = (id) => id.slice(0, 7);
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const moment = (iso) =>
  new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function size(bytes) {
  const units = ["bytes", "kB", "MB", "GB"];
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), units.length - 1);
  return `${number(bytes / 1000 ** power)} ${units[power]}`;
}

/** The first few of many. */
export function some(names, shown = 5) {
  const rest = names.length - shown;
  return names.slice(0, shown).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}
