// The conversation, the choice of a model, the settings and the API key.

import { listModels, streamChat } from "./api.js";
import { Composer } from "./composer.js";
import { element, say } from "./dom.js";
import { Turn } from "./turn.js";

const byId = (id) => document.getElementById(id);
const showProblem = (text) => say(byId("problem"), text);

const composer = new Composer({ onSend: send, onProblem: showProblem });
let models = []; // those that chat
let turns = [];
let running = null; // the AbortController of the reply that is being written

// Keeps a field's value across reloads, where the browser allows storage.
function remember(field, storage) {
  try {
    const store = window[storage];
    field.value = store.getItem(`nybble.${field.id}`) ?? field.value;
    field.addEventListener("change", () => store.setItem(`nybble.${field.id}`, field.value));
  } catch {
    // It then lasts as long as the page.
  }
}

function report(error) {
  if (error.status !== 401) return showProblem(error.message);
  say(byId("key-problem"), byId("key").value && "The server refused this key.");
  byId("key-dialog").showModal();
  byId("key").select();
}

function showChosenModel() {
  const chosen = models.find((model) => model.id === byId("model").value);
  composer.takesImages = chosen?.nybble.capabilities.includes("vision");
}

async function loadModels() {
  try {
    models = (await listModels(byId("key").value)).filter((model) => model.nybble.capabilities.includes("chat"));
  } catch (error) {
    return report(error);
  }
  const chosen = byId("model").value;
  const labels = models.map(({ id }) => id.split("/").pop()); // without a hub id's owner
  const distinct = new Set(labels).size === labels.length;
  const option = ({ id }, index) => element("option", { value: id, selected: id === chosen }, distinct ? labels[index] : id);
  byId("model").replaceChildren(...models.map(option));
  byId("model").hidden = !models.length;
  showChosenModel();
  showProblem(models.length ? "" : "None of this server's models can chat. Serve one that has a chat template.");
}

function showSettings(shown) {
  byId("settings").hidden = !shown;
  byId("show-settings").ariaExpanded = shown;
}

// Follows the end of the conversation, unless the reader has scrolled away from it.
function keepingTheEnd(change) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

function setRunning(controller) {
  const buttonHadFocus = [byId("send"), byId("stop")].includes(document.activeElement);
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
  if (buttonHadFocus) composer.focus();
}

function requestFor(turn) {
  const system = byId("system").value;
  return {
    model: byId("model").value,
    messages: [
      ...(system.trim() ? [{ role: "system", content: system }] : []),
      ...turns.flatMap((earlier) => earlier.messages),
      turn.userMessage,
    ],
    temperature: byId("temperature").value ? byId("temperature").valueAsNumber : undefined,
    drop_old_turns: true,
  };
}

// Draws at most once a frame, however fast the tokens come.
async function receive(turn, signal) {
  let frame = 0;
  try {
    for await (const chunk of streamChat(requestFor(turn), byId("key").value, signal)) {
      turn.add(chunk);
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        keepingTheEnd(() => turn.draw());
      });
    }
  } finally {
    cancelAnimationFrame(frame);
  }
}

async function send() {
  if (!models.length) await loadModels();
  if (running || !models.length) return;
  if (!byId("settings").checkValidity()) {
    showSettings(true);
    byId("settings").reportValidity();
    return;
  }
  const { question, images } = composer.take();
  const turn = new Turn(byId("model").value, question, images);
  showProblem("");
  byId("turns").append(turn.node);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  setRunning(new AbortController());
  const { signal } = running;
  const failure = await receive(turn, signal).catch((error) => error);
  setRunning(null);
  if (!turn.node.isConnected) return; // a new chat has begun

  keepingTheEnd(() => {
    if (failure && !signal.aborted) report(failure);
    if (failure && turn.isEmpty) {
      turn.node.remove();
      composer.putBack(turn);
      return;
    }
    turns.push(turn);
    turn.finish(signal.aborted ? "stopped" : "interrupted");
    if (!failure) turns.forEach((each, index) => each.node.classList.toggle("dropped", index < turn.droppedTurns));
    byId("announcer").textContent = turn.reply;
  });
  if (failure?.status === 404) models = []; // the server now has others, which the next message loads
}

byId("stop").addEventListener("click", () => running?.abort());
document.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && running?.abort());
byId("new-chat").addEventListener("click", () => {
  running?.abort();
  turns = [];
  byId("turns").replaceChildren();
  byId("announcer").textContent = "";
  showProblem("");
  composer.focus();
});
byId("model").addEventListener("change", showChosenModel);
byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));
byId("settings").addEventListener("submit", (event) => event.preventDefault());
byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  byId("key-dialog").close();
  loadModels();
});

remember(byId("system"), "localStorage");
remember(byId("temperature"), "localStorage");
remember(byId("key"), "sessionStorage");
loadModels();
