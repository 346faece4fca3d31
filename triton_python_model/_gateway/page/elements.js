export const byId = (id) => document.getElementById(id);

/** Children that are strings become text, never markup. Falsy ones are left out. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export async function imageOf(blob) {
  const image = make("img", { src: URL.createObjectURL(blob) });
  await new Promise((onload, onerror) => Object.assign(image, { onload, onerror }));
  URL.revokeObjectURL(image.src);
  return image;
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
