// The page's state, and what changes it. Every change ends in `update`.

import { classColours, textOf, thingsOf } from "./answer.js";
import { markFault, showControls } from "./controls.js";
import { byId, download, imageOf, make } from "./elements.js";
import { contentsOf, photosIn } from "./files.js";
import { call, curl, modelUrl, python } from "./gateway.js";
import { List } from "./list.js";
import { paint } from "./paint.js";
import { titleOf } from "./parameters.js";
import { Problem, asProblem } from "./problems.js";
import { Thumbnail } from "./thumbnail.js";
import { allowAskingAgain } from "./token.js";
import { Viewer } from "./viewer.js";

const NOTHING = [];
const LARGEST_CANVAS = 4096 ** 2; // Phones refuse more.
const HIDE_THE_PHOTO = ["TASK_MATTE", "TASK_DEPTH"];

let models, model, url, noModels; // `url` is the call that the controls now stand for.
let photos = []; // Each has a `file`, then an `image`, and the `outcome` of its latest call.
let current, picked, pointedAt, inFlight, typing;

const onPoint = (thing) =>
  thing !== pointedAt && viewer.show(sceneOf(current), (pointedAt = thing) ?? picked);
const viewer = new Viewer(byId("picture"), {
  onPoint,
  onPick(thing) {
    pick(thing);
    list.reveal(thing);
  },
});
const list = new List(byId("objects"), {
  onPoint,
  onPick(thing) {
    pick(thing);
    if (current.image) thing?.hull ? viewer.zoomTo(thing.hull) : viewer.fit();
  },
});

function pick(thing) {
  [picked, pointedAt] = [thing, undefined];
  render();
}

async function loadModels() {
  [models, noModels] = [];
  render();
  try {
    const listed = JSON.parse(await (await call("models")).text());
    if (!listed.length) throw new Problem("Triton has no model that takes an image.");
    byId("model").replaceChildren(...listed.map(optionFor));
    models = listed;
  } catch (error) {
    noModels = asProblem(error);
    return render();
  }
  chooseModel(
    modelInAddress() ?? models.find(({ task }) => !HIDE_THE_PHOTO.includes(task)) ?? models[0],
  );
}

function optionFor({ name, task }) {
  const words = task
    ?.replace("TASK_", "")
    .replaceAll("_", " ")
    .toLowerCase()
    .replace(/^ocr$/, "OCR");
  return new Option(words ? `${name} · ${words}` : name, name);
}

/** A browser escapes fewer letters of what is typed there than the page does. */
const modelInAddress = () =>
  models.find(({ name }) =>
    [encodeURIComponent(name), encodeURI(name)].includes(location.hash.slice(1)),
  );

const showInAddress = () => history.replaceState(null, "", `#${encodeURIComponent(model.name)}`);

function chooseModel(chosen) {
  if (chosen !== model) {
    classColours.clear();
    viewer.fit(); // Another model may have nothing to show at this spot.
    for (const photo of photos) photo.outcome = undefined;
  }
  model = chosen;
  byId("model").value = model.name;
  showInAddress();
  showControls(byId("controls"), model, (parameters) => {
    url = modelUrl(model.name, parameters);
    clearTimeout(typing);
    typing = setTimeout(update, 150);
    render();
  });
  url = modelUrl(model.name, {});
  update();
}

async function addPhotos(contents) {
  let first;
  for await (const photo of photosIn(contents)) {
    photo.thumbnail = new Thumbnail(photo.file.name, {
      onPick: () => update((current = photo)),
      onRemove: () => removePhoto(photo),
    });
    photos.push(photo);
    if (!first) current = first = photo;
    update();
    photo.thumbnail.reveal();
  }
}

function removePhoto(photo) {
  photos = photos.filter((other) => other !== photo);
  if (current === photo) current = photos.at(-1);
  (current?.thumbnail ?? byId("add")).focus();
  update();
}

