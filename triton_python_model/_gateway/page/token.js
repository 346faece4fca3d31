// The gateway's token, and the box that asks for it.

import { byId } from "./elements.js";

export let token = sessionStorage.getItem("token");
let asking; // Calls share one box. Once it is dismissed, they all get that answer.

/** Whether a token was given. */
export function askForToken() {
  return (asking ??= showBox());
}

export function allowAskingAgain() {
  asking = undefined;
}

async function showBox() {
  const dialog = byId("sign-in");
  byId("token-note").textContent = token ? "That token was refused." : "Whoever runs it has one.";
  byId("token").value = dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  if (!dialog.returnValue) return false;
  token = byId("token").value.trim();
  sessionStorage.setItem("token", token);
  allowAskingAgain();
  return true;
}
