// Sends the Submit page's form to POST /jobs, and puts a refusal beside the part that caused it.

import { jobPage } from "./service.js";

const byId = (id) => document.getElementById(id);
const form = byId("submit");
const MOST_CONFIG_BYTES = 8 * 2 ** 20;

// Sending the same form again, after an answer was lost, must not make a second job.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
let idempotencyKey = newKey();

function refuse(part, message) {
  const field = form.elements[part];
  byId(field ? `${part}-error` : "submit-error").textContent = message;
  field?.setAttribute("aria-invalid", "true");
  field?.focus();
}

function forgive(part) {
  byId(`${part}-error`).textContent = "";
  form.elements[part]?.removeAttribute("aria-invalid");
}

function showUpload(status, fraction) {
  form.querySelector("button").disabled = Boolean(status);
  Object.assign(byId("upload"), { hidden: !status, value: fraction });
  byId("upload-status").textContent = status;
}

function body() {
  // The config goes first, so that a mistake in it is refused before a large model is sent.
  const parts = new FormData();
  if (form.elements.config.value.trim()) parts.append("config", form.elements.config.value);
  for (const name of ["samples", "package", "baseline"]) {
    for (const file of form.elements[name].files) parts.append(name, file);
  }
  return parts;
}

function submit(event) {
  event.preventDefault();
  ["package", "config", "baseline", "samples", "submit"].forEach(forgive);
  if (!form.elements.package.files.length) return refuse("package", "Choose a model to profile.");

  // fetch() can't tell how far an upload has come.
  const request = new XMLHttpRequest();
  request.open("POST", form.action);
  request.responseType = "json";
  request.setRequestHeader("Idempotency-Key", idempotencyKey);
  request.upload.onprogress = ({ loaded, total }) =>
    showUpload(loaded < total ? `Uploading, ${Math.floor((100 * loaded) / total)}%` : "Checking the model…", loaded / total);
  request.onloadend = () => {
    const { status, response } = request;
    showUpload("", 0);
    if (status === 202) {
      idempotencyKey = newKey();
      location.assign(jobPage(response.id));
    } else if (response?.detail) {
      refuse(response.part, response.detail);
    } else {
      refuse(null, status ? `The answer was HTTP ${status}. Try again.` : "The upload was cut off. Check the connection and try again.");
    }
  };
  showUpload("Uploading…", 0);
  request.send(body());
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
  const drop = form.querySelector(".drop");
  const invitation = byId("chosen").textContent;
  const showChoice = () => (byId("chosen").textContent = form.elements.package.files[0]?.name ?? invitation);
  form.addEventListener("submit", submit);
  form.addEventListener("input", ({ target }) => {
    idempotencyKey = newKey();
    if (target.name) forgive(target.name);
    showChoice();
  });
  addEventListener("pageshow", showChoice);
  for (const name of ["dragenter", "dragleave", "drop"]) {
    drop.addEventListener(name, () => drop.classList.toggle("over", name === "dragenter"));
  }
  byId("config-file").addEventListener("change", ({ target }) => readConfig(target.files[0]));
  form.elements.config.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    readConfig(event.dataTransfer.files[0]);
  });
}

if (form) start();
