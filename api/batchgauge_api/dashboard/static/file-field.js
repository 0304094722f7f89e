// One file input of the form, with the list of its stored and chosen files, each of which can be removed.

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const UNITS = [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]];

function sizeOf({ size }) {
  const [unit, bytes] = UNITS.find(([, bytes]) => size >= bytes) ?? [];
  return unit ? `${(size / bytes).toFixed(1)} ${unit}` : `${size} B`;
}

/** Once a chosen file changes, Chromium refuses to read it. Firefox reads it, but sends it with its old size. */
async function isWhole(file) {
  let size = 0;
  try {
    await file.stream().pipeTo(new WritableStream({ write: (chunk) => void (size += chunk.length) }));
  } catch {
    return false;
  }
  return size === file.size;
}

export class FileField {
  #chosen = new Map();
  #stored;

  constructor(input) {
    this.input = input;
    this.list = document.getElementById(`${input.name}-files`);
    this.#stored = [...this.list.children];
    input.addEventListener("change", () => this.#take());
    this.list.addEventListener("click", ({ target }) => {
      if (!target.matches("button")) return;
      this.#drop(target.closest("li"));
      input.focus();
      input.dispatchEvent(new Event("input", { bubbles: true }));
    });
    const zone = input.closest(".drop");
    for (const name of ["dragenter", "dragleave", "drop"]) {
      input.addEventListener(name, () => zone.classList.toggle("over", name === "dragenter"));
    }
  }

  get files() {
    return [...this.#chosen.values()];
  }

  get isEmpty() {
    return !this.list.children.length;
  }

  /** The keys of the stored files that are no longer wanted. */
  get removed() {
    return this.#stored.filter((row) => !row.isConnected).map((row) => row.dataset.stored);
  }

  dropStored() {
    for (const row of this.#stored) this.#drop(row);
  }

  /** Takes a chosen file off the list, by its place there. Says whether there was one. */
  dropChosen(index) {
    const row = this.list.children[index];
    return this.#chosen.has(row) && this.#drop(row);
  }

  /** Drops the files that changed after they were chosen, and gives their names. */
  async dropUnreadable() {
    const names = [];
    for (const [row, file] of [...this.#chosen]) {
      if (await isWhole(file)) continue;
      this.#drop(row);
      names.push(file.name);
    }
    return names;
  }

  #drop(row) {
    row.remove();
    this.#chosen.delete(row);
    return true;
  }

  #take() {
    const files = [...this.input.files];
    if (!files.length) return;
    const names = new Set(files.map((file) => file.name));
    for (const row of [...this.list.children]) {
      if (!this.input.multiple || names.has(row.firstElementChild.textContent)) this.#drop(row);
    }
    for (const file of files) {
      const row = this.list.appendChild(element("li"));
      row.append(
        element("span", { textContent: file.name }),
        element("span", { textContent: sizeOf(file), className: "soft small" }),
        element("button", { textContent: "Remove", type: "button", className: "quiet", ariaLabel: `Remove ${file.name}` }),
      );
      this.#chosen.set(row, file);
    }
    // Otherwise choosing the same name again would be no change.
    this.input.value = "";
  }
}
