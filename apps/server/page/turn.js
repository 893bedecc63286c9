// One question and its reply: what is shown, and what is sent back as history.

import { copyButton, element, say, updateChildren } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

function describeRun(run) {
  const reads = run.prefill_device.toUpperCase();
  const writes = run.decode_device?.toUpperCase() || reads;
  return [
    reads === writes ? reads : `${reads} (prompt) and ${writes}`,
    run.tokens_per_second && `${run.tokens_per_second.toFixed(1)} tokens/s`,
    count(run.output_tokens, "token"),
    `first in ${run.first_token_seconds.toFixed(2)} s`,
  ].filter(Boolean);
}

export class Turn {
  reply = "";
  #reasoning = "";
  #model;
  #finishReason = null;
  #run = null; // the server's account of devices and times

  #thought = element("div", { className: "markdown", dir: "auto" });
  #thinking = element("details", { className: "reasoning", hidden: true }, element("summary", {}, "Reasoning"), this.#thought);
  #answer = element("div", { className: "markdown answer", dir: "auto" });
  #notice = element("p", { className: "notice", hidden: true });
  #facts = element("p", { className: "facts" });

  constructor(model, question, images) {
    this.#model = model;
    this.question = question;
    this.images = images;
    const pictures = images.map((image) => element("img", { src: image.url, alt: image.name }));
    this.node = element(
      "article",
      { className: "turn", ariaBusy: "true" },
      element("h2", { className: "unseen" }, "You"),
      element("div", { className: "question", dir: "auto" }, ...pictures, element("p", { hidden: !question }, question)),
      element("h2", { className: "unseen" }, model),
      this.#thinking,
      this.#answer,
      this.#notice,
      this.#facts,
    );
  }

  get isEmpty() {
    return !this.reply && !this.#reasoning;
  }

  // Of the turns before this one, how many the model could not be given.
  get droppedTurns() {
    return Math.ceil((this.#run?.dropped_messages ?? 0) / 2);
  }

  get userMessage() {
    const parts = this.images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
    return { role: "user", content: parts.length ? [...parts, { type: "text", text: this.question }] : this.question };
  }

  get messages() {
    return [this.userMessage, { role: "assistant", content: this.reply }];
  }

  add(chunk) {
    const choice = chunk.choices[0];
    this.reply += choice?.delta.content ?? "";
    this.#reasoning += choice?.delta.reasoning_content ?? "";
    this.#finishReason ??= choice?.finish_reason;
    this.#run ??= chunk.nybble;
  }

  draw() {
    this.#thinking.hidden = !this.#reasoning;
    updateChildren(this.#thought, renderMarkdown(this.#reasoning));
    updateChildren(this.#answer, renderMarkdown(this.reply));
  }

  // `interruption` says why a reply has no end of its own.
  finish(interruption) {
    this.draw();
    this.node.ariaBusy = "false";
    const dropped = this.droppedTurns;
    const notices = [
      dropped && `The context is full, so the model did not see the first ${dropped === 1 ? "turn" : `${dropped} turns`}.`,
      this.#finishReason === "length" && "The reply was cut off where the context ends.",
    ];
    say(this.#notice, notices.filter(Boolean).join(" "));
    const facts = this.#run ? describeRun(this.#run) : [interruption];
    this.#facts.append(
      ...[this.#model.split("/").pop(), ...facts].map((fact) => element("span", {}, fact)),
      copyButton("Copy the reply", () => this.reply),
    );
  }
}
