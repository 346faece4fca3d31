// Calling the gateway, and the same call as code to copy.

import { byId } from "./elements.js";

let token = sessionStorage.getItem("token");

/** The response to a GET or, with a file, to a POST. A failure throws an Error to show. */
export async function call(url, file, signal) {
  const body = file && new FormData();
  body?.append("file", file);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(url, { method: file ? "POST" : "GET", body, headers, signal }).catch(
    () => {
      throw new Error("The gateway cannot be reached.");
    },
  );
  if (response.ok) return response;
  if (response.status === 401 && (await askForToken())) return call(url, file, signal);
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The gateway answered with status ${response.status}.`);
}

async function askForToken() {
  const dialog = byId("sign-in");
  byId("token-note").textContent = token ? "That token was refused." : "Whoever runs it has one.";
  byId("token").value = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  if (!byId("token").checkValidity()) return false;
  token = byId("token").value.trim();
  sessionStorage.setItem("token", token);
  return true;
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