const isStale = (photo) => Boolean(model && photo) && photo.outcome?.url !== url;

/** One call at a time, for the photo in sight first. A call that is no longer wanted is dropped. */
function update() {
  const next = [current, ...photos].find(isStale);
  if (inFlight?.photo !== next || inFlight?.url !== url) {
    inFlight?.stop.abort();
    inFlight = next && { photo: next, url, stop: new AbortController() };
    if (next) ask(inFlight);
  }
  render();
}

async function ask({ photo, url, stop: { signal } }) {
  const outcome = { url };
  try {
    // If there is no preview, the model may still read the file, or will say why not.
    if (!photo.problem && !photo.image) outcome.problem = await preview(photo, signal);
    render();
    if (photo.problem) throw photo.problem;
    Object.assign(outcome, await answerTo(url, photo.file, signal));
  } catch (error) {
    outcome.problem = asProblem(error);
  }
  if (signal.aborted) return;
  if (outcome.problem?.isFinal && hasFailed(outcome) && !hasFailed(photo.outcome))
    photo.thumbnail.reveal();
  [photo.outcome, inFlight] = [outcome, undefined];
  if (photo.image) photo.thumbnail.paint(sceneOf(photo, true));
  update();
}

/** Gives the photo its image, or else gives a Problem. */
async function preview(photo, signal) {
  try {
    photo.image = await imageOf(await call("page/preview", photo.file, signal));
  } catch (error) {
    const { message, isFinal } = asProblem(error);
    return new Problem(`The model answered, but the photo cannot be shown. ${message}`, {
      isFinal,
    });
  }
}

async function answerTo(url, file, signal) {
  const start = performance.now();
  const json = await (await call(url, file, signal)).text();
  const milliseconds = Math.round(performance.now() - start);
  const {
    task_outputs: [entry],
    image_sizes: sizes,
  } = JSON.parse(json);
  const size = sizes[0] ?? { width: 1, height: 1 };
  const isTruncated = Object.values(entry)[0].truncated === true;
  return { json, milliseconds, size, isTruncated, things: await thingsOf(entry, size) };
}

/** A bad value in a control is no fault of the photo's. */
const hasFailed = (outcome) => Boolean(outcome?.problem) && !outcome.problem.parameter;

function sceneOf(photo, hasAnswer = byId("overlay").checked) {
  const { image, outcome } = photo ?? {};
  return (
    image && {
      image,
      size: outcome?.size ?? image,
      things: (hasAnswer && outcome?.things) || NOTHING,
    }
  );
}

function render() {
  const { things = NOTHING, milliseconds, isTruncated } = current?.outcome ?? {};
  const isWaiting = isStale(current) || !(models || noModels);
  const problem = noModels ?? (isWaiting ? undefined : current?.outcome?.problem);
  const isAnswered = things !== NOTHING && !isWaiting;
  if (!things.includes(picked)) picked = undefined;
  if (!things.includes(pointedAt)) pointedAt = undefined;
  const text = textOf(things);
  const shown = {
    model,
    picture: current?.image,
    tools: current,
    invitation: !current,
    waiting: isWaiting,
    problem,
    retry: !problem?.isFinal,
    reading: text,
    parameters: byId("controls").length,
    code: model,
  };
  for (const [id, isShown] of Object.entries(shown)) byId(id).hidden = !isShown;
  const count = things.filter((thing) => !thing.isInner).length;
  const texts = {
    "problem-text": problem?.message,
    text,
    status: isAnswered && `${things[0]?.outline ? `${count} found · ` : ""}${milliseconds} ms`,
    hint: current
      ? isAnswered && hintFor(count, isTruncated)
      : "Add a photo to see what the model makes of it.",
    curl: model && curl(url, current?.file.name ?? "photo.jpg"),
    python: model && python(url, current?.file.name ?? "photo.jpg"),
  };
  for (const [id, words] of Object.entries(texts))
    if (byId(id).textContent !== (words || "")) byId(id).textContent = words || "";
  for (const id of ["zoom-out", "fit", "zoom-in"]) byId(id).disabled = !current?.image;
  byId("save-json").disabled = byId("save-text").disabled = !isAnswered;
  byId("save-picture").disabled = !(isAnswered && current.image);
  byId("objects").classList.toggle("stale", isWaiting);
  byId("picture").classList.toggle("cut-out", Boolean(things[0]?.cutsOut));
  for (const photo of photos)
    photo.thumbnail.show({
      isCurrent: photo === current,
      isStale: isStale(photo),
      hasFailed: hasFailed(photo.outcome),
    });
  markFault(byId("controls"), problem);
  list.show(things, picked);
  viewer.show(sceneOf(current), pointedAt ?? picked);
}

