// The page's state, and what changes it. Every change ends in `update`.

import { classColours, thingsOf } from "./answer.js";
import { showControls } from "./controls.js";
import { byId, download, imageOf, make } from "./elements.js";
import { call, curl, modelUrl, python } from "./gateway.js";
import { List } from "./list.js";
import { fitted, paint } from "./paint.js";
import { Viewer } from "./viewer.js";

const NOTHING = [];
const LARGEST_CANVAS = 4096 ** 2; // Phones refuse more.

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
    pick(thing === picked ? undefined : thing);
    if (current.image) picked?.hull ? viewer.zoomTo(picked.hull) : viewer.zoom(0);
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
    models = await (await call("models")).json();
    if (!models.length) throw new Error("Triton has no model that takes an image.");
  } catch (error) {
    noModels = error.message;
    return render();
  }
  byId("model").replaceChildren(...models.map(({ name }) => new Option(name, name)));
  byId("model").selectedIndex = Math.max(
    0,
    models.findIndex(({ name }) => `#${encodeURIComponent(name)}` === location.hash),
  );
  chooseModel();
}

function chooseModel() {
  const chosen = models[byId("model").selectedIndex];
  if (chosen !== model) {
    classColours.clear();
    for (const photo of photos) photo.outcome = undefined;
  }
  model = chosen;
  history.replaceState(null, "", `#${encodeURIComponent(model.name)}`);
  showControls(byId("controls"), model, (parameters) => {
    url = modelUrl(model.name, parameters);
    clearTimeout(typing);
    typing = setTimeout(update, 150);
    render();
  });
  url = modelUrl(model.name, {});
  update();
}

function addPhotos(files) {
  const added = [...files].map((file) => ({ file }));
  for (const photo of added) {
    photo.thumbnail = make("canvas", { width: 216, height: 136 });
    photo.button = make(
      "button",
      { title: photo.file.name, onclick: () => update((current = photo)) },
      photo.thumbnail,
      make("span", {}, photo.file.name),
    );
    const remove = make(
      "button",
      { className: "remove", ariaLabel: `Remove ${photo.file.name}` },
      "×",
    );
    remove.onclick = () => {
      remove.parentNode.remove();
      photos = photos.filter((other) => other !== photo);
      if (current === photo) current = photos.at(-1);
      (current?.button ?? byId("add")).focus();
      update();
    };
    byId("photos").append(make("li", {}, photo.button, remove));
  }
  photos.push(...added);
  current = added[0] ?? current;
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
  // If there is no preview, the model may still read the file, or will say why not.
  photo.image ??= await call("page/preview", photo.file, signal)
    .then((reply) => reply.blob())
    .then(imageOf)
    .catch(() => photo.image);
  render();
  try {
    const start = performance.now();
    outcome.json = await (await call(url, photo.file, signal)).text();
    outcome.milliseconds = Math.round(performance.now() - start);
    const {
      task_outputs: [entry],
      image_sizes: [size],
    } = JSON.parse(outcome.json);
    outcome.size = size ?? { width: 1, height: 1 };
    outcome.things = await thingsOf(entry, outcome.size);
    outcome.isTruncated = Object.values(entry)[0].truncated === true;
  } catch (error) {
    outcome.error = error.message;
  }
  if (signal.aborted) return;
  [photo.outcome, inFlight] = [outcome, undefined];
  const scene = sceneOf(photo, true);
  if (scene) paint(photo.thumbnail, scene, fitted(scene.size, 216, 136), { hasText: false });
  update();
}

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
  const { things = NOTHING, error, milliseconds, isTruncated } = current?.outcome ?? {};
  const isWaiting = isStale(current) || !(models || noModels);
  const problem = noModels ?? (!isWaiting && error);
  const isAnswered = things !== NOTHING && !isWaiting;
  if (!things.includes(picked)) picked = undefined;
  if (!things.includes(pointedAt)) pointedAt = undefined;
  const shown = {
    model,
    picture: current?.image,
    tools: current,
    invitation: !current,
    waiting: isWaiting,
    problem,
    parameters: byId("controls").length,
    code: model,
  };
  for (const [id, isShown] of Object.entries(shown)) byId(id).hidden = !isShown;
  const count = things.filter((thing) => !thing.isInner).length;
  const texts = {
    task: model?.task?.replace("TASK_", "").replaceAll("_", " ").toLowerCase(),
    "problem-text": problem,
    status: isAnswered && `${things[0]?.outline ? `${count} found · ` : ""}${milliseconds} ms`,
    hint: current
      ? isAnswered && hintFor(count, isTruncated)
      : "Add a photo to see what the model makes of it.",
    curl: model && curl(url, current?.file.name ?? "photo.jpg"),
    python: model && python(url, current?.file.name ?? "photo.jpg"),
  };
  for (const [id, text] of Object.entries(texts))
    if (byId(id).textContent !== (text || "")) byId(id).textContent = text || "";
  for (const id of ["zoom-out", "fit", "zoom-in"]) byId(id).disabled = !current?.image;
  byId("save-json").disabled = !isAnswered;
  byId("save-picture").disabled = !(isAnswered && current.image);
  byId("objects").classList.toggle("stale", isWaiting);
  byId("picture").classList.toggle("cut-out", Boolean(things[0]?.cutsOut));
  for (const photo of photos) {
    photo.button.className = `photo ${isStale(photo) ? "stale" : photo.outcome?.error ? "failed" : ""}`;
    photo.button.ariaCurrent = photo === current;
  }
  list.show(things, picked);
  viewer.show(sceneOf(current), pointedAt ?? picked);
}

function hintFor(count, isTruncated) {
  if (isTruncated) return "More were found than max_detections allows. Raise it to see them all.";
  const mayLower = "confidence" in model.parameters;
  return !count && `Nothing was found.${mayLower ? " A lower confidence may show more." : ""}`;
}

function savePicture() {
  const [scene, name] = [sceneOf(current, true), stemOf(current)];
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
  canvas.toBlob((blob) => download(blob, `${name}-answer.png`));
}

const stemOf = (photo) => photo.file.name.replace(/\.[^.]*$/, "");

const clicks = {
  add: () => byId("files").click(),
  invitation: () => byId("files").click(),
  reset: chooseModel,
  "zoom-in": () => viewer.zoom(1.5),
  "zoom-out": () => viewer.zoom(1 / 1.5),
  fit: () => viewer.zoom(0),
  overlay: render,
  "save-picture": savePicture,
  "save-json": () =>
    download(
      new Blob([current.outcome.json], { type: "application/json" }),
      `${stemOf(current)}.json`,
    ),
  retry() {
    for (const photo of photos) if (photo.outcome?.error) photo.outcome = undefined;
    noModels ? loadModels() : update();
  },
};
for (const [id, action] of Object.entries(clicks)) byId(id).onclick = () => void action();
for (const button of document.querySelectorAll("[data-copy]")) {
  button.onclick = () => {
    // Unlike `navigator.clipboard`, this works on a page that is not served over HTTPS.
    getSelection().selectAllChildren(byId(button.dataset.copy));
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}
byId("model").onchange = chooseModel;
byId("controls").onsubmit = (event) => event.preventDefault();
byId("files").onchange = ({ target }) => {
  addPhotos(target.files);
  target.value = "";
};
document.onpaste = (event) => addPhotos(event.clipboardData.files);
document.ondragover =
  document.ondragleave =
  document.ondrop =
    (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", event.type === "dragover");
      if (event.type === "drop") addPhotos(event.dataTransfer.files);
    };
loadModels();
