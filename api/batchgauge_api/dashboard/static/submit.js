// Sends the Submit page's form, and puts a refusal beside the control that caused it.

import { FileField } from "./file-field.js";
import { jobPage } from "./service.js";

const byId = (id) => document.getElementById(id);
const form = byId("submit");
const MOST_CONFIG_BYTES = 8 * 2 ** 20;
// Small files go first, so that a fault in one is found early.
const PARTS = ["samples", "dataset", "package", "baseline"];
const fields = form && new Map(PARTS.map((part) => [part, new FileField(byId(part))]));

// Sending the same form again, after an answer was lost, must not make a second job.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
let idempotencyKey = newKey();

class Refusal extends Error {
  constructor(part, message) {
    super(message);
    this.part = part;
  }
}

/** What stands in backticks becomes code. All of it stays text. */
function prose(message) {
  return message.split(/`([^`\n]+)`/).map((piece, index) =>
    index % 2 ? Object.assign(document.createElement("code"), { textContent: piece }) : piece);
}

function refuse(part, message) {
  const field = part && form.elements[part];
  const place = byId(field ? `${part}-error` : "submit-error");
  place.replaceChildren(...prose(message));
  field?.setAttribute("aria-invalid", "true");
  field?.focus({ preventScroll: true });
  place.scrollIntoView({ block: "center" });
}

function forgive() {
  for (const place of form.querySelectorAll(".error")) place.replaceChildren();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
}

function showUpload(status, fraction = 0) {
  byId("send").disabled = Boolean(status);
  Object.assign(byId("upload"), { hidden: !status, value: fraction });
  byId("upload-status").textContent = status;
}

/** Resolves to the answer's text. It uses XMLHttpRequest, since fetch() can't tell how far an upload has come. */
function post(address, body, headers, onprogress = null) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address);
    for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
    request.upload.onprogress = onprogress;
    request.onloadend = () => (request.status === 200 || request.status === 202 ? resolve(request.responseText) : reject(refusalOf(request)));
    request.send(body);
  });
}

function refusalOf(request) {
  const { status } = request;
  if (request.getResponseHeader("Content-Type")?.includes("problem+json")) {
    const { part, detail } = JSON.parse(request.responseText);
    return new Refusal(part, detail);
  }
  if (status === 413) return new Refusal(null, "A proxy in front of the service refused the upload as too large.");
  return new Refusal(null, status ? `The service did not answer (HTTP ${status}). Try again.` : "The upload was cut off. Check the connection and try again.");
}

function valueOf(control) {
  if (control.type !== "checkbox") return control.value;
  return control.checked || control.defaultChecked ? String(control.checked) : "";
}

async function requireReadableFiles() {
  for (const [part, field] of fields) {
    const names = await field.dropUnreadable();
    if (names.length) throw new Refusal(part, `${names.join(", ")} changed or moved after you chose it. Choose it again.`);
  }
}

/** A refused file may be saved again under its name, and the browser would still hold the old one. */
function withoutRefusedFile(refusal) {
  const number = /^\w+ file (\d+)/.exec(refusal.message)?.[1] ?? 1;
  if (fields.get(refusal.part)?.dropChosen(number - 1)) refusal.message += "\nThe file was taken off the form. Choose it again once it is fixed.";
  return refusal;
}

async function send() {
  if (fields.get("package").isEmpty) throw new Refusal("package", "Choose a model to profile.");
  await requireReadableFiles();
  const controls = Object.fromEntries([...form.querySelectorAll("[data-control]")].map((control) => [control.name, valueOf(control)]));
  const filled = JSON.stringify({ controls, box: form.elements.config.value });
  const parts = new FormData();
  parts.append("config", await post(`${form.action}/config`, filled, { "Content-Type": "application/json" }));
  for (const [part, field] of fields) for (const file of field.files) parts.append(part, file);

  // The input called `dataset` hides the form's own property.
  const query = new URLSearchParams({ from: form.getAttribute("data-from"), without: [...fields.values()].flatMap((field) => field.removed) });
  const progress = ({ loaded, total }) =>
    showUpload(loaded < total ? `Uploading, ${Math.floor((100 * loaded) / total)}%` : "Checking the model…", loaded / total);
  try {
    return JSON.parse(await post(`${form.action}?${query}`, parts, { "Idempotency-Key": idempotencyKey }, progress));
  } catch (refusal) {
    if (!refusal.part) await requireReadableFiles();
    throw withoutRefusedFile(refusal);
  }
}

async function submit(event) {
  event.preventDefault();
  if (byId("send").disabled) return;
  forgive();
  showUpload("Checking the form…");
  try {
    const { id } = await send();
    // The button stays off until the job's page is there. Back then opens the form on the stored files.
    showUpload("Opening the job…", 1);
    history.replaceState(null, "", `?${new URLSearchParams({ from: id })}`);
    location.assign(jobPage(id));
  } catch (error) {
    showUpload("");
    refuse(error.part, error.message);
  }
}

async function readConfig(file) {
  if (!file) return;
  if (file.size > MOST_CONFIG_BYTES) return refuse("config", `${file.name} is too large to be a config. Choose a YAML or JSON file.`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { 0xff: "utf-16le", 0xfe: "utf-16be" }[bytes[0]] ?? "utf-8";
  form.elements.config.value = new TextDecoder(encoding).decode(bytes);
  form.elements.config.dispatchEvent(new Event("input", { bubbles: true }));
}

function start() {
  form.addEventListener("submit", submit);
  form.addEventListener("input", ({ target }) => {
    idempotencyKey = newKey();
    if (target.hasAttribute("aria-invalid")) forgive();
    if (target.name === "baseline.branch") fields.get("baseline").dropStored();
  });
  addEventListener("pageshow", ({ persisted }) => persisted && byId("send").disabled && location.reload());
  byId("config-file").addEventListener("change", async ({ target }) => {
    await readConfig(target.files[0]);
    target.value = "";
  });
  form.elements.config.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    readConfig(event.dataTransfer.files[0]);
  });
}

if (form) start();