function hintFor(count, isTruncated) {
  if (isTruncated) return `More were found. Raise “${titleOf("max_detections")}” to see them all.`;
  const mayLower = "confidence" in model.parameters;
  return !count && `Nothing was found.${mayLower ? " A lower confidence may show more." : ""}`;
}

function savePicture() {
  const [scene, name] = [sceneOf(current, true), fileName("png")];
  const { width, height } = scene.size;
  // A small photo is enlarged, or its tags would hide it.
  const scale = Math.min(
    Math.max(1, 480 / Math.max(width, height)),
    Math.sqrt(LARGEST_CANVAS / width / height),
  );
  const canvas = make("canvas", {
    width: Math.round(width * scale),
    height: Math.round(height * scale),
  });
  const density = Math.max(1, Math.sqrt(canvas.width * canvas.height) / 800);
  paint(canvas, scene, { scale: scale / density, x: 0, y: 0 }, { density });
  canvas.toBlob((blob) => download(blob, name));
}

const fileName = (ending) => `${current.file.name.replace(/\.[^.]*$/, "")}-${model.name}.${ending}`;
const save = (text, type, ending) => download(new Blob([text], { type }), fileName(ending));

const clicks = {
  add: () => byId("files").click(),
  invitation: () => byId("files").click(),
  reset: () => chooseModel(model),
  "zoom-in": () => viewer.zoom(1.5),
  "zoom-out": () => viewer.zoom(1 / 1.5),
  fit: () => viewer.fit(),
  overlay: render,
  "save-picture": savePicture,
  "save-json": () => save(current.outcome.json, "application/json", "json"),
  "save-text": () => save(`${textOf(current.outcome.things)}\n`, "text/plain", "txt"),
  retry() {
    allowAskingAgain();
    for (const photo of photos)
      if (photo.outcome?.problem?.isFinal === false) photo.outcome = undefined;
    noModels ? loadModels() : update();
  },
};
for (const [id, action] of Object.entries(clicks)) byId(id).onclick = () => void action();
for (const button of document.querySelectorAll("[data-copy]")) {
  button.onclick = () => {
    // Unlike `navigator.clipboard`, this works on a page that is not served over HTTPS.
    const source = byId(button.dataset.copy);
    source.select ? source.select() : getSelection().selectAllChildren(source);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}
byId("model").onchange = ({ target }) => chooseModel(models[target.selectedIndex]);
window.onhashchange = () => {
  if (!model) return;
  const wanted = modelInAddress() ?? model;
  wanted === model ? showInAddress() : chooseModel(wanted);
};
byId("controls").onsubmit = (event) => event.preventDefault();
byId("files").onchange = ({ target }) => {
  addPhotos([...target.files]);
  target.value = "";
};
document.onpaste = (event) => addPhotos(contentsOf(event.clipboardData));
document.ondragover =
  document.ondragleave =
  document.ondrop =
    (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", event.type === "dragover");
      if (event.type === "drop") addPhotos(contentsOf(event.dataTransfer));
    };
loadModels();
