// Calling the gateway, and the same call as code to copy.

import { Problem, UPLOAD, problemOf } from "./problems.js";
import { askForToken, token } from "./token.js";

/** The body of the answer to a GET or, with a file, to a POST. A failure throws a Problem. */
export async function call(url, file, signal) {
  const body = file && new FormData();
  body?.append("file", file, UPLOAD);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response, answer;
  try {
    response = await fetch(url, { method: file ? "POST" : "GET", body, headers, signal });
    answer = await response.blob();
  } catch {
    throw new Problem("The gateway cannot be reached.");
  }
  if (response.ok) return answer;
  if (response.status === 401 && (await askForToken())) return call(url, file, signal);
  const { error } = await new Response(answer).json().catch(() => ({}));
  throw problemOf(response.status, error, file, new URL(url, location).searchParams);
}

export function modelUrl(name, parameters) {
  const url = new URL(`models/${encodeURIComponent(name)}`, location);
  url.search = new URLSearchParams(parameters);
  return url.href;
}

export function curl(url, fileName) {
  const forShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  // In a form's field, curl gives commas and semicolons a meaning, and "-" is its standard input.
  const path = /^\w[\w .-]*\w$/.test(fileName)
    ? fileName
    : `"./${fileName.replace(/["\\]/g, "\\$&")}"`;
  const header = token ? ' -H "Authorization: Bearer $TRITON_MODEL_TOKEN"' : "";
  return `curl${header} -F ${forShell(`file=@${path}`)} \\\n  ${forShell(url)}`;
}

export function python(url, fileName) {
  const literal = JSON.stringify; // Python reads JSON's strings.
  return [
    ...(token ? ["import os"] : []),
    "import requests",
    "",
    `url = ${literal(url)}`,
    ...(token ? ['headers = {"Authorization": "Bearer " + os.environ["TRITON_MODEL_TOKEN"]}'] : []),
    `with open(${literal(fileName)}, "rb") as file:`,
    `    response = requests.post(url, files={"file": file}${token ? ", headers=headers" : ""})`,
    "print(response.json())",
  ].join("\n");
}
