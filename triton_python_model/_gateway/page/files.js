// From what was chosen, dropped or pasted to photos. Each has a `file`, and may have a `problem`.

import { Problem } from "./problems.js";

const PHOTO = /^[^.].*\.(jpe?g|jfif|png|webp|avif|tiff?|bmp|gif|hei[cf])$/is;
const LARGEST_COPY = 500e6; // Bytes. A larger file would take long to copy, only to be refused.

/** Its files and folders. A browser gives them only while the event is being handled. */
export const contentsOf = ({ items }) =>
  [...items]
    .filter(({ kind }) => kind === "file")
    .map((item) =>
      item.webkitGetAsEntry()?.isDirectory ? item.webkitGetAsEntry() : item.getAsFile(),
    );

export async function* photosIn(contents) {
  for (const item of contents) {
    let count = 0;
    for await (const photo of read(item)) {
      count += 1;
      yield photo;
    }
    if (!count) yield failed(item, "has no photos in it");
  }
}

async function* read(item) {
  try {
    if (!item.isDirectory) return yield { file: await copyOf(item) };
    for (const entry of await entriesOf(item))
      if (entry.isDirectory ? !entry.name.startsWith(".") : PHOTO.test(entry.name))
        yield* read(entry);
  } catch {
    yield failed(item, "cannot be read");
  }
}

async function entriesOf(folder) {
  const [reader, entries] = [folder.createReader(), []];
  let batch; // It gives a hundred at a time.
  do entries.push(...(batch = await new Promise((...ends) => reader.readEntries(...ends))));
  while (batch.length);
  return entries.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
}

/** A File only points at the disk, and each change to a control sends it again. */
async function copyOf(item) {
  const file = item.isFile ? await new Promise((...ends) => item.file(...ends)) : item;
  if (file.size > LARGEST_COPY) return file;
  return new File([await new Response(file.stream()).blob()], file.name);
}

const failed = ({ name }, why) => ({
  file: new File([], name),
  problem: new Problem(`${name} ${why}.`, { isFinal: true }),
});
