// The message being written, with its images.

import { element } from "./dom.js";
import { readImage } from "./images.js";

export class Composer {
  #prompt = document.getElementById("prompt");
  #attach = document.getElementById("attach");
  #images = [];
  #reading = Promise.resolve(); // files are read in order, and before the message goes
  #onProblem;

  constructor({ onSend, onProblem }) {
    this.#onProblem = onProblem;
    const form = document.getElementById("composer");
    const files = document.getElementById("files");
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#reading.then(() => (this.#prompt.value.trim() || this.#images.length) && onSend());
    });
    this.#prompt.addEventListener("input", () => this.#fitHeight());
    this.#prompt.addEventListener("keydown", (event) => {
      // Enter also confirms a word in an input method, which Safari tells only by this code.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
      event.preventDefault();
      form.requestSubmit();
    });

    this.#attach.addEventListener("click", () => files.click());
    files.addEventListener("change", () => {
      this.#addFiles(files.files);
      files.value = "";
    });
    document.addEventListener("paste", (event) => {
      // Office programs put a picture of the copied text beside it.
      const { files: pasted, types } = event.clipboardData;
      if (!pasted.length || (types.includes("text/plain") && types.includes("text/html"))) return;
      event.preventDefault();
      this.#addFiles(pasted);
    });
    for (const type of ["dragover", "dragleave", "drop"]) {
      document.addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        form.classList.toggle("receiving", type === "dragover");
        if (type === "drop") this.#addFiles(event.dataTransfer.files);
      });
    }
  }

  set takesImages(takes) {
    this.#attach.hidden = !takes;
  }

  focus() {
    this.#prompt.focus();
  }

  // Empties it.
  take() {
    const message = { question: this.#prompt.value, images: this.#images };
    this.#show("", []);
    return message;
  }

  // Puts a message that got no reply before whatever was written since.
  putBack({ question, images }) {
    this.#show([question, this.#prompt.value].filter(Boolean).join("\n"), [...images, ...this.#images]);
  }

  #addFiles(files) {
    this.#onProblem(this.#attach.hidden ? "This model does not take images." : "");
    if (this.#attach.hidden) return;
    for (const file of files) {
      this.#reading = this.#reading
        .then(() => readImage(file))
        .then((image) => this.#showImages([...this.#images, image]))
        .catch((error) => this.#onProblem(error.message));
    }
    this.focus();
  }

  #show(text, images) {
    this.#prompt.value = text;
    this.#fitHeight();
    this.#showImages(images);
  }

  #showImages(images) {
    this.#images = images;
    const items = images.map((image) => {
      const remove = element("button", { type: "button", ariaLabel: `Remove ${image.name}` }, "×");
      remove.addEventListener("click", () => {
        this.#showImages(this.#images.filter((other) => other !== image));
        this.focus();
      });
      return element("li", {}, element("img", { src: image.url, alt: image.name }), remove);
    });
    document.getElementById("attachments").replaceChildren(...items);
  }

  #fitHeight() {
    this.#prompt.style.height = "auto";
    this.#prompt.style.height = `${this.#prompt.scrollHeight}px`;
  }
}
