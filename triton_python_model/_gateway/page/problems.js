// What went wrong, in words for a person. The gateway's own are for a program's author.

import { titleOf } from "./parameters.js";

/** Every file is sent under this name, since a form would mangle the quotes in its own. */
export const UPLOAD = "upload";

const BY_STATUS = {
  401: "This gateway needs a token.",
  404: "The gateway does not have this model now.",
  502: "The gateway cannot be reached.",
  503: "The model is busy or is not running. Try again shortly.",
  504: "The answer took too long.",
};

/** It `isFinal` if trying again cannot help. `parameter` names the one whose value is at fault. */
export class Problem extends Error {
  constructor(message, { isFinal = false, parameter } = {}) {
    super(message);
    Object.assign(this, { isFinal, parameter });
  }
}

/** Any other error means that an answer was not what it should be, as from a proxy. */
export const asProblem = (error) =>
  error instanceof Problem ? error : new Problem("The page cannot read the gateway's answer.");

/** `said` is the gateway's message. A proxy in front of it has none. */
export function problemOf(status, said, file, query) {
  if (typeof said !== "string") said = "";
  // A model has a limit of its own, which may be below the gateway's.
  const bytes = said.match(/([\d,]+) bytes \(max_file_bytes\)/)?.[1].replaceAll(",", "");
  if (file && (status === 413 || bytes))
    return tooLarge(file, bytes ? inMegabytes(bytes) : said.match(/[\d.,]+ MB/)?.[0]);
  if (file && status === 400 && said) return refusal(said, file, query);
  return new Problem(BY_STATUS[status] ?? sentence(said || "the gateway gave no answer"));
}

function tooLarge({ name, size }, limit) {
  const rule = limit ? `The limit is ${limit}.` : "That is more than the server takes.";
  return new Problem(`${name} is ${inMegabytes(size)}. ${rule}`, { isFinal: true });
}

function refusal(said, file, query) {
  const reason = said.replace(new RegExp(`^${UPLOAD}: `), "");
  const [start, name] = reason.match(/^parameter '(.+?)'|^\w+(?=:)/) ?? [];
  // A cascade's second model does not know the prefix that its parameters have here.
  const suspects = [...query].filter(([key]) => key.split(".").at(-1) === (name ?? start));
  const isQuoted = ([, text]) => text.split(",").some((item) => said.includes(`'${item.trim()}'`));
  const [parameter] = suspects.find(isQuoted) ?? suspects.at(-1) ?? [];
  const message = parameter
    ? ended(titleOf(parameter) + reason.slice(start.length))
    : reason === said
      ? sentence(said)
      : ended(`${file.name}: ${reason}`);
  return new Problem(message, { isFinal: true, parameter });
}

const inMegabytes = (bytes) =>
  `${(bytes / 1e6).toLocaleString("en", { maximumSignificantDigits: 4 })} MB`;
const ended = (text) => (/[.?]$/.test(text) ? text : `${text}.`);
const sentence = (text) => ended(text[0].toUpperCase() + text.slice(1));
