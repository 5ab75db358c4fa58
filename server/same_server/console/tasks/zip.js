// Writes an uncompressed zip. It refers to the files rather than copying them into memory.

const MOST_ENTRIES = 0xfffe;
const MOST_BYTES = 0xfffffffe;
const [VERSION, UTF8_NAMES, STORED, MIDNIGHT, FIRST_DAY] = [20, 1 << 11, 0, 0, 0x21];

const CRC_OF_BYTE = Int32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});

async function crc32(file) {
  const reader = file.stream().getReader();
  let crc = -1;
  while (true) {
    const { done, value } = await reader.read();
    if (done) return ~crc;
    for (let at = 0; at < value.length; at++)
      crc = (crc >>> 8) ^ CRC_OF_BYTE[(crc ^ value[at]) & 255];
  }
}

// Little-endian. Uint8Array keeps the low byte of each number.
const u16 = (...values) => values.flatMap((value) => [value, value >>> 8]);
const u32 = (...values) => values.flatMap((value) => u16(value, value >>> 16));

/** `entries` are { path, file }. */
export async function zip(entries, { signal, onProgress }) {
  const names = entries.map(({ path }) => new TextEncoder().encode(path));
  const bytes = entries.reduce(
    (sum, { file }, at) => sum + file.size + 76 + 2 * names[at].length,
    0,
  );
  if (entries.length > MOST_ENTRIES || bytes > MOST_BYTES) {
    throw new Error(
      "The console packs up to 4 GB and 65,534 files. Drop a zip of these, or use `same learn`.",
    );
  }
  const [body, directory] = [[], []];
  let offset = 0;
  for (const [at, { file }] of entries.entries()) {
    const described = [
      ...u16(VERSION, UTF8_NAMES, STORED, MIDNIGHT, FIRST_DAY),
      ...u32(await crc32(file), file.size, file.size),
      ...u16(names[at].length, 0),
    ];
    signal.throwIfAborted();
    const header = Uint8Array.from([...u32(0x04034b50), ...described, ...names[at]]);
    const listing = [
      ...u32(0x02014b50),
      ...u16(VERSION),
      ...described,
      ...u16(0, 0, 0),
      ...u32(0, offset),
    ];
    body.push(header, file);
    directory.push(Uint8Array.from([...listing, ...names[at]]));
    offset += header.length + file.size;
    onProgress(offset / bytes);
  }
  const listed = new Blob(directory);
  const end = [
    ...u32(0x06054b50),
    ...u16(0, 0, entries.length, entries.length),
    ...u32(listed.size, offset),
    ...u16(0),
  ];
  return new Blob([...body, listed, Uint8Array.from(end)]);
}
